"""Late labels that wait for impressions to be learned with."""

from dataclasses import replace

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker.examples import Examples

_MOST_ROWS = 1 << 19


class CorrectionQueue:
    """Spreads corrections evenly among impressions.

    A correction pushes the prediction one way however far it has moved, and only impressions push
    back. A run of corrections alone would overshoot, and the impressions after it, which lack
    their own late labels, would then undo it. So those that come without impressions wait here,
    and are saved with the model.
    """

    def __init__(self) -> None:
        self._waiting: Examples | None = None

    def state(self) -> SavedArrays:
        """What `restore` needs."""
        return SavedArrays(vars(self._waiting) if self._waiting else {})

    def restore(self, saved: SavedArrays) -> None:
        """Take on a copy of a saved state."""
        self._waiting = Examples(**saved.writable()) if saved else None

    def forget(self, evicted: Array) -> None:
        """These slots will stand for other ids from now on."""
        if self._waiting:
            for slots in (self._waiting.slots, self._waiting.tags):
                slots[np.isin(slots, evicted)] = UNKNOWN

    def mix(
        self, impressions: Examples, corrections: Examples, share: float
    ) -> tuple[Examples, Array | slice]:
        """Put corrections among a chunk's impressions.

        Args:
            impressions: The chunk's impressions.
            corrections: The chunk's corrections. Those beyond one for each impression wait.
            share: The share of the waiting corrections that is due.

        Returns:
            The rows to learn, and the places of the impressions among them.
        """
        count = len(impressions)
        due = [corrections.take(slice(count))]
        if len(corrections) > count:
            self._add(corrections.take(slice(count, None)))
        if waiting := self._waiting:
            chosen = _systematic_sample(np.full(len(waiting), share)) > 0
            due.append(waiting.take(chosen))
            self._waiting = waiting.take(~chosen) or None
        if not any(due):
            return impressions, slice(None)
        parts = [impressions, *due]
        progress = np.concatenate([(np.arange(len(part)) + 0.5) / len(part) for part in parts])
        order = np.argsort(progress, kind="stable")
        return Examples.concat(parts).take(order), np.flatnonzero(order < count)

    def _add(self, rows: Examples) -> None:
        """Past the limit, keep a sample of half that size with the same total weight."""
        rows = Examples.concat([self._waiting, rows]) if self._waiting else rows
        if len(rows) > _MOST_ROWS:
            unit = rows.weight.sum(dtype=np.float64) / (_MOST_ROWS // 2)
            copies = _systematic_sample(rows.weight.astype(np.float64) / (unit or 1))
            rows = replace(rows, weight=(copies * unit).astype(np.float32)).take(copies > 0)
        self._waiting = rows


def _systematic_sample(expected: Array) -> Array:
    """How often each row is drawn, at even intervals, given how often it should be on average."""
    return np.diff(np.floor(np.cumsum(expected) + 0.5), prepend=0)
