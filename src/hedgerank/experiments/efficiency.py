"""Ratios of two lifts: HLT-efficiency, and watch time per view gained in each length bucket."""

import math
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from hedgerank.core.results import Chart, Section
from hedgerank.experiments.aggregators import Aggregator
from hedgerank.experiments.exposures import Exposures
from hedgerank.experiments.totals import Floats, UnitValues, cap_factors, with_unit_indices
from hedgerank.experiments.units import UnitTable


class LengthBucketSums(Aggregator):
    """Each unit's views and watch time in each bucket of item length."""

    options = ("length", "watch")
    keys = ("unit", "bucket")

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        length = rows.numbers(self.design.length)
        frame = rows.select(
            bucket=np.searchsorted(self.design.length_buckets, length, side="right"),
            length=length,
            watch=rows.numbers(self.design.watch),
            views=np.ones(len(length)),
        )
        return self._complete(frame, "length", "watch").drop("length")


def hlt_efficiency(
    unit_table: UnitTable, hlt7: UnitValues, watch: UnitValues, alpha: float
) -> Section:
    """−%ΔHLT7 / %Δwatch time: the active hours gained for each percent of watch time given up."""
    rows, findings = [], []
    for arm in unit_table.treatments:
        row = _lift_ratio(
            unit_table, arm, {"hlt7": hlt7.numerator, "watch": watch.numerator}, watch.known, alpha
        )
        row |= {"efficiency": -row["efficiency"], "low": -row["high"], "high": -row["low"]}
        rows.append({"arm": arm} | row)
        findings.append(
            f'"{arm}" has no settled HLT-efficiency. {row["note"]}'
            if row["note"]
            else f'"{arm}" moves HLT7 by {row["hlt7_lift_pct"]:+.3g}% and watch time by '
            f"{row['watch_lift_pct']:+.3g}%: an HLT-efficiency of {row['efficiency']:.3g} "
            f"({row['low']:.3g} to {row['high']:.3g})."
        )
    table = pl.DataFrame(rows, schema_overrides={"note": pl.String})
    return Section(title="HLT-efficiency", findings=findings, tables={"efficiency": table})


def length_efficiency(unit_table: UnitTable, lengths: LengthBucketSums, alpha: float) -> Section:
    """%Δwatch time / %Δviews in each bucket of length."""
    count, rows = unit_table.units.height, []
    grouped = with_unit_indices(lengths.result(), unit_table.units["unit"]).sort("bucket")
    for (bucket,), part in grouped.partition_by("bucket", as_dict=True).items():
        sums = {}
        for name in ("watch", "views"):
            totals = np.bincount(part["unit"], part[name], count).astype(np.float64)
            sums[name] = totals * cap_factors(totals, unit_table.design.cap)
        rows += [
            {"length": _bucket_name(list(unit_table.design.length_buckets), bucket), "arm": arm}
            | _lift_ratio(unit_table, arm, sums, np.ones(count, bool), alpha)
            for arm in unit_table.treatments
        ]
    title = "Efficiency by length"
    if not rows:
        return Section(title=title, findings=["No row has both a length and a watch time."])
    settled = sum(row["note"] is None for row in rows)
    finding = (
        f"Efficiency is the percent change in watch time for each percent change in views. "
        f"Views moved enough to settle it in {settled} of {len(rows)} comparisons by length."
    )
    chart = Chart(
        title="Change in views and watch time by length (%)",
        table="efficiency",
        x="length",
        y=("views_lift_pct", "watch_lift_pct"),
        panels="arm",
        kind="bar",
        guide="zero",
    )
    table = pl.DataFrame(rows, schema_overrides={"note": pl.String})
    return Section(title=title, findings=[finding], tables={"efficiency": table}, charts=[chart])


def _bucket_name(edges: list[float], bucket: int) -> str:
    if bucket == 0:
        return f"under {edges[0]:,.12g}" if edges else "all"
    upper = f"to {edges[bucket]:,.12g}" if bucket < len(edges) else "and over"
    return f"{edges[bucket - 1]:,.12g} {upper}"


def _lift_ratio(
    unit_table: UnitTable, arm: str, sums: dict[str, Any], known: np.ndarray, alpha: float
) -> dict[str, Any]:
    """The first sum's lift over the second's, with Fieller's interval."""
    control, treatment = (
        np.stack([values[span][known[span]] for values in sums.values()])
        for span in (unit_table.arm_ranges[unit_table.control], unit_table.arm_ranges[arm])
    )
    lifts, note = np.full(2, np.nan), None
    low = high = math.nan
    if min(control.shape[1], treatment.shape[1]) < 2 or (control.mean(axis=1) <= 0).any():
        note = "Too few units have a value to compare with."
    else:
        base = control.mean(axis=1, keepdims=True)
        growth = treatment.mean(axis=1, keepdims=True) / base
        lifts = growth[:, 0] - 1
        noise = sum(np.cov(x / base) / x.shape[1] for x in (treatment, control * growth))
        low, high = fieller(lifts, np.asarray(noise), alpha)
        if math.isnan(low):
            note = f"The change in {list(sums)[1]} could be zero, so the ratio has no bounds."
    named = {f"{name}_lift_pct": 100 * float(lift) for name, lift in zip(sums, lifts, strict=True)}
    ratio = float(lifts[0] / lifts[1]) if lifts[1] else math.nan
    return named | {"efficiency": ratio, "low": low, "high": high, "note": note}


def fieller(means: Floats, covariance: Floats, alpha: float) -> tuple[float, float]:
    """The r for which `means[0] - r * means[1]` is within noise of zero; NaN if unbounded."""
    (c, b), (_, a) = np.outer(means, means) - special.ndtri(alpha / 2) ** 2 * covariance
    if a <= 0:
        return math.nan, math.nan
    half = math.sqrt(max(0, b * b - a * c))
    return float((b - half) / a), float((b + half) / a)
