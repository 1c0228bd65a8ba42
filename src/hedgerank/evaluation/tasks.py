"""How well each task is predicted: overall, by activity, and for new users and items."""

import numpy as np
import polars as pl

from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut

_NOTES = {
    "auc": "AUC needs both classes",
    "user_auc": "no user has both classes",
    "ndcg": "no list has two rows and a gain",
}


def task_section(log: HeldOut) -> Section:
    """The metrics of every task that has labels."""
    user = log.config.log.user
    users, requests = _groups(log.rows.features.get(user or "")), _groups(log.rows.requests(user))
    lists = users if requests is None else requests
    slices, rows, curves, findings = _slices(log), [], [], []
    for name, kind in log.config.kinds.items():
        known = log.labelled(name)
        if not known.any():
            findings.append(f"{name} has no labels here, so it is not measured.")
            continue
        # In the order of the prediction, which spares every metric a sort.
        ordered = np.flatnonzero(known)[np.argsort(log.columns[name][known])]
        for title, among in slices.items():
            if len(chosen := ordered[among[ordered]]):
                rows.append(
                    {"task": name, "slice": title} | _measure(log, name, chosen, users, lists)
                )
                findings += [_finding(kind, rows[-1])] if title == "all" else []
        curve = metrics.calibration(*_arrays(log, name, ordered)).tolist()
        curves += [{"task": name, "weight": w, "prediction": p, "label": y} for w, p, y in curve]
    if len(log.rows) < log.read:
        findings.append(f"Measured on a sample by user: {len(log.rows):,} of {log.read:,} rows.")
    if not log.config.log.time:
        findings.append("With no time column, learned rows that look like others go unnoticed.")
    elif log.late:
        findings.append(
            f"{log.late:,} of {log.read:,} rows lie in or before periods that the model has "
            "learned, so they are easier than the future."
        )
    if not rows:
        return Section(title="Tasks", findings=findings)
    table = pl.DataFrame(rows, infer_schema_length=None)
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
        tables={
            "metrics": table.select(pl.exclude("note"), "note"),
            "calibration": pl.DataFrame(curves),
        },
        charts=[chart],
        details=frozenset({"calibration"}),
    )


def _groups(keys: Array | None) -> Array | None:
    """Keys as small integers, with -1 for missing; None if there are none."""
    if keys is None or (keys == MISSING).all():
        return None
    distinct = pl.Series(keys).unique().sort()
    numbers = pl.Series(keys).replace_strict(distinct, np.arange(len(distinct), dtype=np.int32))
    return np.where(keys == MISSING, -1, numbers.to_numpy())


def _slices(log: HeldOut) -> dict[str, Array]:
    slices = {"all": np.ones(len(log.rows), bool)}
    if "activity" in log.columns:
        slices |= {
            f"{level} activity": log.columns["activity"] == level for level in ("low", "high")
        }
    return slices | {f"new {role}s": log.unseen[role] for role in log.config.log.ids}


def _arrays(log: HeldOut, task: str, chosen: Array) -> tuple[Array, Array, Array]:
    return log.rows.labels[task][chosen], log.columns[task][chosen], log.weight[chosen]


def _measure(
    log: HeldOut, task: str, chosen: Array, users: Array | None, lists: Array | None
) -> dict[str, float | str]:
    kind, (labels, predictions, weight) = log.config.kinds[task], _arrays(log, task, chosen)
    row: dict[str, float] = {"rows": len(labels)}
    if kind == "binary":
        row["auc"] = metrics.auc(labels, predictions, weight)
        if users is not None:
            named = (groups := users[chosen]) >= 0
            row["user_auc"], row["users_skipped"] = metrics.grouped_auc(
                labels[named], predictions[named], weight[named], groups[named]
            )
        row["log_loss"] = metrics.log_loss(labels, predictions, weight)
    else:
        row["mae"] = metrics.mean(np.abs(labels - predictions), weight)
        row["rmse"] = metrics.mean((labels - predictions) ** 2, weight) ** 0.5
    if lists is not None:
        listed = (groups := lists[chosen]) >= 0
        gains = labels[listed] - min(0, labels.min())
        row["ndcg"], row["lists_skipped"] = metrics.ndcg(gains, predictions[listed], groups[listed])
    bins = metrics.calibration(labels, predictions, weight)
    row["mean_label"] = metrics.mean(labels, weight)
    row["mean_prediction"] = metrics.mean(predictions, weight)
    row["calibration_error"] = metrics.mean(np.abs(bins[:, 1] - bins[:, 2]), bins[:, 0])
    return row | {
        "note": "; ".join(why for key, why in _NOTES.items() if np.isnan(row.get(key, 0)))
    }


def _finding(kind: str, row: dict[str, float | str]) -> str:
    if kind != "binary":
        quality = f"mean absolute error {row['mae']:.4g}"
    elif np.isnan(row["auc"]):
        quality = "only one class, so no AUC"
    else:
        within = (
            ""
            if np.isnan(row.get("user_auc", np.nan))
            else f" ({row['user_auc']:.3f} within a user)"
        )
        quality = f"AUC {row['auc']:.3f}{within}"
    return (
        f"{row['task']}: {quality} on {row['rows']:,} rows. It predicts "
        f"{row['mean_prediction']:.4g} on average, and the labels average {row['mean_label']:.4g}."
    )
