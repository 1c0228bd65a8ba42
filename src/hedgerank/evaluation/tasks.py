"""How well each task is predicted: overall, by activity, and for new users and items."""

from typing import Any

import numpy as np
import polars as pl

from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.intervals import clustered_interval, ratio_of_sums
from hedgerank.evaluation.ordering import FEWEST_UNITS, METRICS, LogGroups, TaskOrdering

_NOTES = {
    "ordering_auc": "no user has both classes within half an hour",
    "ndcg": "no list has two rows and a gain",
    "auc": "AUC needs both classes",
    "user_auc": "no user has both classes",
}
_COLUMNS = [
    "task", "slice", "rows", "ordering_auc", "ndcg", "auc", "user_auc", "log_loss", "mae", "rmse",
    "mean_label", "mean_prediction", "calibration_error", "users_skipped", "lists_skipped", "note",
]  # fmt: skip
_MISCALIBRATED = 0.1  # a mean prediction that is clearly off by more than this share gets a warning


class TaskMetrics:
    """Gathers the metrics of one task after another, and gives their section of the report."""

    def __init__(self, log: HeldOut, groups: LogGroups) -> None:
        self._log, self._groups = log, groups
        self._slices: dict[str, Array | None] = {"all": None}
        if "activity" in log.columns:
            high = log.columns["activity"] == "high"
            self._slices |= {"low activity": ~high, "high activity": high}
        self._slices |= {f"new {role}s": log.unseen[role] for role in log.config.log.ids}
        self._rows: list[dict[str, Any]] = []
        self._curves: list[dict[str, Any]] = []
        self._findings: list[str] = []
        self._warnings: list[str] = []

    def add(self, task: str, ordering: TaskOrdering) -> None:
        """Measure a task that has labels."""
        overall, known = self._measure(ordering, None), self._log.labelled(task)
        for title, among in self._slices.items():
            size = overall["rows"] if among is None else np.count_nonzero(among & known)
            if size:
                row = overall if size == overall["rows"] else self._measure(ordering, among)
                self._rows.append({"task": task, "slice": title} | row)
        rows = ordering.predicted.rows
        for weight, prediction, label in metrics.calibration(rows.label, rows.score, rows.weight):
            point = {"weight": weight, "prediction": prediction, "label": label}
            self._curves.append({"task": task} | point)
        few = {name for name, each in ordering.of_model().items() if each.units < FEWEST_UNITS}
        self._findings.append(_finding(task, {k: v for k, v in overall.items() if k not in few}))
        self._check_level(task, known)

    def section(self) -> Section:
        """The tasks so far, and what the reader should know of the log."""
        log, measured = self._log, {row["task"] for row in self._rows}
        unmeasured = [name for name in log.config.tasks if name not in measured]
        warnings = [f"{name} has no labels here, so it is not measured." for name in unmeasured]
        warnings += [*self._warnings, *log.warnings]
        findings = [*self._findings, *warnings]
        if len(log) < log.read:
            findings.append(f"Measured on a sample by user: {len(log):,} of {log.read:,} rows.")
        if not self._rows:
            return Section(title="Tasks", findings=findings, warnings=warnings)
        table = pl.DataFrame(self._rows, infer_schema_length=None)
        chart = Chart(
            title="Calibration: mean label by decile of the prediction",
            table="calibration",
            x="prediction",
            y=("label",),
            panels="task",
            guide="diagonal",
        )
        return Section(
            title="Tasks",
            findings=findings,
            warnings=warnings,
            tables={
                "metrics": table.select(name for name in _COLUMNS if name in table),
                "calibration": pl.DataFrame(self._curves),
            },
            charts=[chart],
            details=frozenset({"calibration"}),
        )

    def _measure(self, ordering: TaskOrdering, among: Array | None) -> dict[str, Any]:
        rows = ordering.predicted.rows
        rows = rows if among is None else rows.take(among.take(rows.row))
        labels, predictions, weight = rows.label, rows.score, rows.weight
        within = ordering.of_model(among)
        row: dict[str, Any] = {"rows": len(rows)} | {n: each.value for n, each in within.items()}
        if "ndcg" in within:
            row["lists_skipped"] = within["ndcg"].skipped
        if ordering.binary:
            row["auc"] = metrics.sorted_auc(labels, predictions, weight)
            row["log_loss"] = metrics.log_loss(labels, predictions, weight)
            if self._groups.users:
                by_user = ordering.auc_within(ordering.predicted, self._groups.users, among)
                row |= {"user_auc": by_user.value, "users_skipped": by_user.skipped}
        else:
            row["mae"] = metrics.mean(np.abs(labels - predictions), weight)
            row["rmse"] = metrics.mean((labels - predictions) ** 2, weight) ** 0.5
        totals, predicted, labelled = metrics.calibration(labels, predictions, weight).T
        notes = [why for key, why in _NOTES.items() if np.isnan(row.get(key, 0))]
        notes += [
            f"{METRICS[name]} rests on under {FEWEST_UNITS} users"
            for name, each in within.items()
            if 0 < each.units < FEWEST_UNITS
        ]
        return row | {
            "mean_label": metrics.mean(labelled, totals),
            "mean_prediction": metrics.mean(predicted, totals),
            "calibration_error": metrics.mean(np.abs(predicted - labelled), totals),
            "note": "; ".join(notes),
        }

    def _check_level(self, task: str, known: Array) -> None:
        """A value model adds predictions up, so a task whose level is off has the wrong weight."""
        log, unit = self._log, self._groups.unit[known]
        if log.config.kinds[task] == "real":
            return
        labels, predictions = (
            np.bincount(unit, (log.weight * each)[known])
            for each in (log.rows.labels[task], log.columns[task])
        )
        ratio = clustered_interval(*ratio_of_sums(labels, predictions))
        if labels.any() and (ratio.low > 1 + _MISCALIBRATED or ratio.high < 1 - _MISCALIBRATED):
            self._warnings.append(
                f"{task}: the labels average {ratio.value:.2f} times the predictions, which skews "
                "its weight in the policy. Check that these rows are logged as the learned ones "
                "were, and update the model."
            )


def _finding(task: str, row: dict[str, Any]) -> str:
    figures = [f"{title} {row[n]:.3f}" for n, title in METRICS.items() if row.get(n, np.nan) >= 0]
    if "mae" in row:
        figures.append(f"mean absolute error {row['mae']:.4g}")
    elif np.isnan(row["auc"]):
        figures.append("only one class, so no AUC")
    return (
        f"{task}: {', '.join(figures)} on {row['rows']:,} rows. It predicts "
        f"{row['mean_prediction']:.4g} on average, and the labels average {row['mean_label']:.4g}."
    )
