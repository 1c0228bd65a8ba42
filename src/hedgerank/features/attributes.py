"""The latest known attributes of users or items, so that an id is enough to score."""

from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array, Rows, grown, is_absent, nested, under, widen
from hedgerank.core.keys import MISSING, UNKNOWN
from hedgerank.features.vocabulary import Vocabulary

_NEVER = np.iinfo(np.int64).min


class Attributes:
    """Some columns of `Rows` by id. Every column of an unknown id is missing."""

    def __init__(self, id_column: str, blank: Rows, cap: int, saved: Rows | None = None) -> None:
        """`blank` is one row with every attribute missing."""
        self.id_column, self._blank = id_column, blank
        self.ids = Vocabulary([id_column], cap, saved and under("ids", saved))
        self._columns = under("column", saved) if saved else {n: c.copy() for n, c in blank.items()}
        self._time = saved["time"] if saved else np.full(1, _NEVER)

    def state(self) -> Rows:
        """What to pass as `saved` to get these attributes again."""
        columns = {name: column[: self.ids.size] for name, column in self._columns.items()}
        ids = nested("ids", self.ids.state())
        return nested("column", columns) | ids | {"time": self._time[: self.ids.size]}

    def filled(self) -> dict[str, int]:
        """How many ids have a value in each column."""
        counts = {}
        for name, column in self._columns.items():
            first = column[: self.ids.size] if column.ndim == 1 else column[: self.ids.size, 0]
            counts[name] = int(
                np.count_nonzero(np.isfinite(first) if first.dtype == "d" else first)
            )
        return counts

    def looked_up(self, rows: Rows) -> Rows:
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

    def remember(self, rows: Rows, names: Sequence[str], period: int) -> None:
        """Keep each id's latest values: by "@time" if the rows have it, else the last given."""
        names = [name for name in names if name in rows]
        if not names:
            return
        ids, before = rows[self.id_column], self.ids.size
        slots = self.ids.admit(0, ids, period)
        self._clear(np.concatenate([self.ids.evicted(), np.arange(before, self.ids.size)]))
        latest = (slots != UNKNOWN) & (ids != MISSING)
        if "@time" in rows:
            np.maximum.at(self._time, slots, rows["@time"])
            latest &= rows["@time"] == self._time[slots]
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
