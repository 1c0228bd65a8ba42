"""Metrics of predictions against labels, with row weights. An undefined one is NaN."""

import numpy as np

from hedgerank.core.arrays import Array


def mean(values: Array, weight: Array) -> float:
    """The weighted mean."""
    total = weight.sum(dtype=np.float64)
    return float((values * weight).sum(dtype=np.float64) / total) if total > 0 else np.nan


def correlation(a: Array, b: Array, weight: Array | None = None) -> float:
    """Pearson's, over the rows in which both are finite; NaN if either is constant there."""
    weight = np.ones(len(a)) if weight is None else weight
    known = np.isfinite(a) & np.isfinite(b) & (weight > 0)
    a, b, weight = a[known].astype(np.float64), b[known].astype(np.float64), weight[known]
    if not len(a) or a.min() == a.max() or b.min() == b.max():
        return np.nan
    a, b = ((each - mean(each, weight)) / np.abs(each).max() for each in (a, b))
    return mean(a * b, weight) / (mean(a * a, weight) * mean(b * b, weight)) ** 0.5


def log_loss(labels: Array, chances: Array, weight: Array) -> float:
    """The mean negative log likelihood of binary labels."""
    likelihood = np.where(labels == 1, chances, 1 - chances.astype(np.float64))
    return mean(-np.log(likelihood.clip(1e-12)), weight)


def auc(labels: Array, scores: Array, weight: Array | None = None) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half."""
    weight = np.ones(len(labels)) if weight is None else weight
    return grouped_auc(labels, scores, weight, np.zeros(len(labels), np.int64))[0]


def grouped_auc(labels: Array, scores: Array, weight: Array, groups: Array) -> tuple[float, int]:
    """The mean of each group's AUC, weighted by its rows, and how many groups had one class only.

    `groups` are integers from 0 to 2³¹.
    """
    if not len(labels):
        return np.nan, 0
    order, ties, firsts = _sorted(scores, groups)
    weight = weight[order].astype(np.float64)
    positive = np.add.reduceat(weight * labels[order], ties)
    negative = np.add.reduceat(weight * (1 - labels[order]), ties)
    below = np.cumsum(negative) - negative
    positives, negatives = np.add.reduceat(positive, firsts), np.add.reduceat(negative, firsts)
    wins = np.add.reduceat(positive * (below + negative / 2), firsts) - positives * below[firsts]
    both = (positives > 0) & (negatives > 0)
    areas = wins[both] / (positives * negatives)[both]
    return mean(areas, (positives + negatives)[both]), int((~both).sum())


def ndcg(gains: Array, scores: Array, groups: Array, top: int = 10) -> tuple[float, int]:
    """The mean nDCG at `top`, and how many groups were left out for having nothing to order.

    Tied scores share their places, so the order of the rows does not matter.
    """
    if not len(gains):
        return np.nan, 0
    actual, best = (_dcg(gains, by, groups, top) for by in (scores, gains))
    sizes = np.bincount(groups)
    useful = (best > 0) & (sizes[sizes > 0] > 1)
    return mean(actual[useful] / best[useful], np.ones(useful.sum())), int((~useful).sum())


def calibration(labels: Array, predictions: Array, weight: Array, bins: int = 10) -> Array:
    """[bins, 3]: weight, mean prediction and mean label, by quantile of the prediction."""
    which = quantile_bins(predictions, bins)
    sums: Array = np.column_stack(
        [np.bincount(which, weight * v) for v in (1, predictions, labels)]
    )
    sums = sums[sums[:, 0] > 0]
    sums[:, 1:] /= sums[:, :1]
    return sums


def quantile_bins(values: Array, bins: int) -> Array:
    """Each value's bin from 0, with about equal counts. Equal values share a bin."""
    return np.searchsorted(quantile_edges(values, bins), values)


def quantile_edges(values: Array, bins: int) -> Array:
    """The inner edges of bins that hold about equal counts of the finite values."""
    known = values[np.isfinite(values)]
    return np.quantile(known, np.arange(1, bins) / bins) if len(known) else known


def _dcg(gains: Array, scores: Array, groups: Array, top: int) -> Array:
    order, ties, firsts = _sorted(-scores, groups)
    sizes = np.diff(ties, append=len(order))
    start = ties - np.repeat(ties[firsts], np.diff(firsts, append=len(ties)))
    discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(top) + 2)))
    shared = (
        discounts.take(start + sizes, mode="clip") - discounts.take(start, mode="clip")
    ) / sizes
    return np.add.reduceat(np.add.reduceat(gains[order].astype(np.float64), ties) * shared, firsts)


def _sorted(scores: Array, groups: Array) -> tuple[Array, Array, Array]:
    """The order by group and score, where each run of ties starts in it, and which runs start a
    group."""
    if scores.dtype.itemsize > 4:  # rounding would tie a team's own scores that differ slightly
        distinct = np.unique(scores)
        few = len(distinct) < 256  # as labels are
        keys = distinct.searchsorted(scores) if few else np.unique(scores, return_inverse=True)[1]
    else:
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
        keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)) + (1 << 31)
    order, keys = _ordered(keys, stable=False)
    if groups.any():
        again, groups = _ordered(groups.take(order), stable=True)
        order, keys = order.take(again), keys.take(again)
    ties = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])))
    group = groups.take(ties)
    return order, ties, np.flatnonzero(np.append(True, group[1:] != group[:-1]))


def _ordered(keys: Array, *, stable: bool) -> tuple[Array, Array]:
    """The order of integers below 2³², and the integers in it.

    Sorting each with its index in one word is several times as fast as `argsort`.
    """
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys)), keys
    if (keys[1:] <= keys[:-1]).all() and not stable:
        return np.arange(len(keys))[::-1], keys[::-1]
    words = np.empty((len(keys), 2), "<u4")
    words[:, 0], words[:, 1] = np.arange(len(keys), dtype=np.uint32), keys
    words.view("<u8")[:, 0].sort()
    return words[:, 0].astype(np.intp), np.ascontiguousarray(words[:, 1])
