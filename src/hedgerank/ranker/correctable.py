"""The inputs of the server's latest impressions, kept for the labels that may still come."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.batches import FieldSlots
from hedgerank.core.keys import UNKNOWN, Keys, uniform
from hedgerank.core.saved import SavedArrays

_MOST_BYTES = 64 << 20
_THINNED_TO = 0.75


@dataclass(frozen=True, kw_only=True)
class KeptInputs(FieldSlots):
    """What the ranker read of some impressions."""

    numbers: Array  # in half precision
    position: Array
    key: Keys  # by which a correction finds its row
    time: Array  # when it was learned, by the log's clock

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in vars(self).values())


class CorrectableRows:
    """Impressions in the order in which they were learned; past a cap on memory, a sample of them.

    Args:
        saved: What `state` gave, or nothing. It is not changed.
    """

    def __init__(self, saved: SavedArrays) -> None:
        self._share = float(saved["share"][0]) if saved else 1.0  # of new rows that are kept
        self._parts = [KeptInputs(**rows)] if (rows := saved.under("rows")) else []

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get these rows again."""
        rows = vars(KeptInputs.concat(self._parts)) if self._parts else {}
        return SavedArrays(SavedArrays.of({"rows": rows}), share=np.array([self._share]))

    def add(self, rows: KeptInputs, *, since: float) -> None:
        """Keep some more rows, and forget those from before a time."""
        parts = [*self._parts, rows.take(uniform(rows.key) < self._share)]
        parts = [part.take(slice(np.searchsorted(part.time, since), None)) for part in parts]
        while (size := sum(part.size for part in parts)) > _MOST_BYTES:
            self._share *= _THINNED_TO
            parts = [part.take(uniform(part.key) < self._share) for part in parts]
        if size < _MOST_BYTES / 2:
            self._share = min(1.0, self._share / _THINNED_TO)
        self._parts = [part for part in parts if part]

    def find(self, keys: Keys, neighbours: int) -> tuple[Array, KeptInputs | None]:
        """Which of these rows are kept; and each of those, followed by so many of its neighbours.

        A period is learned in a random order, so a row's neighbours are a sample of its period.
        """
        if not (self._parts and len(keys)):
            return np.zeros(len(keys), bool), None
        kept = KeptInputs.concat(self._parts)
        self._parts, order = [kept], np.argsort(kept.key, kind="stable")
        places = order[np.searchsorted(kept.key, keys, "right", sorter=order) - 1]  # the latest
        found = kept.key[places] == keys
        return found, kept.take(
            (places[found, None] - np.arange(1 + neighbours)).ravel() % len(kept)
        )

    def forget(self, evicted: Array) -> None:
        """These slots will stand for other ids from now on."""
        self._parts = [
            replace(part, slots=_without(part.slots, evicted), tags=_without(part.tags, evicted))
            for part in self._parts
        ]


def _without(slots: Array, evicted: Array) -> Array:
    return np.where(np.isin(slots, evicted), UNKNOWN, slots).astype(slots.dtype)
