"""Metrics of predictions against labels, with row weights. An undefined one is NaN.

The metrics of order take rows that are already sorted by `rising`, and then arranged `by_group`, so
that one sort serves all of them, on any subset of the rows.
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
    return sorted_auc(labels[order], scores[order], weight)


def sorted_auc(labels: Array, scores: Array, weight: Array) -> float:
    """The `auc` of rows that are sorted by their scores."""
    bounds, everyone = np.array([0, len(labels)]), np.ones(len(labels), bool)
    return float(auc_by_group(labels, scores, weight, everyone, bounds)[0][0])


@compiled
def by_group(rows: Array, groups: Array, size: int) -> tuple[Array, Array, Array]:
    """Bring together the rows of each group that has several, and keep their order within it.

    Args:
        rows: Indices, in some order.
        groups: By index, each row's group from 0, or -1 for none.
        size: How many groups there are.

    Returns:
        Those rows; where each of their groups begins, and the last one ends; and the rows that are
        alone in their group.
    """
    of_rows, places = np.empty(len(rows), np.int32), np.zeros(size + 1, np.int32)
    for index in range(len(rows)):
        of_rows[index] = groups[rows[index]]
    for index in range(len(rows)):
        places[of_rows[index]] += 1  # the last entry counts the rows with no group
    alone = np.empty((places[:size] == 1).sum(), np.int32)
    bounds, count = np.zeros((places[:size] > 1).sum() + 1, np.int64), 0
    for group in range(size):
        if places[group] > 1:
            bounds[count + 1] = bounds[count] + places[group]
            places[group] = bounds[count]
            count += 1
        else:
            places[group] = -1
    arranged, count = np.empty(bounds[-1], np.int32), 0
    for index in range(len(rows)):
        group = of_rows[index]
        if group >= 0 and places[group] >= 0:
            arranged[places[group]] = rows[index]
            places[group] += 1
        elif group >= 0:
            alone[count] = rows[index]
            count += 1
    return arranged, bounds, alone


def auc_by_group(
    labels: Array, scores: Array, weight: Array, among: Array, bounds: Array
) -> tuple[Array, Array]:
    """Of the rows in a mask: each group's AUC, NaN if it has one class only, and its weight."""
    return _aucs(_floats(labels), _floats(scores), _floats(weight), among, bounds)


def auc_by_row(labels: Array, scores: Array, weight: Array) -> Array:
    """For each row, the share of the other class against which it is ordered rightly.

    The mean over either class is the AUC. These are DeLong's components, which give its variance.
    """
    return _components(_floats(labels), _floats(scores), _floats(weight))


def dcg_by_group(
    gains: Array, scores: Array, among: Array, bounds: Array, top: int = 10
) -> tuple[Array, Array]:
    """Of the rows in a mask: each group's discounted cumulative gain at `top`, and its size.

    Tied scores share their places, so the order among them does not matter.
    """
    discounts = np.append(0, np.cumsum(1 / np.log2(np.arange(top) + 2)))
    return _dcgs(_floats(gains), _floats(scores), among, bounds, discounts)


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


def _floats(column: Array) -> Array:
    """One kind of array, so that each loop is compiled once."""
    return np.require(column, np.float64, ["C", "W"])


@compiled
def _aucs(
    labels: Array, scores: Array, weight: Array, among: Array, bounds: Array
) -> tuple[Array, Array]:
    areas, totals = np.empty(len(bounds) - 1), np.empty(len(bounds) - 1)
    for group in range(len(areas)):
        wins = positives = negatives = tied_positives = tied_negatives = 0.0
        for row in range(bounds[group], bounds[group + 1]):
            if scores[row] != scores[row - 1]:
                tied_positives = tied_negatives = 0.0
            positive = weight[row] * among[row] * labels[row]
            negative = weight[row] * among[row] - positive
            wins += positive * (negatives - tied_negatives / 2) + negative * tied_positives / 2
            positives, tied_positives = positives + positive, tied_positives + positive
            negatives, tied_negatives = negatives + negative, tied_negatives + negative
        areas[group] = wins / (positives * negatives) if positives * negatives > 0 else np.nan
        totals[group] = positives + negatives
    return areas, totals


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
def _dcgs(
    gains: Array, scores: Array, among: Array, bounds: Array, discounts: Array
) -> tuple[Array, Array]:
    """`discounts[n]` is the sum of the first n places' discounts."""
    totals, sizes = np.zeros(len(bounds) - 1), np.zeros(len(bounds) - 1, np.int64)
    top = len(discounts) - 1
    for group in range(len(totals)):
        above, tied, tied_gain = 0, 0, 0.0
        for row in range(bounds[group + 1] - 1, bounds[group] - 1, -1):
            tied, tied_gain = tied + among[row], tied_gain + gains[row] * among[row]
            if row == bounds[group] or scores[row] != scores[row - 1]:
                if tied and above < top:
                    shared = (discounts[min(above + tied, top)] - discounts[above]) / tied
                    totals[group] += tied_gain * shared
                above, tied, tied_gain = above + tied, 0, 0.0
        sizes[group] = above
    return totals, sizes
