"""The leakage check: finding columns of an attribute table that were computed from the labels.

A column that is known beforehand can at best tell an id's true mean label. The id's rows then
scatter around the column's prediction independently, so their mean scatters as much as chance
says. A column such as a click rate also knows how those very rows turned out, and leaves less
scatter than chance. In a one-way analysis of variance of the residuals, that is an F ratio below
one, which no other column can reach. It shows most clearly in ids with few rows.

In a log of events the outcome is the row itself. An id's number of rows then scatters at least as
a Poisson count does, around the prediction of any honest column.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import MISSING, Keys

_MOST_IDS = 16_384  # a sample of the ids, with all of their rows
_MOST_ROWS, _SMALLEST_SAMPLE = 1 << 20, 512  # beyond so many rows it is halved, down to so many ids
_STRATA = (2, 3, 4, 5, 7, 10, 16, 32, 128)  # ids are compared with those of about as many rows
_FEWEST_IDS = 25  # in a stratum
_MOST_CATEGORIES = 12  # the commonest values of a category; the others count as one
_SIGMAS = 5
_LARGEST_RATIO = 0.9
_TINY = 1e-8
_PAIR_ROWS = 6, 60  # fewer cannot scatter much, and more scatter mostly for other reasons
_LARGEST_COUNT_RATIO = 0.6


class LabelTotals:
    """For a sample of the ids in a log, the count, sum and sum of squares of each label."""

    def __init__(self) -> None:
        self.ids: Keys = np.zeros(0, np.uint64)
        self._size = _MOST_IDS
        self._rows: Array = np.zeros(0, np.int64)  # of each id
        self._totals: Columns = {}  # by label: [3, ids]

    def add(self, ids: Keys, labels: Mapping[str, Array]) -> tuple[Array, Array]:
        """Count some more rows. The sample is the ids with the lowest keys.

        Args:
            ids: The user or item of each row.
            labels: The rows' labels by name, NaN where missing.

        Returns:
            The rows whose id is in the sample, and the place of each one's id in `ids`.
        """
        highest = self.ids[-1] if len(self.ids) == self._size else np.iinfo(np.uint64).max
        rows = np.flatnonzero((ids <= highest) & (ids != MISSING))
        merged, places = np.unique(np.concatenate([self.ids, ids[rows]]), return_inverse=True)
        earlier, places = np.split(places, [len(self.ids)])
        counts = np.bincount(places, minlength=len(merged))
        counts[earlier] += self._rows
        if counts[: self._size].sum() > _MOST_ROWS and len(merged) > _SMALLEST_SAMPLE:
            self._size = max(_SMALLEST_SAMPLE, min(self._size, len(merged)) // 2)
        for name, label in labels.items():
            known = ~np.isnan(values := label[rows].astype(np.float64))
            values = np.where(known, values, 0).clip(-1e50, 1e50)
            totals = np.array(
                [np.bincount(places, each, len(merged)) for each in (known, values, values**2)],
                np.float64,
            )
            totals[:, earlier] += self._totals.get(name, 0)
            self._totals[name] = totals[:, : self._size]
        self.ids, self._rows = merged[: self._size], counts[: self._size]
        return rows[places < self._size], places[places < self._size]

    def leaking(self, columns: Columns, *, of_events: bool) -> dict[str, str]:
        """Those of the columns that leak, each with the label that it gives away most clearly.

        Args:
            columns: A number or a category for each of `ids`. Tags and vectors are passed over.
            of_events: Whether the log has only what users did, so that a count of rows leaks too.
        """
        alike = defaultdict(list)  # labels that are known in the same rows share their regressions
        for label, (counts, _, _) in self._totals.items():
            alike[counts.tobytes()].append(label)
        labels = [label for group in alike.values() for label in group]
        strata = [
            list(_strata(np.stack([self._totals[label] for label in group], axis=1)))
            for group in alike.values()
        ]
        leaks = {}
        for name, column in columns.items():
            if of_events and column.ndim == 1 and _counts_rows(column, self._rows):
                leaks[name] = "the number of events"
            elif column.ndim == 1 and labels:
                inputs = _inputs(column)
                evidence = np.concatenate(
                    [
                        _evidence(each, inputs, len(group))
                        for each, group in zip(strata, alike.values(), strict=True)
                    ]
                )
                if evidence.max() > _SIGMAS:
                    leaks[name] = labels[evidence.argmax()]
        return leaks


@dataclass(frozen=True)
class _Stratum:
    """Ids with about the same number of rows. Each label is scaled to a variance of one."""

    members: Array
    rows: Array
    means: Array  # [labels, ids]
    variances: Array  # [labels, ids]: among each id's rows


def _strata(totals: Array) -> Iterator[_Stratum]:
    """The strata from the rarest ids up. One with too few ids joins the next."""
    counts, lowest = totals[0, 0], _STRATA[0]
    for limit in (*_STRATA[1:], np.inf):
        members = np.flatnonzero((counts >= lowest) & (counts < limit))
        if len(members) >= _FEWEST_IDS:
            rows, (_, sums, squares) = counts[members], totals[:, :, members]
            lowest = int(rows.max()) + 1
            variances = (squares - sums**2 / rows).clip(0) / (rows - 1)
            mean = sums.sum(axis=1, keepdims=True) / rows.sum()
            total = squares.sum(axis=1, keepdims=True) / rows.sum() - mean**2
            total[total <= 1e-9 * mean**2] = np.inf  # a constant label says nothing
            yield _Stratum(members, rows, (sums / rows - mean) / total**0.5, variances / total)


def _inputs(column: Array) -> Array:
    """[terms, ids]: what a regression on the column may use. For a number, the value is first."""
    if column.dtype.kind != "f":
        values, counts = np.unique(column, return_counts=True)
        commonest = values[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
        return (commonest[:, None] == column).astype(np.float64)
    known = np.isfinite(column)
    value = np.where(known, column, 0).clip(-1e50, 1e50)
    rank = pl.Series(value).rank().to_numpy() / max(1, len(value))
    return np.array([value, rank, rank**2, rank**3, known])


def _evidence(strata: list[_Stratum], inputs: Array, labels: int) -> Array:
    """For each label, by how many standard errors the F ratio is too low.

    Strata are added from the rarest ids up, and the strongest evidence on the way counts.
    """
    between, within, without_column, noise, best = np.zeros((5, labels))
    for stratum in strata:
        rows, variances = stratum.rows, stratum.variances
        scatter = _scatter(stratum, inputs[:, stratum.members])
        between += scatter.sum(axis=1)
        within += variances.sum(axis=1)
        without_column += stratum.means**2 @ rows
        # The variance of `between - within`: as observed, and in theory for independent rows.
        observed = np.var(scatter - variances, axis=1) * len(rows)
        noise += np.maximum(observed, 2 * variances.mean(axis=1) ** 2 * (rows / (rows - 1)).sum())
        # Rows may offset each other by design, as when a user picks one item of each list.
        ratio = (between + _TINY) / (np.minimum(within, without_column) + _TINY)
        # The cube root of such a ratio is close to normal (Wilson and Hilferty).
        sigmas = 3 * (1 - np.cbrt(ratio)) * within / np.sqrt(noise + _TINY)
        best = np.maximum(best, np.where(ratio < _LARGEST_RATIO, sigmas, 0))
    return best


def _scatter(stratum: _Stratum, inputs: Array) -> Array:
    """[labels, ids]: the squared residuals of a regression of the means, times the ids' rows."""
    rows = stratum.rows
    # Dividing by the rows turns a count of events into a rate.
    terms = np.vstack([np.ones(len(rows)), inputs, inputs[0] / rows]) * rows**0.5
    terms /= np.linalg.norm(terms, axis=1, keepdims=True).clip(1e-300)
    solver = np.linalg.inv(terms @ terms.T + _TINY * np.eye(len(terms))) @ terms
    targets = stratum.means * rows**0.5
    residuals = targets - targets @ solver.T @ terms
    # A fit comes closer to the points that it was made from; the leverage allows for that.
    freedom = 1 - np.einsum("ti,ti->i", terms, solver)
    return np.where(freedom > 1e-3, residuals**2 / freedom.clip(1e-3), stratum.variances)


def _counts_rows(column: Array, rows: Array) -> bool:
    """Whether ids with nearly the same number in a column have counts more alike than chance."""
    if column.dtype.kind != "f":
        return False
    known = np.isfinite(column)
    pairs, scatter = _scatter_in_pairs(rows[known][np.argsort(column[known], kind="stable")])
    # Counts may be alike by design, as when each user names fifty artists.
    ratio = (scatter + _TINY) / (min(1, _scatter_in_pairs(rows[known])[1]) + _TINY)
    sigmas = (1 - np.cbrt(ratio)) * (9 * pairs / 2) ** 0.5
    return bool(ratio < _LARGEST_COUNT_RATIO and sigmas > _SIGMAS)


def _scatter_in_pairs(counts: Array) -> tuple[int, float]:
    """How many pairs of neighbours count, and their mean chi-square: 1 for Poisson counts."""
    first, second = counts[: len(counts) // 2 * 2].reshape(-1, 2).T
    total = first + second
    usable = (_PAIR_ROWS[0] <= total) & (total <= _PAIR_ROWS[1])
    squares = ((first - second) ** 2 / total)[usable]
    return len(squares), float(squares.sum() / max(1, len(squares)))
