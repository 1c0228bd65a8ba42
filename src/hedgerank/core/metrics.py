"""Metrics of predictions against labels, with row weights. An undefined one is NaN.

The metrics of order take rows that are already sorted by `rising`, so that one sort serves all of
them, on any subset of the rows. Groups are numbered from 0, and -1 leaves a row out.
"""

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled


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


def rising(scores: Array) -> Array:
    """The order that sorts scores, none of which is NaN, from the lowest."""
    if scores.dtype != np.float32:
        with np.errstate(over="ignore"):
            narrow = scores.astype(np.float32)
        if (narrow != scores).any():  # rounding would tie a team's own scores that differ slightly
            return np.argsort(scores)
        scores = narrow
    # Sorting each score with its index in one word is several times as fast as `argsort`.
    bits = scores.view(np.int32)
    words = np.empty((len(scores), 2), "<i4")
    words[:, 0], words[:, 1] = np.arange(len(scores)), bits ^ ((bits >> 31) & 0x7FFFFFFF)
    words.view("<i8")[:, 0].sort()
    return words[:, 0].astype(np.intp)


def auc(labels: Array, scores: Array, weight: Array | None = None) -> float:
    """The chance that a positive row outscores a negative one; a tie counts half. In any order."""
    order = rising(scores)
    weight = np.ones(len(labels)) if weight is None else weight[order]
    areas, _ = auc_by_group(labels[order], scores[order], weight, np.zeros(len(order), np.int32), 1)
    return float(areas[0])


def auc_by_group(
    labels: Array, scores: Array, weight: Array, groups: Array, size: int
) -> tuple[Array, Array]:
    """The AUC of each of `size` groups, NaN if it has one class only, and its rows' weight."""
    wins, positives, negatives = _wins(*_floats(labels, scores, weight), groups, size).T[:3]
    pairs = positives * negatives
    return np.divide(wins, pairs, np.full(size, np.nan), where=pairs > 0), positives + negatives


def auc_by_row(labels: Array, scores: Array, weight: Array) -> Array:
    """For each row, the share of the other class against which it is ordered rightly.

    The mean over either class is the AUC. These are DeLong's components, which give its variance.
    """
    return _components(*_floats(labels, scores, weight))


def dcg_by_group(gains: Array, scores: Array, groups: Array, size: int, top: int = 10) -> Array:
    """The discounted cumulative gain at `top` of each of `size` groups.

    Tied scores share their places, so the order among them does not matter.
    """
    discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(top) + 2)))
    return _dcg(*_floats(gains, scores), groups, size, discounts)


def calibration(labels: Array, predictions: Array, weight: Array, bins: int = 10) -> Array:
    """[bins, 3]: weight, mean prediction and mean label, by quantile of the sorted predictions."""
    edges = predictions[np.arange(1, bins) * (len(predictions) - 1) // bins]
    starts = np.unique(np.append(0, predictions.searchsorted(edges, "right")))
    starts = starts[starts < len(predictions)]
    sums: Array = np.column_stack(
        [np.add.reduceat(v, starts) for v in (weight, weight * predictions, weight * labels)]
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


def _floats(*columns: Array) -> tuple[Array, ...]:
    """One kind of array, so that each loop is compiled once."""
    return tuple(np.require(column, np.float64, "CW") for column in columns)


@compiled
def _wins(labels: Array, scores: Array, weight: Array, groups: Array, size: int) -> Array:
    """For each group: the weight of its rightly ordered pairs, its positives and its negatives."""
    wins, positives, negatives, last_score, tied_positives, tied_negatives = 0, 1, 2, 3, 4, 5
    sums = np.zeros((size, 6))
    for row in range(len(scores)):
        group, own = groups[row], weight[row]
        if group < 0:
            continue
        if scores[row] != sums[group, last_score]:
            sums[group, last_score] = scores[row]
            sums[group, tied_positives] = sums[group, tied_negatives] = 0
        if labels[row]:
            sums[group, wins] += own * (sums[group, negatives] - sums[group, tied_negatives] / 2)
            sums[group, positives] += own
            sums[group, tied_positives] += own
        else:
            sums[group, wins] += own * sums[group, tied_positives] / 2
            sums[group, negatives] += own
            sums[group, tied_negatives] += own
    return sums


@compiled
def _components(labels: Array, scores: Array, weight: Array) -> Array:
    positives = (labels * weight).sum()
    negatives = weight.sum() - positives
    shares, start, positives_below, negatives_below = np.empty(len(scores)), 0, 0.0, 0.0
    while start < len(scores):
        end, tied_positives, tied_negatives = start, 0.0, 0.0
        while end == start or (end < len(scores) and scores[end] == scores[start]):
            tied_positives += weight[end] * labels[end]
            tied_negatives += weight[end] * (1 - labels[end])
            end += 1
        of_positive = (negatives_below + tied_negatives / 2) / negatives
        of_negative = 1 - (positives_below + tied_positives / 2) / positives
        for row in range(start, end):
            shares[row] = of_positive if labels[row] else of_negative
        positives_below += tied_positives
        negatives_below += tied_negatives
        start = end
    return shares


@compiled
def _dcg(gains: Array, scores: Array, groups: Array, size: int, discounts: Array) -> Array:
    """`discounts[n]` is the sum of the first n places' discounts."""
    total, above, tied, tied_gain, last_score = 0, 1, 2, 3, 4
    sums, top = np.zeros((size, 5)), len(discounts) - 1

    def settle_ties(group: int) -> None:
        start, end = int(sums[group, above]), int(sums[group, above] + sums[group, tied])
        if end > start and start < top:
            shared = (discounts[min(end, top)] - discounts[start]) / (end - start)
            sums[group, total] += sums[group, tied_gain] * shared
        sums[group, above], sums[group, tied], sums[group, tied_gain] = end, 0, 0

    for row in range(len(scores) - 1, -1, -1):
        group = groups[row]
        if group < 0:
            continue
        if scores[row] != sums[group, last_score]:
            settle_ties(group)
            sums[group, last_score] = scores[row]
        sums[group, tied] += 1
        sums[group, tied_gain] += gains[row]
    for group in range(size):
        settle_ties(group)
    return sums[:, total].copy()
