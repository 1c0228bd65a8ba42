"""Comparisons as verdicts, sentences, tables and charts."""

import math
from dataclasses import asdict
from typing import Any

import polars as pl

from hedgerank.core.results import Chart, Section
from hedgerank.experiments.contrasts import Contrast, adjusted
from hedgerank.experiments.design import Design

Labelled = tuple[dict[str, Any], Contrast]

LIFT = ("lift_pct", "lift_low", "lift_high")
EFFECT = ("effect", "effect_low", "effect_high")
MOVED = ("higher", "lower")
_CORRECTIONS = {
    "holm": "corrected by Holm's method",
    "fdr": "corrected for the false discovery rate",
    "none": "not corrected",
}


def judged(comparisons: list[Labelled], plan: Design, *, valid: bool) -> pl.DataFrame:
    """One family of comparisons, with corrected p-values and the verdicts that follow from them."""
    p_values = adjusted([result.p_cautious for _, result in comparisons], plan.correction)
    rows = [
        labels
        | asdict(result)
        | {"p_adjusted": p, "ppr": result.ppr}
        | {"verdict": _verdict(result, p, plan.alpha) if valid else "invalid"}
        for (labels, result), p in zip(comparisons, p_values, strict=True)
    ]
    names = [name for name in comparisons[0][0] if name != "units"]
    verdict = ["verdict", "p_value", "p_adjusted", "ppr"]
    return _table(rows).select(
        *names, *LIFT, *verdict, "control", "treatment", *EFFECT, "units", "note"
    )


def effects_section(table: pl.DataFrame, plan: Design, *, warning: str | None) -> Section:
    findings = [warning] if warning else []
    findings += [_sentence(row) for row in table.iter_rows(named=True)]
    tests = table["p_adjusted"].is_not_nan().sum()
    many = f", {_CORRECTIONS[plan.correction]} over {tests} comparisons" if tests > 1 else ""
    findings.append(
        f"Ranges are {100 * (1 - plan.alpha):g}% intervals, each taken alone. Verdicts are for one "
        f"look at the planned end{many}. PPR is the chance that an effect is positive under a flat "
        "prior, and decides nothing."
    )
    chart = _forest("Lift over the control (%)", "effects", x="metric")
    return Section(title="Effects", findings=findings, tables={"effects": table}, charts=[chart])


def slices_section(table: pl.DataFrame) -> Section:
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


def daily_section(looks: list[tuple[Labelled, float]], plan: Design, *, valid: bool) -> Section:
    """`looks` pairs each day's comparison with the error rate that was spent on it."""
    rows = [
        labels | asdict(result) | {"clear": valid and _clear(result, alpha)}
        for (labels, result), alpha in looks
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
        f"The bands hold all together with {100 * (1 - plan.alpha):g}% confidence, even for "
        "someone who looks every day, so they are wider than the intervals above."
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


def _table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema_overrides={"note": pl.String})


def _verdict(result: Contrast, p_value: float, alpha: float) -> str:
    if math.isnan(p_value):
        return "undefined"
    return MOVED[result.effect < 0] if p_value < alpha else "unclear"


def _clear(result: Contrast, alpha: float) -> bool:
    return result.p_cautious < alpha and not result.lift_low <= 0 <= result.lift_high


def _sentence(row: dict[str, Any], opening: str = "") -> str:
    arm, metric = f'{opening}"{row["arm"]}"', row["metric"]
    if math.isnan(row["p_value"]):
        return f"{arm} cannot be judged on {metric}. {row['note']}"
    names, unit = (EFFECT, "") if math.isnan(row["lift_low"]) else (LIFT, "%")
    size, low, high = (f"{float(f'{row[name]:.3g}'):+,g}{unit}" for name in names)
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
