"""Whether the data can be trusted: the sample ratio, outliers, and what was left out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

from hedgerank.core.errors import ConfigError
from hedgerank.core.results import Section
from hedgerank.experiments.dominant_units import DominantUnits
from hedgerank.experiments.metric_definitions import ROW_COUNT, Metric
from hedgerank.experiments.totals import UnitTotals
from hedgerank.experiments.units import UnitTable
from hedgerank.experiments.verdicts import signed

MISMATCH_P = 0.001
_LOSSY = (
    "Over 1% of the feedback was late, stray or damaged, and counts as nothing seen. If the arms "
    "differ in that, trust none of these results: see Data."
)


@dataclass(frozen=True)
class SampleRatio:
    """The arms' sizes, tested against the `planned` shares or else against an even split."""

    table: pl.DataFrame
    p_value: float
    planned: bool

    @property
    def mismatch(self) -> bool:
        return self.p_value < MISMATCH_P

    @property
    def finding(self) -> str:
        split = "the planned shares" if self.planned else "an even split"
        if not self.mismatch:
            return f"The arms' sizes agree with {split} (p = {self.p_value:.2g})."
        advice = (
            "Units were lost or misassigned, so no verdict is given until that is mended."
            if self.planned
            else "If that was planned, give the shares. If not, trust none of these results."
        )
        return f"Sample ratio mismatch: the arms do not fit {split} (p < {MISMATCH_P}). {advice}"


def sample_ratio(unit_table: UnitTable, totals: UnitTotals) -> SampleRatio:
    """A chi-square test of the arms' sizes against their planned shares."""
    arms, ranges = unit_table.reader.arms, unit_table.arm_ranges
    planned = {arms.number(name): share for name, share in unit_table.design.shares.items()}
    if planned and (unplanned := [name for name in ranges if arms.number(name) not in planned]):
        raise ConfigError(f'Arm "{unplanned[0]}" has no share. Give one for every arm, or none.')
    shares = np.array([planned.get(arms.number(name), 1.0) for name in ranges])
    shares = shares / shares.sum()
    units = np.array([span.stop - span.start for span in ranges.values()])
    p_value = float(stats.chisquare(units, shares * units.sum()).pvalue)
    table = pl.DataFrame(
        {
            "arm": list(ranges),
            "units": units,
            "rows": [int(totals[ROW_COUNT][span].sum()) for span in ranges.values()],
            "share": units / units.sum(),
            "expected_share": shares,
            "p_value": p_value,
        }
    )
    return SampleRatio(table, p_value, bool(planned))


def warnings(
    unit_table: UnitTable, ratio: SampleRatio, dominant: Sequence[DominantUnits]
) -> list[str]:
    """What a reader must know before any verdict, the gravest first."""
    reader, keys = unit_table.reader, unit_table.units["unit"]
    found = [ratio.finding] if ratio.mismatch else []
    if reader.server_log and reader.server_log.lossy:
        found.append(_LOSSY)
    names = reader.unit_names({keys[index] for each in dominant for index in each.indices})
    return found + [
        _dominance(each, [names[keys[index]] for index in each.indices]) for each in dominant
    ]


def _dominance(dominant: DominantUnits, names: list[str]) -> str:
    contrasts = dominant.without_them, dominant.with_them
    if any(math.isnan(each.lift_pct) for each in contrasts):
        what, (without, within) = "effect", (signed(each.effect) for each in contrasts)
    else:
        what, (without, within) = "lift", (signed(each.lift_pct, "%") for each in contrasts)
    one = len(names) == 1
    who, them = ("One unit dominates", "it") if one else (f"{len(names)} units dominate", "them")
    return (
        f"{who} {dominant.metric}: {'; '.join(names)}. Without {them}, the {what} of "
        f'"{dominant.arm}" is {without} instead of {within}. Remove what is no real user, or '
        "limit every unit's weight with --cap 0.99."
    )


def data_section(
    unit_table: UnitTable,
    metrics: Mapping[str, Metric],
    totals: UnitTotals,
    ratio: SampleRatio,
    *,
    unit_was_named: bool,
) -> Section:
    """The arms' sizes, what was assumed, and everything that was left out."""
    design, findings = unit_table.design, [ratio.finding]
    if not unit_was_named:
        findings.append(
            f'"{design.unit.strip()}" was taken as the randomised unit, since its ids repeat. If '
            "something else was randomised, name it with --unit."
            if design.unit
            else "Each row was taken as one randomised unit, since no user id was seen to repeat."
        )
    findings += [f"Left out for having no {k}: {n:,} rows." for k, n in unit_table.left_out.items()]
    if crossovers := unit_table.crossovers:
        findings.append(
            f"Left out for being in several arms: {crossovers.units:,} of the units, with "
            f"{crossovers.rows:,} rows. The first is at {crossovers.example}."
        )
    if design.cap is not None:
        findings.append(
            f"Each unit's totals were capped at the {design.cap:g} quantile of the non-zero "
            "totals of all arms, so the effects are those on the capped metrics."
        )
    if server_log := unit_table.reader.server_log:
        findings += server_log.findings
    missing = []
    for name, metric in metrics.items():
        if (incomplete := totals.get(metric.missing_quantity)) is not None:
            unknown = ~totals.of(metric).known
            findings.append(
                f'Left out of "{name}" for a missing value: {incomplete.sum():,.0f} rows.'
            )
            missing += [
                {"metric": name, "arm": arm}
                | {"rows": int(incomplete[span].sum()), "units": int(unknown[span].sum())}
                for arm, span in unit_table.arm_ranges.items()
            ]
    findings += [
        f"Left out of the measures that use {' and '.join(filter(None, each.specs))} for a "
        f"missing value: {each.incomplete_rows:,} rows."
        for each in unit_table.aggregators
        if each.incomplete_rows
    ]
    tables = {"arms": ratio.table} | ({"missing": pl.DataFrame(missing)} if missing else {})
    return Section(title="Data", findings=findings, tables=tables)
