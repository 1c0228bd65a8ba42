"""Errors of prequential predictions, and what the rows of one id have in common.

A row has a score r = y − p and a Fisher information q on the link scale. If its link is off by e,
then r ≈ q e + noise. The noise of two rows is independent, so their product estimates q q′ e².
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array, fingerprints
from hedgerank.core.keys import combine
from hedgerank.core.links import Kind, information
from hedgerank.core.outliers import outlier_limit

_HOUR = 3_600_000
_LARGEST = 1e6  # in the task's unit, so that float32 can hold fourth powers


def unit_of(kind: Kind, labels: Array, means: Array) -> float:
    """The unit of the label in which its noise has a variance of about q; 0 if there is none."""
    if kind == "binary":
        return 1.0
    if labels.min() == labels.max():
        return 0.0
    variance = np.square(_winsorised(labels, means)).mean()
    return float(variance**0.5 if kind == "real" else variance / means.mean(dtype=np.float64))


def _winsorised(labels: Array, means: Array) -> Array:
    """y − p, cut off so that one absurd label cannot decide a fit, while a rare purchase can."""
    limit = outlier_limit(labels - np.median(labels))
    return (labels.astype(np.float64) - means).clip(-limit, limit)


def originals(ids: Array, time: Array | None, predictions: Array) -> Array:
    """Which rows are no copy of an earlier one, and so have noise of their own.

    Logs often hold one outcome twice, a few minutes apart, so a user's item again within an hour is
    a copy. With fewer columns a copy agrees on all of them and on the prediction, which stands for
    the features. One id and no time cannot identify a row.

    Args:
        ids: [n, roles].
        time: In milliseconds, if the log has one.
        predictions: One for each row.
    """
    first = np.ones(len(ids), bool)
    if time is not None and ids.shape[1] == 2:
        pairs = combine(*ids.view(np.uint64).T)
        order = np.lexsort((time, pairs))
        is_again = (np.diff(pairs[order]) == 0) & (np.diff(time[order]) < _HOUR)
        first[order[1:][is_again]] = False
    elif time is not None or ids.shape[1] == 2:
        parts = [*ids.T, predictions.astype(np.float64), *([] if time is None else [time])]
        columns = {str(number): part for number, part in enumerate(parts)}
        first[:] = False
        first[np.unique(fingerprints(columns), return_index=True)[1]] = True
    return first


def pair_ids(users: Array, items: Array) -> Array:
    """An id for each user and item together, which is 0 if either is."""
    return combine(users.view(np.uint64), items.view(np.uint64)) * ((users != 0) & (items != 0))


@dataclass(frozen=True)
class Residuals:
    """Each row's r and q in the task's unit, and its weight in sums over an id."""

    score: Array
    information: Array
    weight: Array

    @classmethod
    def of(cls, kind: Kind, labels: Array, means: Array, weight: Array, unit: float) -> Self:
        """Weights are divided by the dispersion, so that the noise in Σr has a variance of Σq."""
        means, weight = means.astype(np.float64), weight.astype(np.float64)
        q = information(kind, means / unit)
        if kind == "binary":
            score, noise = labels - means, q
        else:
            score = (_winsorised(labels, means) / unit).clip(-_LARGEST, _LARGEST)
            noise = score**2
        spread = (weight**2 * noise).sum()
        return cls(score, q, weight * ((weight * q).sum() / spread if spread else 1))

    def by(self, ids: Array) -> Repeats:
        """The rows grouped by id. Rows whose id is 0 belong to no group."""
        return Repeats(ids, self.score * self.weight, self.information * self.weight)


class Repeats:
    """The ids that have several rows, with N = (Σr)² − Σr² and D = (Σq)² − Σq² for each.

    N / D estimates the squared error on the link scale that an id's rows share.
    """

    def __init__(self, ids: Array, score: Array, information: Array) -> None:
        known = np.flatnonzero((ids != 0) & (information > 0))
        order = known[np.argsort(ids[known], kind="stable")]
        sizes = np.unique(ids[order], return_counts=True)[1]
        self._rows, self._size = order[np.repeat(sizes > 1, sizes)], len(ids)
        self._sizes = sizes[sizes > 1]
        self._starts = np.cumsum(self._sizes) - self._sizes
        r, q = self._score, self._information = score[self._rows], information[self._rows]
        self.first = self._rows[self._starts]  # a row of each group
        self.total = self._sum(q)
        self.shared = self._sum(r) ** 2 - self._sum(r * r)
        self.pairs = self.total**2 - self._sum(q * q)

    def __len__(self) -> int:
        return len(self.first)

    def precision(self, variance: Array | float) -> Array:
        """What to weigh N and D by, given about how large the shared error is."""
        return (1 + variance * self.total) ** -2

    def mean(self, values: Array) -> Array:
        """Each group's mean of a value that every row has."""
        return self._sum(values[self._rows]) / self._sizes

    def earlier(self) -> Array:
        """[2, n]: for each row, Σr and Σq over the rows of its id that come before it."""
        sums = np.zeros((2, self._size))
        for out, values in zip(sums, (self._score, self._information), strict=True):
            running = np.cumsum(values) - values
            out[self._rows] = running - np.repeat(running[self._starts], self._sizes)
        return sums

    def _sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)
