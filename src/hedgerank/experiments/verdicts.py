"""Comparisons as verdicts, sentences, tables and charts."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from hedgerank.core.results import Chart, Section
from hedgerank.experiments.contrasts import Contrast
from hedgerank.experiments.design import Design
from hedgerank.experiments.looks import DailyLook, Look

LIFT = ("lift_pct", "lift_low", "lift_high")
EFFECT = ("effect", "effect_low", "effect_high")
MOVED = ("higher", "lower")
_RESULTS = (*LIFT, "verdict", "p_value", "p_adjusted", "ppr", "control", "treatment")
_CORRECTIONS = {
    "holm": "corrected by Holm's method",
    "fdr": "corrected for the false discovery rate",
    "none": "not corrected",
}


@dataclass(frozen=True, kw_only=True)
class LabelledContrast:
    """A contrast, with what it compares and on how many units."""

    metric: str
    arm: str
    contrast: Contrast
    units: int | None = None
    slice: str | None = None


@dataclass(frozen=True)
class ContrastFamily:
    """Contrasts that are read together, and so share one false-positive rate."""

    look: Look
    members: list[LabelledContrast]

    def rows(self, *, valid: bool) -> list[dict[str, Any]]:
        """A table row for each member, with its corrected p-value and its verdict."""
        p_values = self.look.adjust([each.contrast.p_conservative for each in self.members])
        return [
            {"slice": each.slice, "metric": each.metric, "arm": each.arm, "units": each.units}
            | asdict(each.contrast)
            | {"p_adjusted": p_value, "ppr": each.contrast.ppr}
            | {"verdict": self._verdict(each.contrast, p_value) if valid else "invalid"}
            for each, p_value in zip(self.members, p_values, strict=True)
        ]

    def _verdict(self, contrast: Contrast, p_adjusted: float) -> str:
        if math.isnan(p_adjusted):
            return "undefined"
        if not self.look.is_significant(contrast, p_adjusted):
            return "unclear"
        return "lower" if contrast.effect < 0 else "higher"


def effects_section(
    family: ContrastFamily, design: Design, *, valid: bool, warnings: list[str]
) -> Section:
    """The verdict on each metric in each arm, after any `warnings` about the data."""
    table = _table(family.rows(valid=valid)).select(
        "metric", "arm", *_RESULTS, *EFFECT, "units", "note"
    )
    findings = [
        *warnings,
        *map(_sentence, table.iter_rows(named=True)),
        _how_to_read(family.look, design, tests=int(table["p_adjusted"].is_not_nan().sum())),
    ]
    chart = _forest("Lift over the control (%)", "effects", x="metric")
    return Section(title="Effects", findings=findings, tables={"effects": table}, charts=[chart])


def slices_section(family: ContrastFamily, *, valid: bool) -> Section:
    """The same verdicts within each slice of the units."""
    table = _table(family.rows(valid=valid)).select(
        "slice", "metric", "arm", *_RESULTS, *EFFECT, "units", "note"
    )
    moved = table.filter(pl.col("verdict").is_in(MOVED))
    findings = [
        _sentence(row, f"Where {row['slice']}, ") for row in moved.iter_rows(named=True)
    ] or ["No slice shows a clear effect."]
    findings.append(
        "Units are sliced by what was known when they entered. An effect that is clear in one "
        "slice and not in another need not differ between them."
    )
    chart = _forest("Lift by slice (%)", "slices", x="slice", panels="metric")
    return Section(
        title="Slices", findings=findings, tables={"slices": table.drop(EFFECT)}, charts=[chart]
    )


def daily_section(days: Mapping[int, ContrastFamily], design: Design, *, valid: bool) -> Section:
    """The cumulative lifts on each day, counted from 1970, and whether they were clear by then."""
    rows = [
        row | {"day": day, "clear": row["verdict"] in MOVED}
        for day, family in days.items()
        for row in family.rows(valid=valid)
    ]
    table = _table(rows).select(
        "metric", "arm", pl.col("day").cast(pl.Date), "units", *LIFT, *EFFECT, "clear", "note"
    )
    first = table.filter("clear").unique(["metric", "arm"], keep="first", maintain_order=True)
    findings = [
        f'"{row["arm"]}" was first clearly {MOVED[row["effect"] < 0]} in {row["metric"]} on '
        f"{row['day']}."
        for row in first.iter_rows(named=True)
    ] or ["No effect has been clear enough to stop early for."]
    findings.append(
        f"The bands hold all together with {100 * (1 - design.alpha):g}% confidence, even for "
        "someone who looks every day."
    )
    chart = Chart(
        title="Cumulative lift (%), with an always-valid band",
        table="daily",
        x="day",
        y=LIFT[:1],
        series=("arm",),
        panels="metric",
        band=LIFT[1:],
        guide="zero",
    )
    return Section(
        title="Day by day",
        findings=findings,
        tables={"daily": table},
        charts=[chart],
        details=frozenset({"daily"}),
    )


def signed(number: float, unit: str = "") -> str:
    """A change to three significant digits, such as +1,230 or -0.5%."""
    return f"{float(f'{number:.3g}'):+,g}{unit}"


def _table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema_overrides={"note": pl.String})


def _how_to_read(look: Look, design: Design, *, tests: int) -> str:
    confidence = f"{100 * (1 - design.alpha):g}%"
    ppr = "PPR is the chance that an effect is positive under a flat prior, and decides nothing."
    if isinstance(look, DailyLook):
        return (
            f"The test is taken to be running, on day {look.number}. These verdicts and ranges may "
            f"be read every day, and hold all together with {confidence} confidence. At the "
            f"planned end, give --final for narrower ranges. {ppr}"
        )
    many = f", {_CORRECTIONS[design.correction]} over {tests} comparisons" if tests > 1 else ""
    daily = "" if design.final else " For verdicts that may be read every day, give --time."
    return (
        f"Ranges are {confidence} intervals, each taken alone. Verdicts are for one look at the "
        f"planned end{many}.{daily} {ppr}"
    )


def _sentence(row: dict[str, Any], opening: str = "") -> str:
    arm, metric = f'{opening}"{row["arm"]}"', row["metric"]
    if math.isnan(row["p_value"]):
        return f"{arm} cannot be judged on {metric}. {row['note']}"
    names, unit = (EFFECT, "") if math.isnan(row["lift_low"]) else (LIFT, "%")
    size, low, high = (signed(row[name], unit) for name in names)
    says = {
        "higher": f"raises {metric}",
        "lower": f"lowers {metric}",
        "unclear": f"has no clear effect on {metric}",
        "invalid": f"gets no verdict on {metric}",
    }[row["verdict"]]
    off_zero = row["verdict"] == "unclear" and row["effect_low"] * row["effect_high"] > 0
    caveat = f", which could still be chance (adjusted p = {row['p_adjusted']:.2g})" * off_zero
    return f"{arm} {says}: {size} ({low} to {high}){caveat}."


def _forest(title: str, table: str, *, x: str, panels: str | None = None) -> Chart:
    return Chart(
        title=title,
        table=table,
        x=x,
        y=LIFT[:1],
        series=("arm",),
        panels=panels,
        band=LIFT[1:],
        kind="points",
        guide="zero",
    )
