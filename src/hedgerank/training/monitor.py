"""Prequential metrics for each period, and the check that training has not diverged."""

from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.errors import RefusedError
from hedgerank.core.links import Kind, from_link
from hedgerank.core.saved import SavedArrays

Record = dict[str, Any]


def measure(config: Config, sample: LabelledBatch, links: Array) -> dict[str, Record]:
    """For each task with labels, how well predictions made before the period did on it."""
    measured: dict[str, Record] = {}
    for index, (name, kind) in enumerate(config.kinds.items()):
        labels, link, weight = sample.labels[:, index], links[:, index], sample.weight
        if (known := measurable(sample, links, index)).any():
            labels, weight = labels[known].astype(np.float64), weight[known]
            predictions = from_link(kind, link[known].astype(np.float64))
            high = is_high(kind, labels)
            values = {
                "auc": metrics.auc(high, link[known], weight),
                "rmse": metrics.mean((labels - predictions) ** 2, weight) ** 0.5,
                "mean_label": metrics.mean(labels, weight),
                "mean_prediction": metrics.mean(predictions, weight),
            }
            measured[name] = {"rows": len(labels), "positives": int(high.sum())}
            measured[name] |= {key: None if np.isnan(v) else v for key, v in values.items()}
    return measured


def measurable(sample: LabelledBatch, links: Array, task: int) -> Array:
    """Which rows have a label, a prediction and a weight for the task with this index."""
    return ~np.isnan(sample.labels[:, task]) & ~np.isnan(links[:, task]) & (sample.weight > 0)


def is_high(kind: Kind, labels: Array) -> Array:
    """The positives of an AUC: for a task that is not binary, the labels above the median."""
    return labels == 1 if kind == "binary" else labels > np.median(labels)


def check_finite(arrays: SavedArrays) -> None:
    """Refuse the state of a network whose ranker would give NaN."""
    own = (a for n, a in arrays.items() if n.startswith(("weights/ranker.", "tables/ranker/")))
    if not all(np.isfinite(array).all() for array in own):
        raise RefusedError(
            "Training diverged, so nothing was kept. Lower `learning_rate` and `embedding_rate` "
            "in [training], and look for absurd row weights."
        )
