"""The statistics by which a branch is judged. An undefined one is NaN."""

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.metrics import mean


def correlation_ratio(values: Array, groups: Array, weight: Array | None = None) -> float:
    """The root of the share of variance between groups, less what chance alone would put there.

    `groups` are integers from 0. NaN if there is one group, or no group has two rows.
    """
    weight = np.ones(len(values)) if weight is None else weight
    known = np.isfinite(values) & (weight > 0)
    values, groups, weight = values[known].astype(np.float64), groups[known], weight[known]
    totals = np.bincount(groups, weight)
    rows, distinct = len(values), np.count_nonzero(totals)
    if not 1 < distinct < rows or values.min() == values.max():
        return np.nan
    means = np.bincount(groups, weight * values)[groups] / totals[groups]
    within = mean((values - means) ** 2, weight) / (rows - distinct)
    overall = mean((values - mean(values, weight)) ** 2, weight) / (rows - 1)
    return float(max(0, 1 - within / overall) ** 0.5)


def ks_from_uniform(percentiles: Array, weight: Array | None = None) -> float:
    """The Kolmogorov-Smirnov distance from the uniform distribution."""
    order = np.argsort(percentiles)
    share = np.ones(len(order)) if weight is None else weight[order].astype(np.float64)
    excess = share.cumsum() / share.sum() - percentiles[order]
    return float(max(excess.max(), (share / share.sum() - excess).max()))


def gaussian_nll(values: Array, means: Array, sds: Array) -> Array:
    """Each row's negative log likelihood, without the constant."""
    return np.log(sds) + 0.5 * ((values - means) / sds) ** 2
