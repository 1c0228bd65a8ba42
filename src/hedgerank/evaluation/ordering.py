"""How well scores order a log's rows: ordering AUC, nDCG and AUC, with their errors by user."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import MISSING, Keys, combine
from hedgerank.evaluation.held_out import WINDOW, HeldOut
from hedgerank.evaluation.intervals import ratio_of_sums

FEWEST_UNITS = 20  # with fewer, a figure says little, and an interval would be too narrow
METRICS = {"ordering_auc": "ordering AUC", "ndcg": "nDCG", "auc": "AUC"}  # the leading one first


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows in groups, each of which lies within one independent unit."""

    of_row: Array  # each row's group from 0, or -1 if it has none
    size: int


class LogGroups:
    """The groups within which a log's rows are compared. Each is None if the log has none."""

    def __init__(self, log: HeldOut) -> None:
        rows, user = log.rows, log.config.log.user
        users = rows.features[user] if user else np.full(len(log), MISSING)
        requests = rows.requests(user)
        numbered, count = _numbered(np.where(users == MISSING, requests, users))
        # A unit is a user, or else a request, or else a single row.
        alone = numbered < 0
        self.unit = np.where(alone, count + np.cumsum(alone, dtype=np.int32) - 1, numbered)
        self.units = count + int(alone.sum())
        self.users = None
        if (users != MISSING).any():
            self.users = Grouping(np.where(users == MISSING, -1, numbered), count)
        self.windows = None
        if self.users and rows.time is not None:
            keys = combine(users, (rows.time // WINDOW).astype(np.uint64))
            self.windows = _grouping(np.where(users == MISSING, MISSING, keys))
        self.requests = _grouping(requests)
        # A live model's scores for one user follow the user's mood, so only a window's compare.
        self.lists = self.requests or (self.windows if log.frozen else self.users)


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


@dataclass(frozen=True, kw_only=True)
class _GroupedRows:
    """The labelled rows of the groups that have several, by group and then by rising score."""

    rows: SortedRows
    bounds: Array  # where each group begins, and the last one ends
    unit: Array  # of each group
    alone: Array  # the indices of the rows that have a group to themselves

    def mask(self, among: Array | None) -> Array:
        return np.ones(len(self.rows), bool) if among is None else among.take(self.rows.row)


class Order:
    """A task's labelled rows in the order of some scores, which are sorted only once."""

    def __init__(self, log: HeldOut, task: str, units: Array, scores: Array) -> None:
        self._labels, self._weight, self._units = log.rows.labels[task], log.rows.weight, units
        self._scores, known = scores, log.labelled(task)
        if known.all():
            self._rising = metrics.rising(scores)
        else:
            self._rising = np.flatnonzero(known)[metrics.rising(scores[known])]
        self._grouped: dict[Grouping, _GroupedRows] = {}

    @cached_property
    def rows(self) -> SortedRows:
        """All of them together."""
        return self._at(self._rising)

    def within(self, grouping: Grouping) -> _GroupedRows:
        """Group by group."""
        if grouping not in self._grouped:
            row, bounds, alone = metrics.by_group(self._rising, grouping.of_row, grouping.size)
            self._grouped[grouping] = _GroupedRows(
                rows=self._at(row), bounds=bounds, unit=self._units[row[bounds[:-1]]], alone=alone
            )
        return self._grouped[grouping]

    def _at(self, row: Array) -> SortedRows:
        return SortedRows(
            row=row,
            score=self._scores.take(row).astype(np.float64, copy=False),
            label=self._labels.take(row),
            weight=np.ones(len(row)) if self._weight is None else self._weight.take(row),
        )


class TaskOrdering:
    """Measures any scores against the labels of one task, on all rows or on a slice.

    Attributes:
        predicted: The model's order by its predictions, which allow for the logged position.
        ranked: Its order as it ranks, with the position left out.
    """

    def __init__(self, log: HeldOut, groups: LogGroups, task: str) -> None:
        self._groups, self.binary = groups, log.config.kinds[task] == "binary"
        self._order = order = partial(Order, log, task, groups.unit)
        self._labels = log.rows.labels[task]
        self._least = min(0.0, self._labels.min(initial=0, where=log.labelled(task)))
        self.predicted = order(log.columns[task])
        self.ranked = order(log.ranking[task]) if log.ranking else self.predicted
        self._at_start = order(log.at_window_start[task]) if log.at_window_start else self.ranked

    def of_model(self, among: Array | None = None) -> dict[str, Measured]:
        """The model's ordering AUC and nDCG, as far as the task and the log have them."""
        if among is None:
            return self._of_model
        return dict(self._within_groups(self.ranked, self._at_start, among))

    def of_scores(self, scores: Array) -> dict[str, Measured]:
        """Those of the `METRICS` that the task and the log have, for a baseline."""
        order = self._order(scores)
        return dict(self._within_groups(order, order, None)) | self.auc(order)

    def auc(self, order: Order) -> dict[str, Measured]:
        """The AUC over all rows, if the task is binary."""
        if not self.binary:
            return {}
        rows, size = order.rows, self._groups.units
        totals = rows.weight.sum() - (positives := rows.weight @ rows.label), positives
        if not min(totals) > 0:
            return {"auc": Measured(value=np.nan, influence=np.zeros(size), units=0)}
        shares = metrics.auc_by_row(rows.label, rows.score, rows.weight)
        shares *= rows.weight
        cell = 2 * self._groups.unit.take(rows.row).astype(np.intp) + (rows.label == 1)
        # By unit and class, each as a share of that class's weight.
        right, weight = (
            np.bincount(cell, each, 2 * size).reshape(size, 2) / totals
            for each in (shares, rows.weight)
        )
        value, units = float(right.sum()) / 2, int(np.count_nonzero(weight, axis=0).min())
        influence = (right - value * weight).sum(axis=1)
        return {"auc": Measured(value=value, influence=influence, units=units)}

    def auc_within(self, order: Order, grouping: Grouping, among: Array | None) -> Measured:
        """The mean of each group's AUC, weighted by its rows."""
        grouped = order.within(grouping)
        rows, mask = grouped.rows, grouped.mask(among)
        areas = metrics.auc_by_group(rows.label, rows.score, rows.weight, mask, grouped.bounds)
        return self._mean(*areas, grouped, among)

    @cached_property
    def _of_model(self) -> dict[str, Measured]:
        return dict(self._within_groups(self.ranked, self._at_start, None))

    @cached_property
    def _ideal(self) -> Order:
        return self._order(self._labels)

    def _within_groups(
        self, order: Order, at_window_start: Order, among: Array | None
    ) -> Iterator[tuple[str, Measured]]:
        windows, lists = self._groups.windows, self._groups.lists
        if windows and self.binary:
            yield "ordering_auc", self.auc_within(at_window_start, windows, among)
        if lists:
            grouped = (at_window_start if lists is windows else order).within(lists)
            best, sizes = self._dcg(self._ideal.within(lists), among)
            ndcg = self._dcg(grouped, among)[0] / np.where((best > 0) & (sizes > 1), best, np.nan)
            yield "ndcg", self._mean(ndcg, sizes > 0, grouped, among)

    def _dcg(self, grouped: _GroupedRows, among: Array | None) -> tuple[Array, Array]:
        rows = grouped.rows
        gains = rows.label - self._least if self._least else rows.label  # none may be negative
        return metrics.dcg_by_group(gains, rows.score, grouped.mask(among), grouped.bounds)

    def _mean(
        self, values: Array, weight: Array, grouped: _GroupedRows, among: Array | None
    ) -> Measured:
        """The weighted mean of the groups' values, leaving out those that are NaN."""
        known = np.flatnonzero(~np.isnan(values))
        unit, size = grouped.unit[known], self._groups.units
        totals = np.bincount(unit, weight[known], size)
        value, influence = ratio_of_sums(
            np.bincount(unit, weight[known] * values[known], size), totals
        )
        alone = len(grouped.alone) if among is None else np.count_nonzero(among.take(grouped.alone))
        units, skipped = np.count_nonzero(totals), np.count_nonzero(weight) - len(known) + alone
        return Measured(value=value, influence=influence, units=int(units), skipped=int(skipped))


def _grouping(keys: Keys) -> Grouping | None:
    of_row, count = _numbered(keys)
    return Grouping(of_row, count) if count else None


def _numbered(keys: Keys) -> tuple[Array, int]:
    """Keys as integers from 0, with -1 for MISSING, and how many distinct ones there are."""
    if not keys.any():
        return np.full(len(keys), -1, np.int32), 0
    ranks = pl.Series(keys).rank("dense").to_numpy().astype(np.int32)
    ranks -= 1 + (keys.min() == MISSING)  # which is the lowest of all keys
    return ranks, int(ranks.max()) + 1
