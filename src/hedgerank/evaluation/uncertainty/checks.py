"""What `evaluate` and `inspect` say about the uncertainty estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.uncertainty.audit import BOTH, audit
from hedgerank.evaluation.uncertainty.tracking import NOISE, Tracking

_LEAST_COVERAGE = 0.8  # a 90% interval that clearly covers less gets a warning
_CHARTS = (
    Chart(
        title="Risk-coverage: mean squared error of the surest rows",
        table="deciles",
        x="coverage",
        y=("risk",),
        series=("estimate",),
        panels="task",
    ),
    Chart(
        title="Squared error by decile of each estimate",
        table="deciles",
        x="decile",
        y=("squared_error",),
        series=("estimate",),
        panels="task",
    ),
    Chart(
        title="Uncertainty and error by item age in days, as multiples of their means",
        table="age_curves",
        x="age",
        y=("relative",),
        series=("estimate",),
        panels="task",
    ),
    Chart(
        title="Audit: the variance that an id's rows share, by quartile of the predicted one",
        table="audit",
        x="predicted",
        y=("observed",),
        series=("id",),
        panels="task",
        band=("low", "high"),
        guide="diagonal",
    ),
)


def evaluate(name: str, log: HeldOut) -> Section:
    """How well each estimate tracks the error, what it flags, and the audit of the interval."""
    notes = log.scorer.snapshot.manifest["signals"][name]
    findings, parts = _left_out(notes), dict[str, list[pl.DataFrame]]()
    warnings: list[str] = []
    for task, learned in notes["tasks"].items():
        sample = Tracking(log, task)
        if not len(sample.errors):
            findings.append(f"{task} has no labels here, so its uncertainty is not measured.")
        elif sample.estimates:
            tables = audit(log, task, learned["unit"]) | sample.tables()
            on_coverage = _coverage_findings(task, tables.get("coverage"))
            warnings += [finding for finding, is_poor in on_coverage.items() if is_poor]
            findings += [*on_coverage, *_findings(task, tables)]
            for key, table in tables.items():
                parts.setdefault(key, []).append(table.select(pl.lit(task).alias("task"), pl.all()))
    tables = {key: pl.concat(each, how="diagonal_relaxed") for key, each in parts.items()}
    return Section(
        title="Uncertainty",
        findings=findings,
        warnings=warnings,
        tables=tables,
        charts=[chart for chart in _CHARTS if chart.table in tables],
        details=frozenset({"deciles", "age_curves"} & tables.keys()),
    )


def describe(name: str, config: Config, notes: Mapping[str, Any]) -> Section:
    """The parts of each task's variance, and what could not be learned."""
    findings = [
        f"{task}: learned from {each['rows']:,} prequential errors."
        for task, each in notes["tasks"].items()
    ]
    parts = [
        {"task": task, "part": part, "when_new": a + c, "when_known": c}
        for task, lines in notes.get("variance", {}).items()
        for part, (a, c) in lines.items()
    ]
    if parts:
        findings.append(
            "The variance of the link is the sum of three parts, each of which falls from "
            "when_new to when_known as evidence comes in (for a real task, as a share of the "
            "label's noise)."
        )
    return Section(
        title="Uncertainty",
        findings=findings + _left_out(notes),
        tables={"variance": pl.DataFrame(parts)} if parts else {},
    )


def _coverage_findings(task: str, table: pl.DataFrame | None) -> dict[str, bool]:
    """What the audit says of the interval, and whether that calls for a warning."""
    measured = [] if table is None else table.filter(note="").to_dicts()

    def figure(row: Mapping[str, Any]) -> str:
        return f"{row['coverage']:.0%} ({row['low']:.0%} to {row['high']:.0%})"

    if not measured:
        return {}
    if (first := measured[0])["id"] == BOTH:
        finding = (
            f"{task}: the 90% interval holds the true mean for about {figure(first)} of rows, "
            f"judging by the {first['ids']:,} pairs of a user and an item that recur."
        )
        return {finding: first["high"] < _LEAST_COVERAGE}
    parts = " and ".join(f"{figure(row)} for {row['id']}s" for row in measured)
    finding = (
        f"{task}: too few pairs of a user and an item recur to audit the whole 90% interval. On "
        f"the error that an id's rows share, its coverage is about {parts}."
    )
    return {finding: any(row["high"] < _LEAST_COVERAGE for row in measured)}


def _left_out(notes: Mapping[str, Any]) -> list[str]:
    columns: dict[str, list[str]] = {}
    for column, reason in notes["left_out"].items():
        columns.setdefault(reason, []).append(column)
    return [f"Left out ({', '.join(names)}): {reason}" for reason, names in columns.items()]


def _findings(task: str, tables: Mapping[str, pl.DataFrame]) -> list[str]:
    findings = []
    spearman = dict(tables["tracking"].select("estimate", "spearman").iter_rows())
    noise = next(iter(spearman.keys() & set(NOISE.values())), None)
    if noise and not np.isnan(spearman.get("error", np.nan) + spearman[noise]):
        findings.append(
            f"{task}: the critic's rank correlation with the squared error is "
            f"{spearman['error']:.3f}, and that of the label's own noise, {noise}, is "
            f"{spearman[noise]:.3f}. Only the excess is knowledge of the model's error."
        )
    if "flags" in tables and len(risky := tables["flags"].filter(flag="risky")):
        findings.append(f"{task}: {risky['share'][0]:.1%} of rows are risky.")
    if "audit" in tables and (judged := tables["audit"]["agrees"].count()):
        findings.append(
            f"{task}: in {tables['audit']['agrees'].sum()} of the audit's {judged} groups, the "
            "predicted variance is within two standard errors or a factor of 1.5 of the observed."
        )
    return findings
