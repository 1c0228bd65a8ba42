"""What is expected of a row whatever its arm: online Bayesian regressions, one for each target.

Each row is predicted before it is learned, so no prediction has seen its own row's outcome. The
inputs are the terms of the basis, and a weight for every id, however rare.
"""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.core.batches import FieldSlots, tag_shares
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import UNKNOWN
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.uplift.posterior.basis import TermKind
from hedgerank.signals.uplift.posterior.predictor import added, constant
from hedgerank.signals.uplift.posterior.saved_array import SavedArray

_ID_PRECISION = 1 / 0.1
_VARIANCES = {TermKind.INTERCEPT: 0.5, TermKind.NUMBER: 0.1}
_OTHER_VARIANCE = 0.005
_STEEPEST = 12.0  # on the link scale: keeps every prediction finite


class Baseline(nn.Module):
    """A mean and a precision for each weight, updated by assumed density filtering.

    Args:
        logistic: For each target, whether it is 0 or 1. Any other has a noise variance near 1.
        fields: The categories and tags whose ids get a weight each.
    """

    weights = SavedArray()  # [targets, mean and the precision gained, terms]
    offsets = SavedArray()  # [targets]: the link of a target's mean; NaN until it has had a value

    def __init__(self, logistic: Sequence[bool], fields: Sequence[int]) -> None:
        super().__init__()
        self._logistic, targets = np.array(logistic), len(logistic)
        self.table = SparseTable(2 * targets, fields)  # the means, and then the precisions gained
        self.weights = np.zeros((targets, 2, 1))
        self.offsets = np.full(targets, np.nan)

    def learn(
        self, terms: Array, kinds: Array, ids: FieldSlots, targets: Array, row_weights: Array
    ) -> Array:
        """Learn rows in order, and return the link that each had just before, as [n, targets].

        Args:
            terms: [n, terms].
            kinds: The kind of each term.
            ids: The rows' slots.
            targets: [n, targets], NaN where there is nothing to learn.
            row_weights: [n]: how many rows each one stands for.
        """
        row_weights = row_weights.astype(np.float64)
        self._start(targets, row_weights)
        slots, tags = ids.of_fields(self.table.fields)
        shares = tag_shares(tags)
        inputs = np.ones(slots.shape)
        if tags.size:
            slots = np.hstack([slots, tags.reshape(len(tags), -1)])
            inputs = np.hstack([inputs, shares.repeat(tags.shape[2], 2).reshape(len(tags), -1)])
        priors = np.array([_VARIANCES.get(kind, _OTHER_VARIANCE) for kind in TermKind])[kinds]
        links = np.full(targets.shape, np.nan)
        for target, logistic in enumerate(self._logistic):
            _filter(
                terms,
                np.ascontiguousarray(slots, np.int64),
                inputs * (slots != UNKNOWN),
                np.ascontiguousarray(targets[:, target]),
                row_weights,
                logistic,
                self.offsets[target],
                1 / priors,
                self.weights[target],
                self.table.rows,
                target,
                links,
            )
        return links

    def forward(self, shifts: Tensor, ids: Tensor | None) -> Tensor:
        """The links [n, targets], from what the terms add and what was read from the table."""
        targets = len(self._logistic)
        if ids is not None:
            fields = len(self.table.fields or ())
            shifts = shifts + added(ids.flatten(1), fields, 2 * targets)[:, :targets]
        return shifts.clamp(-_STEEPEST, _STEEPEST) + constant(np.nan_to_num(self.offsets), shifts)

    def term_weights(self, target: int, slots: Array) -> Array:
        """Each term's weight, with that of the id that it stands for, if its slot is not 0."""
        return self.weights[target, 0] + self.table.rows[slots, target]

    def decay(self, share: float) -> None:
        """Keep only a share of the precision gained, so that the weights can follow a drift."""
        self.weights[:, 1] *= share
        self.table.rows[:, len(self._logistic) :] *= share

    def rearrange(self, sources: Array) -> None:
        """Follow a change of terms. `sources` has each term's former place, or -1 if it is new."""
        self.weights = self.weights[:, :, sources] * (sources >= 0)

    def _start(self, targets: Array, row_weights: Array) -> None:
        for target in np.flatnonzero(np.isnan(self.offsets)):
            known = ~np.isnan(targets[:, target])
            total, rows = row_weights[known] @ targets[known, target], row_weights[known].sum()
            if self._logistic[target]:
                self.offsets[target] = math.log((total + 0.5) / (rows - total + 0.5))
            elif rows:
                self.offsets[target] = total / rows


@compiled
def _filter(
    terms: Array,
    slots: Array,
    inputs: Array,
    values: Array,
    row_weights: Array,
    logistic: bool,
    offset: float,
    prior_precisions: Array,
    weights: Array,
    table: Array,
    target: int,
    links: Array,
) -> None:
    """Predict and then learn each row that has a value and a weight, for one target."""
    means, gained, precision_at = weights[0], weights[1], table.shape[1] // 2 + target
    steps, id_steps = np.empty(terms.shape[1]), np.empty(slots.shape[1])
    for row, value in enumerate(values):
        if math.isnan(value) or not row_weights[row]:
            continue
        own = terms[row]
        for term in range(len(own)):
            steps[term] = own[term] / (prior_precisions[term] + gained[term])
        shift, variance = _dot(own, means), _dot(own, steps)
        for at, slot in enumerate(slots[row]):
            id_steps[at] = inputs[row, at] / (_ID_PRECISION + table[slot, precision_at])
            shift += inputs[row, at] * table[slot, target]
            variance += inputs[row, at] * id_steps[at]
        links[row, target] = link = offset + min(_STEEPEST, max(-_STEEPEST, shift))
        mean = 1 / (1 + math.exp(-link)) if logistic else link
        curvature = mean * (1 - mean) if logistic else 1.0
        damping = row_weights[row] / (1 + row_weights[row] * curvature * variance)
        error, information = (value - mean) * damping, curvature * damping
        for term in range(len(own)):
            means[term] += error * steps[term]
            gained[term] += information * own[term] * own[term]
        for at, slot in enumerate(slots[row]):
            table[slot, target] += error * id_steps[at]
            table[slot, precision_at] += information * inputs[row, at] ** 2


@compilable
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total
