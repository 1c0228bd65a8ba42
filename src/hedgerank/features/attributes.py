"""The latest known attributes of users or items, so that an id is enough to score."""

from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array, Columns, grown, is_absent, widen
from hedgerank.core.keys import MISSING, UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.features.vocabulary import Vocabulary

_NEVER = np.iinfo(np.int64).min


class Attributes:
    """Some features by id. Every column of an unknown id is missing."""

    def __init__(self, id_column: str, blank: Columns, cap: int, saved: SavedArrays) -> None:
        """`blank` is one row with every attribute missing."""
        self.id_column, self._blank = id_column, blank
        self.ids = Vocabulary([id_column], cap, saved.under("ids"))
        self._columns = saved.under("column") or SavedArrays(blank).writable()
        self._time = saved["time"] if saved else np.full(1, _NEVER)

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get these attributes again."""
        columns = {name: column[: self.ids.size] for name, column in self._columns.items()}
        saved = SavedArrays.of({"column": columns, "ids": self.ids.state()})
        saved["time"] = self._time[: self.ids.size]
        return saved

    def filled(self) -> dict[str, int]:
        """How many ids have a value in each column."""
        counts = {}
        for name, column in self._columns.items():
            first = column[: self.ids.size] if column.ndim == 1 else column[: self.ids.size, 0]
            counts[name] = int(
                np.count_nonzero(np.isfinite(first) if first.dtype == "d" else first)
            )
        return counts

    def looked_up(self, rows: Columns) -> Columns:
        """The columns that the rows leave out, wholly or in part, filled in."""
        gaps = {n: is_absent(rows[n]) if n in rows else None for n in self._columns}
        gaps = {name: mask for name, mask in gaps.items() if mask is None or mask.any()}
        if not gaps:
            return {}
        slots, filled = self.ids.find(rows[self.id_column] + self.ids.salts[0]), {}
        for name, mask in gaps.items():
            filled[name] = known = self._columns[name].take(slots, axis=0)
            if mask is not None:
                given, known = (
                    widen(rows[name], known.shape[1:]),
                    widen(known, rows[name].shape[1:]),
                )
                filled[name] = np.where(mask.reshape(-1, *[1] * (given.ndim - 1)), known, given)
        return filled

    def remember(
        self, rows: Columns, names: Sequence[str], period: int, time: Array | None = None
    ) -> None:
        """Keep each id's latest values: by `time` if there is one, else the last given."""
        names = [name for name in names if name in rows]
        if not names:
            return
        ids, before = rows[self.id_column], self.ids.size
        slots = self.ids.admit(0, ids, period)
        self._clear(np.concatenate([self.ids.evicted(), np.arange(before, self.ids.size)]))
        latest = (slots != UNKNOWN) & (ids != MISSING)
        if time is not None:
            np.maximum.at(self._time, slots, time)
            latest &= time == self._time[slots]
        for name in names:
            chosen = np.flatnonzero(latest & ~is_absent(rows[name]))
            column = self._columns[name] = widen(self._columns[name], rows[name].shape[1:])
            column[slots[chosen]] = widen(rows[name][chosen], column.shape[1:])

    def _clear(self, slots: Array) -> None:
        self._time = grown(self._time, self.ids.size)
        self._time[slots] = _NEVER
        for name, blank in self._blank.items():
            self._columns[name] = grown(self._columns[name], self.ids.size)
            self._columns[name][slots] = blank
