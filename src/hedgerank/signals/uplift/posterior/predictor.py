"""The posterior as of the last refresh, in the form in which rows are scored.

A row has one value of each category and cross, out of hundreds that have terms. So their weights
are looked up, and only the other terms are worked out. The means are exact. The variance is a
quadratic form in the other terms, plus an amount for each looked-up value, and those amounts are
fitted to the exact variances of recent rows.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.uplift.posterior.basis import INTERCEPT, Basis, Factors
from hedgerank.signals.uplift.posterior.saved_array import SavedArray

_RIDGE = 1.0  # in rows
_LEAST_SHARE = 0.25  # of the quadratic form, which the fitted amounts must leave


@dataclass(frozen=True, kw_only=True)
class Coefficients:
    """What is known of each term."""

    terms: Array  # [terms, 4]
    families: Array  # [terms], counted from 0
    weights: Array  # [terms, outputs]: of everything that is linear in the terms
    covariances: Array  # [rewards, terms, terms]
    priors: Array  # [rewards, families]: the variance of the effect of a value that has no term


class Predictor(nn.Module):
    """Gives the linear outputs of rows, and the variance of each reward's relative effect."""

    terms = SavedArray()  # [worked out, 4], as in a `Basis`
    weights = SavedArray()  # [worked out, outputs]
    covariances = SavedArray()  # [rewards, worked out, worked out]
    placed = SavedArray()  # the slots that have a place in `places`
    strides = SavedArray()  # [categories, looked-up families]: from places to rows of `entries`
    starts = SavedArray()  # [looked-up families]: where each one's entries begin
    entries = SavedArray()  # [entries, outputs and then rewards]

    def __init__(self, factors: Factors, outputs: int, rewards: int) -> None:
        super().__init__()
        self._factors = factors
        self.places = SparseTable(1, factors.categories)  # of each value in its field, from 1
        self.terms, self.weights = np.array([INTERCEPT], np.int64), np.zeros((1, outputs))
        self.covariances, self.entries = np.ones((rewards, 1, 1)), np.zeros((0, outputs + rewards))
        self.placed, self.starts, self.strides = np.zeros((3, 0), np.int64)

    def set(self, known: Coefficients, recent: Array) -> None:
        """Take on new coefficients. `recent` has the terms of recent rows, as [n, terms]."""
        looked_up = self._factors.only_categories(known.terms)
        one_hot, others = recent[:, looked_up], recent[:, ~looked_up]
        # The quadratic form is exact for a row with the average of the categories.
        average = np.eye(len(looked_up))[:, ~looked_up]
        average[looked_up, 0] = one_hot.sum(axis=0) / max(1, len(recent))
        self.terms, self.weights = known.terms[~looked_up], known.weights[~looked_up]
        self.covariances = average.T @ known.covariances @ average
        missed = _quadratic(recent, known.covariances) - _quadratic(others, self.covariances)
        level = missed.sum(axis=0) / max(1, len(recent))
        self.covariances[:, 0, 0] += level.clip(min=0)
        counts = one_hot.T @ one_hot + _RIDGE * np.eye(one_hot.shape[1])
        amounts = np.linalg.solve(counts, one_hot.T @ (missed - level.clip(min=0)))
        rows = np.hstack([known.weights[looked_up], amounts])
        self._tabulate(known.terms[looked_up], known.families[looked_up], rows, known.priors)

    def forward(
        self, slots: Tensor, numbers: Tensor, tags: Tensor | None, places: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """The outputs [n, outputs], and each reward's variance [n]."""
        terms, size = Basis(self._factors, self.terms)(slots, numbers, tags), len(self.terms)
        outputs = terms @ constant(self.weights, terms)
        variances = [
            added((terms @ constant(covariance, terms)) * terms, size, 1)[:, 0]
            for covariance in self.covariances
        ]
        if places is None or not len(self.starts):
            return outputs, variances
        index = places.flatten(1) @ constant(self.strides, terms) + constant(self.starts, terms)
        entries = constant(self.entries, terms)[index.long()]
        sums = added(entries.flatten(1), len(self.starts), self.entries.shape[1])
        linear, amounts = sums.split([self.weights.shape[1], len(variances)], dim=1)
        pairs = zip(variances, amounts.unbind(1), strict=True)
        return outputs + linear, [(v + amount).maximum(_LEAST_SHARE * v) for v, amount in pairs]

    def _tabulate(self, terms: Array, families: Array, rows: Array, priors: Array) -> None:
        """Give each family an entry for every combination of its fields' places."""
        factors, categories = self._factors, self._factors.categories
        pairs = terms[:, 2:]
        indicators = np.unique(pairs[pairs >= factors.fixed])
        fields = np.searchsorted(categories, factors.field_of(indicators))
        sizes = 1 + np.bincount(fields, minlength=len(categories))
        places = np.zeros(len(indicators), np.int64)
        for field, size in enumerate(sizes):
            places[fields == field] = np.arange(1, size)
        self.places.rows[self.placed] = 0
        self.placed = factors.slot_of(indicators)
        self.places.rows[self.placed, 0] = places

        distinct = np.unique(families)
        strides, tables = np.zeros((len(categories), len(distinct)), np.int64), []
        for column, family in enumerate(distinct):
            own = pairs[families == family]
            own = indicators.searchsorted(own[:, own[0] >= factors.fixed])
            shape = sizes[fields[own[0]]]
            strides[fields[own[0]], column] = shape.prod() // shape.cumprod()
            table = np.zeros((shape.prod(), rows.shape[1]), np.float32)
            table[:, -len(priors) :] = priors[:, family]
            table[np.ravel_multi_index(tuple(places[own].T), shape)] = rows[families == family]
            tables.append(table)
        self.strides = strides
        self.starts = np.cumsum([0, *map(len, tables)])[:-1]
        self.entries = np.concatenate([np.zeros((0, rows.shape[1]), np.float32), *tables])


def constant(array: Array, like: Tensor) -> Tensor:
    """An array as a constant of the scoring graph, on the device of a tensor."""
    return torch.as_tensor(array.astype(np.float32), device=like.device)


def added(flat: Tensor, parts: int, width: int) -> Tensor:
    """[n, parts × width] summed to [n, width].

    A matrix product rounds alike wherever a row is in its batch, and a plain sum does not.
    """
    return flat @ constant(np.tile(np.eye(width), (parts, 1)), flat)


def _quadratic(rows: Array, matrices: Array) -> Array:
    """Each row's quadratic form with each matrix, as [n, matrices]."""
    return np.column_stack([np.vecdot(rows @ each.astype(np.float32), rows) for each in matrices])
