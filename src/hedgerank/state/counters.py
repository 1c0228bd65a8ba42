"""How often each user, item and named key was shown, and its smoothed rate of each label."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, copied, grown
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import UNKNOWN, Keys
from hedgerank.core.links import Kind
from hedgerank.core.outliers import outlier_limit
from hedgerank.core.saved import SavedArrays
from hedgerank.state.outcomes import Outcomes, RowKeys, Schedule

_PRIOR_ROWS = 12  # a key's rate is shrunk as if it also had this many average rows
_ENOUGH_LABELS = 200  # to tell outliers by
_HALVED_AT = 2.0**20  # a key's sums are halved at this weight, so that float32 can still add


class _Scales(NamedTuple):
    is_real: Array  # for each task
    mean: Array  # of all labels
    per_unit: Array  # 1 / that mean, or for a real task 1 / the standard deviation
    bounds: Array  # [2, tasks]: a label beyond them counts as on them


class Counters:
    """For every slot: its views, and the weight and the sum of each task's labels.

    A key gives 0.3 log(1 + views) and a rate for each task: the log of its smoothed mean over the
    mean of all rows, or for a real task their difference in standard deviations. All are 0 for a
    key with no past. The mean of all rows moves only when a period closes, once one has.

    Args:
        kinds: Of the labelled tasks.
        keyed: Which columns of `RowKeys.keys` are counted.
        of_user: For each of those, whether the user is part of the key.
        saved: What `state` gave, or nothing.
    """

    def __init__(
        self,
        kinds: Sequence[Kind],
        keyed: Sequence[int],
        of_user: Sequence[bool],
        saved: SavedArrays,
    ) -> None:
        tasks = len(kinds)
        self._kinds, self.shape = list(kinds), (len(keyed), tasks)
        self._keyed, self._of_user = np.array(keyed, np.int64), np.array(of_user, bool)
        self.counts = saved["counts"] if saved else np.zeros((1, 1 + 2 * tasks), np.float32)
        self.moments = saved["moments"] if saved else np.zeros((3, tasks))  # Σw, Σwy, Σwy²
        self._bounds = saved["bounds"] if saved else np.tile([[-np.inf], [np.inf]], tasks)
        self._open_moments, self._next_bounds = np.zeros((3, tasks)), self._bounds.copy()
        self._settle()

    def state(self, size: int) -> SavedArrays:
        """What to pass as `saved` to get these counters again."""
        return SavedArrays(counts=self.counts[:size], moments=self.moments, bounds=self._bounds)

    def copy(self) -> Self:
        """Counters that go their own way from here."""
        other = copy.copy(self)
        other.counts = copied(self.counts, len(self.counts))
        return other

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self.counts = grown(self.counts, size)
        self.counts[evicted] = 0

    def replay(
        self,
        rows: RowKeys,
        schedule: Schedule,
        outcomes: Outcomes,
        excess: Array,
        numbers: Array,
        views: Array,
    ) -> None:
        """Read rows and learn outcomes, in the order of a schedule.

        Args:
            rows: To read.
            schedule: Which of them, and when.
            outcomes: To learn.
            excess: The outcomes that may move only the user's own keys.
            numbers: [n, 1 + tasks, keys], for what is read.
            views: [n, keys], for the plain counts.
        """
        learned = outcomes.labels, outcomes.learned, outcomes.weight, outcomes.counted, excess
        _replay(
            self.counts,
            self._scales,
            self._keyed,
            self._of_user,
            (rows.keys, rows.slots),
            schedule,
            (outcomes.keys, outcomes.slots),
            learned,
            numbers,
            views,
        )

    def features(self, slots: Array) -> tuple[Array, Array]:
        """The [n, 1 + tasks] features of some slots, and their views."""
        numbers = np.empty((len(slots), 1 + len(self._kinds), 1), np.float32)
        _features(self.counts, self._scales, slots, numbers)
        return numbers[:, :, 0], self.counts[np.where(slots < len(self.counts), slots, UNKNOWN), 0]

    @property
    def moments_so_far(self) -> Array:
        """`moments`, with those of the period that is open."""
        return self.moments + self._open_moments

    def note(self, outcomes: Outcomes) -> None:
        """Add a period's outcomes to the mean of all rows, and to what an outlier is judged by."""
        for task, kind in enumerate(self._kinds):
            labels, learned = outcomes.labels[:, task], outcomes.learned[:, task]
            known = ~np.isnan(labels)
            if kind != "binary":
                self._watch_outliers(task, labels[known])
            weight = outcomes.weight.astype(np.float64)
            for values, sign in ((labels, 1), (learned, -1)):
                rows = np.flatnonzero(known & ~np.isnan(values))
                y, w = values[rows].clip(*self._bounds[:, task]), sign * weight[rows]
                self._open_moments[:, task] += w.sum(), w @ y, w @ (y * y)
        if not self.moments[0].all():
            self._settle()

    def close(self) -> None:
        """End a period."""
        self.moments = self.moments_so_far
        self._open_moments, self._bounds = np.zeros_like(self.moments), self._next_bounds.copy()
        self._settle()

    def _watch_outliers(self, task: int, labels: Array) -> None:
        """One absurd label must not move its item to the top, or the mean of all rows."""
        first = np.isinf(self._bounds[1, task])
        if len(labels) >= (1 if first else _ENOUGH_LABELS):
            centre = float(np.median(labels))
            if math.isfinite(limit := outlier_limit(labels - centre)):
                self._next_bounds[:, task] = centre - limit, centre + limit
        if first:
            self._bounds[:, task] = self._next_bounds[:, task]

    def _settle(self) -> None:
        is_real = np.array([kind == "real" for kind in self._kinds], bool)
        # In a task's first period, a live model's rows need a mean to compare their keys with too.
        moments = np.where(self.moments[0] > 0, self.moments, self._open_moments)
        mean, spread = mean_and_spread(moments)
        unit = np.where(is_real, spread, mean)
        per_unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 1e-30)
        self._scales = _Scales(is_real, mean, per_unit, self._bounds)


