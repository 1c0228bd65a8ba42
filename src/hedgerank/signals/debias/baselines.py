"""What a branch is compared with: buckets, VVP and NTS, as functions of plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.links import from_link
from hedgerank.core.metrics import quantile_edges


def bucket_edges(values: Array, buckets: int = 10) -> Array:
    """The distinct inner edges of buckets with about equal counts."""
    return np.unique(quantile_edges(values, buckets))


def bucket_of(values: Array, edges: Array) -> Array:
    """Each value's bucket, from 0. Missing values have the last one to themselves."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def crossed(columns: Sequence[Array]) -> Array:
    """A bucket, from 0, for each combination of values that these rows have."""
    buckets = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        buckets = np.unique(buckets * len(values) + codes, return_inverse=True)[1]
    return buckets


@dataclass(frozen=True)
class Buckets:
    """The mean and sd of some values in each bucket. The last entry is that of all rows, and
    stands in for a bucket that was unseen, too small or constant."""

    means: Array
    sds: Array

    @classmethod
    def fit(
        cls, buckets: Array, values: Array, *, weight: Array | None = None, fewest: int = 30
    ) -> Self:
        """From finite values, such as labels, and each one's bucket."""
        weight = np.ones(len(values)) if weight is None else weight
        level = np.average(values, weights=weight)
        centred = values.astype(np.float64) - level
        rows, total, first, second = (
            np.append(np.bincount(buckets, each), each.sum())
            for each in (weight > 0, weight, weight * centred, weight * centred**2)
        )
        means, squares = first / total.clip(1e-300), second / total.clip(1e-300)
        variances = squares - means**2
        useful = (rows >= fewest) & (variances > 1e-12 * squares)
        sds = np.sqrt(np.where(useful, variances, variances[-1] or 1))
        return cls(level + np.where(useful, means, 0), sds)

    def mean(self, buckets: Array) -> Array:
        """The mean for each row."""
        return self.means.take(buckets, mode="clip")

    def sd(self, buckets: Array) -> Array:
        """The standard deviation for each row."""
        return self.sds.take(buckets, mode="clip")

    def difference(self, buckets: Array, predictions: Array) -> Array:
        """p − mean."""
        return predictions - self.mean(buckets)

    def z(self, buckets: Array, predictions: Array) -> Array:
        """(p − mean) / sd."""
        return self.difference(buckets, predictions) / self.sd(buckets)


def vvp_thresholds(buckets: Array, watch: Array, level: float) -> Array:
    """Each length bucket's quantile of watch time, then that of all rows for unseen buckets."""
    sizes, overall = np.bincount(buckets), np.quantile(watch, level)
    groups = np.split(watch[np.argsort(buckets, kind="stable")], sizes.cumsum()[:-1])
    return np.array([*(np.quantile(g, level) if len(g) else overall for g in groups), overall])


def vvp(buckets: Array, watch: Array, thresholds: Array) -> Array:
    """Whether watch time passes its bucket's threshold: VVP95, if the `level` was 0.95.

    To rank by it, make it the label of a binary task.
    """
    return watch > thresholds.take(buckets, mode="clip")


def trailing_mean(items: Array, days: Array, watch: Array, *, window: int = 7) -> Array:
    """For each row, its item's mean watch time in the `window` days that end with the row's."""
    days = days - days.min() + window
    keys = crossed([items]) * (days.max() + 1) + days
    order = np.argsort(keys)
    sums = np.append(0, watch[order].cumsum(dtype=np.float64))
    first, end = (np.searchsorted(keys[order], keys - back, side="right") for back in (window, 0))
    return (sums[end] - sums[first]) / (end - first)


def nts(watch: Array, skip: Array, item_mean: Array, *, c: float | None = None) -> Array:
    """sigmoid(c × (predicted watch time × (1 − chance of a skip) − the item's mean watch time)).

    `c` is by default 1 over the standard deviation of what it multiplies.
    """
    excess = watch * (1 - skip) - item_mean
    return from_link("binary", excess * (1 / (np.nanstd(excess) or 1) if c is None else c))
