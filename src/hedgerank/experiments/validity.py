"""Whether the data can be trusted: the sample ratio, and what was left out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats

from hedgerank.core.errors import ConfigError
from hedgerank.core.results import Section
from hedgerank.experiments.definitions import Metric
from hedgerank.experiments.totals import Totals
from hedgerank.experiments.units import Units

MISMATCH_P = 0.001


@dataclass(frozen=True)
class SampleRatio:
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


def sample_ratio(experiment: Units, totals: Totals) -> SampleRatio:
    """A chi-square test of the arms' sizes against their planned shares."""
    arms, spans = experiment.reader.arms, experiment.spans
    planned = {arms.number(name): share for name, share in experiment.plan.shares.items()}
    if planned and (unplanned := [name for name in spans if arms.number(name) not in planned]):
        raise ConfigError(f'Arm "{unplanned[0]}" has no share. Give one for every arm, or none.')
    shares = np.array([planned.get(arms.number(name), 1.0) for name in spans])
    shares = shares / shares.sum()
    units = np.array([span.stop - span.start for span in spans.values()])
    p_value = float(stats.chisquare(units, shares * units.sum()).pvalue)
    table = pl.DataFrame(
        {
            "arm": list(spans),
            "units": units,
            "rows": [int(totals["rows"][span].sum()) for span in spans.values()],
            "share": units / units.sum(),
            "expected_share": shares,
            "p_value": p_value,
        }
    )
    return SampleRatio(table, p_value, bool(planned))


def data_section(
    experiment: Units, metrics: Mapping[str, Metric], totals: Totals, ratio: SampleRatio
) -> Section:
    findings = [ratio.finding]
    if experiment.plan.unit is None:
        findings.append(
            "Each row was taken as one randomised unit. If a user has several rows, set unit: "
            "the intervals are otherwise too narrow."
        )
    findings += [f"Left out for having no {k}: {n:,} rows." for k, n in experiment.left_out.items()]
    findings += experiment.reader.seen.findings if experiment.reader.seen else []
    missing = []
    for name, metric in metrics.items():
        if (gaps := totals.get(metric.column("gaps"))) is not None:
            unknown = ~totals.of(metric).known
            findings.append(f'Left out of "{name}" for a missing value: {gaps.sum():,.0f} rows.')
            missing += [
                {"metric": name, "arm": arm}
                | {"rows": int(gaps[span].sum()), "units": int(unknown[span].sum())}
                for arm, span in experiment.spans.items()
            ]
    findings += [
        f"Left out of the measures that use {' and '.join(filter(None, each.specs))} for a "
        f"missing value: {each.unusable:,} rows."
        for each in experiment.collectors
        if each.unusable
    ]
    tables = {"arms": ratio.table} | ({"missing": pl.DataFrame(missing)} if missing else {})
    return Section(title="Data", findings=findings, tables=tables)
