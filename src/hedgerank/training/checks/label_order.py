"""The one check that needs the network: whether the labels still follow its predictions."""

from collections.abc import Sequence

import numpy as np

from hedgerank.config import Config
from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.training.checks.refusal import refusal
from hedgerank.training.monitor import Record, is_high, measurable

_RECENT = 7  # periods that say what is usual
_SIGMAS = 4
_LEAD_KEPT = 1 / 3  # of the usual AUC over 0.5
_SMALLEST_LOSS = 0.05
_CLUSTERS = 32


def check_label_order(
    config: Config, sample: LabelledBatch, links: Array, records: Sequence[Record]
) -> None:
    """Refuse a period whose AUC has collapsed. Labels joined to the wrong rows keep their rate.

    Args:
        config: The model's.
        sample: Some of the period's impressions.
        links: Their predictions from before the period, for each task.
        records: One for each period so far, this one last.
    """
    *earlier, now = records[-_RECENT - 1 :]
    for index, task in enumerate(config.tasks):
        auc, aucs = _auc(now, task), [a for each in earlier if (a := _auc(each, task)) is not None]
        if auc is None or not aucs:
            continue
        usual = float(np.median(aucs))
        limit = min(0.5 + (usual - 0.5) * _LEAD_KEPT, usual - _SMALLEST_LOSS)
        if auc < limit and auc + _SIGMAS * _error(config, sample, links, index) < limit:
            raise refusal(
                f'on {now["period"]}, task "{task}" has an AUC of {auc:.3f}, where about '
                f"{usual:.3f} is usual. Its labels may have been joined to the wrong rows."
            )


def _auc(record: Record, task: str) -> float | None:
    return record["tasks"].get(task, {}).get("auc")


def _error(config: Config, sample: LabelledBatch, links: Array, task: int) -> float:
    """The AUC's standard error. One user's rows are alike, so a jackknife leaves out users."""
    rows = np.flatnonzero(measurable(sample, links, task))
    high = is_high(list(config.kinds.values())[task], sample.labels[rows, task])
    users = sample.ids[rows, 0] if config.log.user else np.zeros(len(rows), np.int64)
    clusters = np.where(users == 0, rows, users) % _CLUSTERS
    aucs = [
        metrics.auc(high[kept], links[rows[kept], task], sample.weight[rows[kept]])
        for kept in (clusters != cluster for cluster in np.unique(clusters))
        if kept.any()
    ]
    if len(aucs) < 2 or np.isnan(aucs).any():  # one user has all the positives
        return np.inf
    independent = len(high) / (12 * high.sum() * (~high).sum())
    return float(max(independent, (len(aucs) - 1) * np.var(aucs)) ** 0.5)
