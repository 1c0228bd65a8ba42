"""Prequential metrics for each period, and the checks that need the network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.errors import RefusedError
from hedgerank.core.links import from_link
from hedgerank.core.saved import SavedArrays
from hedgerank.training.checks.refusal import refusal

Record = dict[str, Any]

_RECENT = 7  # periods that define what is usual
_SIGMAS = 4
_LEAD_KEPT = 1 / 3  # of the usual AUC over 0.5
_SMALLEST_LOSS = 0.05


def measure(config: Config, sample: LabelledBatch, links: Array) -> dict[str, Record]:
    """For each task with labels, how well predictions made before the period did on it."""
    measured: dict[str, Record] = {}
    for index, (name, kind) in enumerate(config.kinds.items()):
        labels, link, weight = sample.labels[:, index], links[:, index], sample.weight
        known = ~np.isnan(labels) & ~np.isnan(link) & (weight > 0)
        if known.any():
            labels, weight = labels[known].astype(np.float64), weight[known]
            predictions = from_link(kind, link[known].astype(np.float64))
            high = labels == 1 if kind == "binary" else labels > np.median(labels)
            values = {
                "auc": metrics.auc(high, link[known], weight),
                "rmse": metrics.mean((labels - predictions) ** 2, weight) ** 0.5,
                "mean_label": metrics.mean(labels, weight),
                "mean_prediction": metrics.mean(predictions, weight),
            }
            measured[name] = {"rows": len(labels), "positives": int(high.sum())}
            measured[name] |= {key: None if np.isnan(v) else v for key, v in values.items()}
    return measured


def check_ordering(now: Record, earlier: Sequence[Record]) -> None:
    """Refuse a period whose labels no longer follow the predictions.

    Labels that were joined to the wrong rows keep their rate, so only the model can tell.
    """
    for task, measured in now["tasks"].items():
        recent = (each["tasks"].get(task, {}).get("auc") for each in earlier[-_RECENT:])
        aucs, auc = [each for each in recent if each is not None], measured["auc"]
        if auc is None or not aucs:
            continue
        usual, rows, positives = float(np.median(aucs)), measured["rows"], measured["positives"]
        error = (rows / (12 * positives * (rows - positives))) ** 0.5
        if auc + _SIGMAS * error < min(0.5 + (usual - 0.5) * _LEAD_KEPT, usual - _SMALLEST_LOSS):
            raise refusal(
                f'on {now["period"]}, task "{task}" has an AUC of {auc:.3f}, where about '
                f"{usual:.3f} is usual. Its labels may have been joined to the wrong rows."
            )


def check_finite(arrays: SavedArrays) -> None:
    """Refuse the state of a network whose ranker would give NaN."""
    own = (a for n, a in arrays.items() if n.startswith(("weights/ranker.", "tables/ranker/")))
    if not all(np.isfinite(array).all() for array in own):
        raise RefusedError(
            "Training diverged, so nothing was kept. Lower `learning_rate` and `embedding_rate` "
            "in [training], and look for absurd row weights."
        )