def mean_and_spread(moments: Array) -> tuple[Array, Array]:
    """Each task's mean label and standard deviation, from [Σw, Σwy, Σwy²]."""
    mean, squares = moments[1:] / np.maximum(moments[0], 1e-30)
    return mean, np.sqrt(np.maximum(0, squares - mean**2))


@compiled
def _replay(
    counts: Array,
    scales: _Scales,
    keyed: Array,
    of_user: Array,
    rows: tuple[Keys, Array],
    schedule: Schedule,
    outcome_keys: tuple[Keys, Array],
    outcomes: tuple[Array, ...],
    numbers: Array,
    views: Array,
) -> None:
    labels, learned, weight, counted, excess = outcomes
    done = 0
    for turn in range(len(schedule.rows) + 1):
        for at in range(
            done, schedule.released[turn] if turn < len(schedule.rows) else len(weight)
        ):
            for key, column in enumerate(keyed):
                slot = _slot(counts, outcome_keys, at, column)
                if slot != UNKNOWN and (of_user[key] or not excess[at]):
                    counts[slot, 0] += counted[at]
                    _add(counts[slot], scales, labels[at], learned[at], weight[at])
            done = at + 1
        if turn < len(schedule.rows):
            row = schedule.rows[turn]
            for key, column in enumerate(keyed):
                slot = _slot(counts, rows, row, column)
                views[row, key] = counts[slot, 0]
                _read(counts[slot], scales, numbers[row], key)


@compiled
def _features(counts: Array, scales: _Scales, slots: Array, numbers: Array) -> None:
    for row, slot in enumerate(slots):
        _read(counts[slot if slot < len(counts) else UNKNOWN], scales, numbers[row], 0)


@compilable
def _slot(counts: Array, rows: tuple[Keys, Array], row: int, column: int) -> int:
    """Rows with no id are not one very active user, and an id may be newer than the counters."""
    keys, slots = rows
    return slots[row, column] if keys[row, column] and slots[row, column] < len(counts) else UNKNOWN


@compilable
def _read(counts: Array, scales: _Scales, numbers: Array, key: int) -> None:
    tasks = len(scales.mean)
    numbers[0, key] = 0.3 * math.log(np.float32(1) + counts[0])
    for task in range(tasks):
        weight, total = counts[1 + task], counts[1 + tasks + task]
        if scales.is_real[task]:
            excess = (total - weight * scales.mean[task]) * scales.per_unit[task]
            rate = max(-8.0, min(8.0, excess / (weight + _PRIOR_ROWS)))
        else:
            ratio = (total * scales.per_unit[task] + _PRIOR_ROWS) / (weight + _PRIOR_ROWS)
            rate = math.log(np.float32(max(ratio, 1e-4)))
        numbers[1 + task, key] = 2 * rate


@compilable
def _add(counts: Array, scales: _Scales, labels: Array, learned: Array, weight: float) -> None:
    tasks = len(labels)
    for task in range(tasks):
        if math.isnan(labels[task]):
            continue
        low, high = scales.bounds[0, task], scales.bounds[1, task]
        counts[1 + tasks + task] += weight * max(low, min(high, labels[task]))
        if math.isnan(learned[task]):
            counts[1 + task] += weight
        else:
            counts[1 + tasks + task] -= weight * max(low, min(high, learned[task]))
        if counts[1 + task] > _HALVED_AT:
            counts[1 + task] /= 2
            counts[1 + tasks + task] /= 2
