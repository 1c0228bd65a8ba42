"""How well scores order a log's rows: ordering AUC, nDCG and AUC, with their errors by user."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import MISSING, Keys, combine
from hedgerank.evaluation.held_out import WINDOW, HeldOut
from hedgerank.evaluation.intervals import ratio_of_sums

METRICS = {"ordering_auc": "ordering AUC", "ndcg": "nDCG", "auc": "AUC"}  # the leading one first


@dataclass(frozen=True)
class Grouping:
    """Rows in groups, each of which lies within one independent unit."""

    of_row: Array  # each row's group from 0, or -1 if it has none
    unit: Array  # each group's unit

    def __len__(self) -> int:
        return len(self.unit)


class LogGroups:
    """The groups within which a log's rows are compared. Each is None if the log has none."""

    def __init__(self, log: HeldOut) -> None:
        rows, user = log.rows, log.config.log.user
        users, requests = (
            rows.features.get(user or "", np.full(len(log), MISSING)),
            rows.requests(user),
        )
        numbered, count = _numbered(np.where(users == MISSING, requests, users))
        # A unit is a user, or else a request, or else a single row.
        alone = numbered < 0
        self.unit = np.where(alone, count + np.cumsum(alone, dtype=np.int32) - 1, numbered)
        self.units = count + int(alone.sum())
        self.users = None
        if (users != MISSING).any():
            self.users = Grouping(np.where(users == MISSING, -1, numbered), np.arange(count))
        self.windows = None
        if self.users and rows.time is not None:
            keys = combine(users, (rows.time // WINDOW).astype(np.uint64))
            self.windows = self._grouping(np.where(users == MISSING, MISSING, keys))
        self.requests = self._grouping(requests)
        # A live model's scores for one user follow the user's mood, so only a window's compare.
        self.lists = self.requests or (self.windows if log.frozen else self.users)

    def _grouping(self, keys: Keys) -> Grouping | None:
        of_row, count = _numbered(keys)
        unit = np.zeros(count + 1, np.int32)
        unit[of_row] = self.unit
        return Grouping(of_row, unit[:count]) if count else None


@dataclass(frozen=True, kw_only=True)
class Measured:
    """A metric's value, and what is needed to give it an interval."""

    value: float
    influence: Array  # by unit
    units: int  # how many units it rests on
    skipped: int = 0  # groups that had nothing to order


@dataclass(frozen=True, kw_only=True)
class SortedRows(Columnar):
    """A task's labelled rows, from the lowest score to the highest."""

    row: Array  # its index in the log
    score: Array
    label: Array
    weight: Array


class TaskOrdering:
    """Measures any scores against the labels of one task, on all rows or on a slice."""

    def __init__(self, log: HeldOut, groups: LogGroups, task: str) -> None:
        self._log, self._groups, self._labels = log, groups, log.rows.labels[task]
        self._known = np.flatnonzero(log.labelled(task))
        self.binary = log.config.kinds[task] == "binary"
        self._least = min(0.0, self._labels[self._known].min())  # no gain may be negative
        self._sorted: dict[int, tuple[Array, SortedRows]] = {}
        # The model's predictions as it ranks by them; and as they stood when each window began.
        self.ranking = log.ranking.get(task, log.columns[task])
        self.at_window_start = log.at_window_start.get(task, self.ranking)

    def sorted_by(self, scores: Array, among: Array | None = None) -> SortedRows:
        """The labelled rows, or those of them in a mask. An array of scores is sorted only once."""
        if id(scores) not in self._sorted:
            row = self._known[metrics.rising(scores[self._known])]
            weight = self._log.rows.weight
            self._sorted[id(scores)] = (
                scores,
                SortedRows(
                    row=row,
                    score=scores[row].astype(np.float64),
                    label=self._labels[row],
                    weight=np.ones(len(row)) if weight is None else weight[row],
                ),
            )
        rows = self._sorted[id(scores)][1]
        return rows if among is None else rows.take(among[rows.row])

    def of_model(self, among: Array | None = None) -> dict[str, Measured]:
        """The model's ordering AUC and nDCG, as far as the task and the log have them."""
        if among is None:
            return self._of_model
        return dict(self._within_groups(self.ranking, self.at_window_start, among))

    def of_scores(self, scores: Array) -> dict[str, Measured]:
        """Those of the `METRICS` that the task and the log have, for a baseline."""
        measured = dict(self._within_groups(scores, scores, None)) | self.auc(scores)
        del self._sorted[id(scores)]
        return measured

    def auc(self, scores: Array) -> dict[str, Measured]:
        """The AUC over all rows, if the task is binary."""
        if not self.binary:
            return {}
        rows, size = self.sorted_by(scores), self._groups.units
        shares = metrics.auc_by_row(rows.label, rows.score, rows.weight)
        unit, positive = self._groups.unit[rows.row], rows.label == 1
        totals = rows.weight @ rows.label, rows.weight @ (1 - rows.label)
        if not min(totals) > 0:
            return {"auc": Measured(value=np.nan, influence=np.zeros(size), units=0)}
        weight = rows.weight / np.where(positive, *totals)
        value = float(weight @ shares) / 2
        units = min(np.count_nonzero(np.bincount(unit[each])) for each in (positive, ~positive))
        influence = np.bincount(unit, weight * (shares - value), size)
        return {"auc": Measured(value=value, influence=influence, units=int(units))}

    def auc_within(self, rows: SortedRows, grouping: Grouping) -> Measured:
        """The mean of each group's AUC, weighted by its rows."""
        groups = grouping.of_row[rows.row]
        areas, weight = metrics.auc_by_group(
            rows.label, rows.score, rows.weight, groups, len(grouping)
        )
        return self._mean(areas, weight, grouping)

    @cached_property
    def _of_model(self) -> dict[str, Measured]:
        return dict(self._within_groups(self.ranking, self.at_window_start, None))

    def _within_groups(
        self, scores: Array, at_window_start: Array, among: Array | None
    ) -> Iterator[tuple[str, Measured]]:
        windows, lists = self._groups.windows, self._groups.lists
        if windows and self.binary:
            yield "ordering_auc", self.auc_within(self.sorted_by(at_window_start, among), windows)
        if lists:
            rows = self.sorted_by(at_window_start if lists is windows else scores, among)
            best, present = self._best_dcg if among is None else self._ideal(among)
            ndcg = self._dcg(rows, lists) / best
            yield "ndcg", self._mean(ndcg, present, lists)

    @cached_property
    def _best_dcg(self) -> tuple[Array, Array]:
        return self._ideal(None)

    def _ideal(self, among: Array | None) -> tuple[Array, Array]:
        """For each list: the best DCG, NaN with one row or no gain; and whether it has a row."""
        rows, lists = self.sorted_by(self._labels, among), self._groups.lists
        assert lists is not None
        sizes = np.bincount(lists.of_row[rows.row] + 1, minlength=len(lists) + 1)[1:]
        best = self._dcg(rows, lists)
        return np.where((best > 0) & (sizes > 1), best, np.nan), sizes > 0

    def _dcg(self, rows: SortedRows, lists: Grouping) -> Array:
        gains = rows.label - self._least
        return metrics.dcg_by_group(gains, rows.score, lists.of_row[rows.row], len(lists))

    def _mean(self, values: Array, weight: Array, grouping: Grouping) -> Measured:
        """The weighted mean of the groups' values, leaving out those that are NaN."""
        known = np.flatnonzero(~np.isnan(values))
        unit, size = grouping.unit[known], self._groups.units
        totals = np.bincount(unit, weight[known], size)
        value, influence = ratio_of_sums(
            np.bincount(unit, weight[known] * values[known], size), totals
        )
        units, skipped = np.count_nonzero(totals), np.count_nonzero(weight) - len(known)
        return Measured(value=value, influence=influence, units=int(units), skipped=int(skipped))


def _numbered(keys: Keys) -> tuple[Array, int]:
    """Keys as integers from 0, with -1 for MISSING, and how many distinct ones there are."""
    if not keys.any():
        return np.full(len(keys), -1, np.int32), 0
    ranks = pl.Series(keys).rank("dense").to_numpy().astype(np.int32)
    ranks -= 1 + (keys.min() == MISSING)  # which is the lowest of all keys
    return ranks, int(ranks.max()) + 1
