"""What `evaluate` and `inspect` say about the uncertainty estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.uncertainty.audit import NOISE, Audit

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
    """How well each estimate tracks the error, what it flags, and the audit of `link_sd`."""
    notes = log.scorer.snapshot.manifest["signals"][name]
    findings, parts = _left_out(notes), dict[str, list[pl.DataFrame]]()
    for task, learned in notes["tasks"].items():
        sample = Audit(log, task, learned["unit"])
        if not len(sample.errors):
            findings.append(f"{task} has no labels here, so its uncertainty is not measured.")
        elif sample.estimates:
            tables = sample.tables()
            findings += _findings(task, tables)
            for key, table in tables.items():
                parts.setdefault(key, []).append(table.select(pl.lit(task).alias("task"), pl.all()))
    tables = {key: pl.concat(each, how="diagonal_relaxed") for key, each in parts.items()}
    return Section(
        title="Uncertainty",
        findings=findings,
        tables=tables,
        charts=[chart for chart in _CHARTS if chart.table in tables],
        details=frozenset({"deciles", "age_curves"} & tables.keys()),
    )


def describe(name: str, config: Config, notes: Mapping[str, Any]) -> Section:
    """The fitted evidence curves, and what could not be learned."""
    tasks, left_out = notes["tasks"], notes["left_out"]
    findings = [
        f"{t}: learned from {each['rows']:,} prequential errors." for t, each in tasks.items()
    ]
    curves = [
        {"task": task, "id": role, "repeated": each["repeated"][role]}
        | dict(zip("abc", curve, strict=True))
        for task, each in tasks.items()
        for role, curve in each["curves"].items()
        if f"{task}.{'item_link_sd' if role == 'item' else 'link_sd'}" not in left_out
    ]
    if curves:
        findings.append(
            "An id with information I adds a / (1 + b I) + c to the variance of the link (for a "
            "real task, as a share of the label's noise)."
        )
    return Section(
        title="Uncertainty",
        findings=findings + _left_out(notes),
        tables={"evidence": pl.DataFrame(curves)} if curves else {},
    )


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
    for (role,), audit in (
        tables["audit"].group_by("id", maintain_order=True) if "audit" in tables else ()
    ):
        if judged := audit["agrees"].count():
            findings.append(
                f"{task}: in {audit['agrees'].sum()} of {judged} groups of {role}s, the predicted "
                "variance is within two standard errors or a factor of 1.5 of the observed."
            )
    return findings
