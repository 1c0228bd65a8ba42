"""What each user, item and named key had done by the start of a period."""

from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array, distinct, grown
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.links import Kind
from hedgerank.core.saved import SavedArrays

_PRIOR_ROWS = 12  # a key's rate is shrunk as if it also had this many average rows
_WILDEST = 5  # a label counts as at most this many times a size that recurs
_RECURRING = 20  # a size recurs if so many recent labels reach it
_FORGOTTEN = 5  # of those, the largest, with each chunk: rare outliers never add up


class Counters:
    """Views, and the weight and sum of each task's labels, for every slot.

    `note` gathers a period's rows out of sight; they count from `close` on.
    """

    def __init__(self, kinds: Sequence[Kind], saved: SavedArrays | None = None) -> None:
        self._tasks, self._real = len(kinds), [n for n, kind in enumerate(kinds) if kind == "real"]
        self._counts = saved["counts"] if saved else np.zeros((1, 1 + 2 * len(kinds)), np.float32)
        self._moments = saved["moments"] if saved else np.zeros((3, len(kinds)))  # Σw, Σwy, Σwy²
        self._unbounded = [n for n, kind in enumerate(kinds) if kind != "binary"]
        self._bounds = (saved or SavedArrays()).get(
            "bounds", np.tile([[-np.inf], [np.inf]], len(kinds))
        )
        self._largest = (saved or SavedArrays()).get("largest", np.zeros((len(kinds), _RECURRING)))
        self._pending = np.zeros_like(self._counts[:1])
        self._pending_moments = np.zeros_like(self._moments)
        self._touched: list[Array] = []
        self._scratch = np.zeros(1, np.int32)
        self._settle()

    @property
    def width(self) -> int:
        """The features of one key: its log views, and a rate for each task."""
        return 1 + self._tasks

    def state(self, size: int) -> SavedArrays:
        """What to pass as `saved` to get this history again."""
        taming = {"bounds": self._bounds, "largest": self._largest}
        return SavedArrays({"counts": self._counts[:size], "moments": self._moments} | taming)

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self._counts, self._pending = grown(self._counts, size), grown(self._pending, size)
        self._scratch = grown(self._scratch, size)
        self._counts[evicted] = 0

    def features(self, slots: Array, out: Array) -> Array:
        """Write [width, keys, rows] features of [keys, rows] slots, and return their views.

        A rate is the log of the key's smoothed mean over the mean of all rows, or for a real task
        their difference in standard deviations. All are 0 for a key with no past.
        """
        counts = np.ascontiguousarray(self._counts.take(slots, axis=0).transpose(2, 0, 1))
        views, weights, sums = counts[0], counts[1 : self.width], counts[self.width :]
        np.log1p(views, out=out[0])
        out[0] *= 0.3
        rates = (sums * self._per_unit + _PRIOR_ROWS) / (weights + _PRIOR_ROWS)
        np.log(np.maximum(rates, 1e-4), out=out[1:])
        for task in self._real:
            excess = (sums[task] - weights[task] * self._mean[task]) * self._per_unit[task]
            out[1 + task] = (excess / (weights[task] + _PRIOR_ROWS)).clip(-8, 8)
        out[1:] *= 2
        return views

    def note(self, slots: Array, labels: Array, weight: Array) -> None:
        """Add impressions: [keys, rows] slots and [tasks, rows] labels, NaN where missing."""
        labels = self._winsorised(labels)
        weights = np.where(np.isnan(labels), 0, weight.astype(np.float64))
        sums = np.nan_to_num(labels) * weights
        self._pending_moments += [
            each.sum(1) for each in (weights, sums, sums * np.nan_to_num(labels))
        ]
        for key in slots:
            unique, which = distinct(key, self._scratch)
            pending = self._pending.take(unique, axis=0)
            self._touched.append(unique[pending[:, 0] == 0])
            for column, values in enumerate([None, *weights, *sums]):
                pending[:, column] += np.bincount(which, values, len(unique))
            self._pending[unique] = pending

    def close(self) -> None:
        """Make the noted rows count."""
        for slots in self._touched:
            self._counts[slots] = self._counts.take(slots, 0) + self._pending.take(slots, 0)
            self._pending[slots] = 0
        self._counts[UNKNOWN] = 0
        self._moments += self._pending_moments
        self._touched, self._pending_moments[:] = [], 0
        self._settle()

    def _winsorised(self, labels: Array) -> Array:
        """One absurd label must not move its item to the top, or the mean of all rows."""
        for task in self._unbounded:
            known = labels[task][~np.isnan(labels[task])]
            centre = np.median(known) if task in self._real and len(known) else 0
            sizes = np.sort(np.append(self._largest[task], np.abs(known - centre)))[-_RECURRING:]
            if reach := _WILDEST * sizes[0]:
                self._bounds[:, task], sizes[-_FORGOTTEN:] = (centre - reach, centre + reach), 0
            self._largest[task] = sizes
        return labels.clip(*self._bounds.astype(labels.dtype)[:, :, None])

    def _settle(self) -> None:
        weight, total, squares = self._moments
        mean = total / np.maximum(weight, 1e-30)
        spread = np.sqrt(np.maximum(0, squares / np.maximum(weight, 1e-30) - mean**2))
        unit = mean.copy()
        unit[self._real] = spread[self._real]
        per_unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 1e-30)
        self._mean = mean.astype(np.float32)
        self._per_unit = per_unit.astype(np.float32)[:, None, None]
