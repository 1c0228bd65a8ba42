"""A finished experiment as a report: lifts, their course by day, and a sweep's trade-off."""

import math
from typing import Any

import polars as pl

from hedgerank.core.results import Chart, Report, Section
from hedgerank.simulation.experiment import Experiment, Sweep
from hedgerank.simulation.measures import DailySums, Measures
from hedgerank.simulation.paired import Lift, lift, ratio_of_lifts

_BAND = ("lift_low", "lift_high")
_MOST_BANDS = 3  # more would hide the lines
_FEWEST_USERS = 10  # a few who all moved one way would look certain
_TEXT = {"note": pl.String}


class Outcome:
    """Every arm against the first."""

    def __init__(self, plan: Experiment, measures: Measures, sums: dict[str, DailySums]) -> None:
        self._plan, self._measures, self._sums = plan, measures, sums
        self._control, *self._arms = sums

    def report(self) -> Report:
        """The sections that the experiment asks for."""
        sections = {}
        if self._measures.reported:
            sections["lifts"] = lifts = self._lifts()
            if self._plan.sweep:
                sections["sweep"] = _sweep(self._plan.sweep, lifts.tables["lifts"])
            sections["daily"] = self._daily()
        if self._measures.efficiencies:
            sections["efficiency"] = self._efficiency()
        return Report(self._plan.title, sections | {"about": self._about()})

    def _lift(self, arm: str, measure: str, day: int | None = None) -> Lift:
        at = (day or self._plan.days) - 1
        control, treatment = (self._sums[each][measure][at] for each in (self._control, arm))
        return lift(control, treatment, fewest=_FEWEST_USERS if self._plan.seeds == 1 else 2)

    def _lifts(self) -> Section:
        rows = [
            {"arm": arm, "measure": name, "control": each.control, "treatment": each.treatment}
            | _percents(each)
            | {"verdict": each.verdict, "note": each.note}
            for arm in self._arms
            for name in self._measures.reported
            for each in [self._lift(arm, name)]
        ]
        table = pl.DataFrame(rows, schema_overrides=_TEXT)
        across, apart = ("arm", "measure") if len(self._arms) > 1 else ("measure", None)
        chart = Chart(
            title=f'Lift over "{self._control}" in percent, with 95% intervals',
            table="lifts",
            x=across,
            y=("lift_pct",),
            panels=apart,
            band=_BAND,
            kind="points",
            guide="zero",
        )
        return Section(
            title="Lifts",
            findings=[self._finding(arm, table.filter(arm=arm)) for arm in self._arms],
            tables={"lifts": table},
            charts=[chart],
        )

    def _finding(self, arm: str, table: pl.DataFrame) -> str:
        if (table["verdict"] == "same").all():
            return f'"{arm}" gave exactly the results of "{self._control}".'
        parts = []
        for verdict, words in (("higher", "raises"), ("lower", "lowers")):
            rows = table.filter(verdict=verdict).select("measure", "lift_pct").rows()
            moves = [f"{measure} by {abs(value):.3g}%" for measure, value in rows]
            parts += [f"{words} {_listed(moves)}"] if moves else []
        for verdicts, words in (
            (("unclear", "same"), "makes no clear change to"),
            (("undefined",), "cannot be compared on"),
        ):
            names = table.filter(pl.col("verdict").is_in(verdicts))["measure"].to_list()
            parts += [f"{words} {_listed(names)}"] if names else []
        return f'Against "{self._control}", "{arm}" {"; it ".join(parts)}.'

    def _daily(self) -> Section:
        table = pl.DataFrame(
            {"day": day, "arm": arm, "measure": name} | _percents(self._lift(arm, name, day))
            for arm in self._arms
            for name in self._measures.reported
            for day in range(1, self._plan.days + 1)
        )
        chart = Chart(
            title=f'Cumulative lift over "{self._control}" in percent',
            table="daily",
            x="day",
            y=("lift_pct",),
            series=("arm",),
            panels="measure",
            band=_BAND if len(self._arms) <= _MOST_BANDS else None,
            guide="zero",
        )
        return Section(
            title="Day by day",
            findings=["Each day's interval is for that day alone: go by the last one."],
            tables={"daily": table},
            charts=[chart],
            details=frozenset({"daily"}),
        )

    def _efficiency(self) -> Section:
        rows = []
        for arm in self._arms:
            for name, (above, below, sign) in self._measures.efficiencies.items():
                top, bottom = self._lift(arm, above), self._lift(arm, below)
                ratio, *ends = (sign * value for value in ratio_of_lifts(top, bottom))
                why = (
                    top.note or bottom.note or "The lift below could be zero: there are no bounds."
                )
                rows.append(
                    {"arm": arm, "of": name, "top_pct": 100 * top.value}
                    | {"bottom_pct": 100 * bottom.value, "efficiency": ratio}
                    | {"low": min(ends), "high": max(ends)}
                    | {"note": why if math.isnan(ends[0]) else None}
                )
        finding = (
            "An efficiency is one lift over another: HLT7 gained over watch time given up, or "
            f"watch time over views at one length. {sum(not row['note'] for row in rows)} of "
            f"{len(rows)} have a bounded interval."
        )
        table = pl.DataFrame(rows, schema_overrides=_TEXT)
        return Section(title="Efficiency", findings=[finding], tables={"efficiency": table})

    def _about(self) -> Section:
        plan = self._plan
        who = f"users of {plan.activity} activity at the start" if plan.activity else "all users"
        intervals = (
            f"The 95% intervals are over {plan.seeds} seeds, each a new world and a new training."
            if plan.seeds > 1
            else "The 95% intervals pair each user with their copy in the control. They hold for "
            "this world and these trained models: run several seeds to go beyond them."
        )
        findings = [
            f"Each arm ran in its own copy of the {plan.world} world from day {plan.warm_up + 1} "
            f"to day {plan.warm_up + plan.days}, and learned daily from its own traffic. The "
            f"measures cover {who}.",
            f"{intervals} None is corrected: where nothing changes, one in twenty misses zero.",
            "A simulation shows what a policy does under its rules, and proves nothing about real "
            "users.",
        ]
        return Section(title="How to read this", findings=findings)


def _sweep(sweep: Sweep, lifts: pl.DataFrame) -> Section:
    values = {arm: float(value) for arm, value in sweep.arms.items()}
    setting = pl.col("arm").replace_strict(values, default=None)
    curves = lifts.select(setting.alias("setting"), "measure", "lift_pct", *_BAND)
    curves = curves.drop_nulls("setting").sort("setting", maintain_order=True)
    trade_off = curves.pivot("measure", index="setting", values="lift_pct")
    names = trade_off.columns[1:]
    charts = [
        Chart(
            title=f"Lift in percent at each {sweep.setting}",
            table="curves",
            x="setting",
            y=("lift_pct",),
            panels="measure",
            band=_BAND,
            guide="zero",
        )
    ]
    if len(names) > 1:
        title = f"The trade-off: lifts in percent, a point for each {sweep.setting}"
        charts += [Chart(title=title, table="trade_off", x=names[0], y=(names[1],), kind="points")]
    first, last = trade_off.row(0), trade_off.row(-1)
    moves = [
        f"from {start:+.3g}% to {end:+.3g}% in {name}"
        for name, start, end in zip(names, first[1:], last[1:], strict=True)
        if not math.isnan(start + end)
    ]
    finding = f"As {sweep.setting} goes from {first[0]:g} to {last[0]:g}, the lift goes "
    return Section(
        title="Sweep",
        findings=[f"{finding}{_listed(moves)}."] if moves else [],
        tables={"trade_off": trade_off, "curves": curves},
        charts=charts,
        details=frozenset({"curves"}),
    )


def _percents(found: Lift) -> dict[str, Any]:
    values = (100 * value for value in (found.value, *found.interval))
    return dict(zip(("lift_pct", *_BAND), values, strict=True))


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
