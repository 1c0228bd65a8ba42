"""The latest known attributes of users or items, so that an id is enough to score."""

from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array, Columns, grown, is_absent, widen
from hedgerank.core.keys import MISSING, UNKNOWN, Keys
from hedgerank.core.saved import SavedArrays
from hedgerank.features.vocabulary import Vocabulary

_NEVER = np.iinfo(np.int64).min


class Attributes:
    """Some features by id. Every column of an unknown id is missing.

    Args:
        id_column: The feature that holds the ids.
        blank: One row with every attribute missing.
        cap: The most ids to keep.
        saved: What `state` gave, or nothing to start with no ids.
    """

    def __init__(self, id_column: str, blank: Columns, cap: int, saved: SavedArrays) -> None:
        self.id_column, self._blank = id_column, blank
        self.ids = Vocabulary([id_column], cap, saved.under("ids"))
        self._salt = self.ids.salts[0]
        self._columns = saved.under("column") or SavedArrays(blank).writable()
        self._time = saved["time"] if saved else np.full(1, _NEVER)
        # Which values were filled in by a request, so that a later request may replace them.
        unflagged = {name: np.zeros(1, bool) for name in blank}
        self._requested = saved.under("requested") if saved else unflagged

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get these attributes again."""
        size = self.ids.size
        requested = {name: grown(flags, size)[:size] for name, flags in self._requested.items()}
        saved = SavedArrays.of(
            {"column": self.columns(), "requested": requested, "ids": self.ids.state()}
        )
        saved["time"] = self._time[:size]
        return saved

    def columns(self) -> Columns:
        """Every id's values, in no particular order, after one row of missing ones."""
        return {name: column[: self.ids.size] for name, column in self._columns.items()}

    def knows(self, ids: Keys) -> Array:
        """Which of these ids it has values for."""
        return self.ids.find(ids + self._salt) != UNKNOWN

    def looked_up(self, rows: Columns) -> Columns:
        """The columns that the rows leave out, wholly or in part, filled in."""
        filled, slots = {}, None
        for name, column in self._columns.items():
            given = rows.get(name)
            if given is not None and not np.count_nonzero(absent := is_absent(given)):
                continue
            if slots is None:
                slots = self.ids.find(rows[self.id_column] + self._salt)
            known = column.take(slots, 0)
            filled[name] = known if given is None else _merged(absent, known, given)
        return filled

    def remember(
        self,
        rows: Columns,
        names: Sequence[str],
        period: int,
        time: Array | None = None,
        served: Array | None = None,
    ) -> None:
        """Keep each id's latest values.

        Args:
            rows: The ids, and any of their attributes.
            names: The attributes to keep.
            period: The number of the period, by which idle ids are evicted.
            time: The time of each row. Without it, the last row of an id is its latest.
            served: Which rows come from requests. Their values are a client's, so they never
                replace one from a table or a log, though they may fill a missing one.
        """
        names = [name for name in names if name in rows]
        if not names:
            return
        ids, before = rows[self.id_column], self.ids.size
        slots = self.ids.admit(0, ids, period)
        self._clear(np.concatenate([self.ids.evicted(), np.arange(before, self.ids.size)]))
        usable = (slots != UNKNOWN) & (ids != MISSING)
        served = np.zeros(len(ids), bool) if served is None else np.broadcast_to(served, len(ids))
        logged, requested = np.flatnonzero(usable & ~served), np.flatnonzero(usable & served)
        if time is not None:
            np.maximum.at(self._time, slots[logged], time[logged])
            logged = logged[time[logged] == self._time[slots[logged]]]
            requested = requested[np.argsort(time[requested], kind="stable")]
        for name in names:
            self._write(name, slots[logged], rows[name][logged], requested=False)
            if len(requested):
                places = slots[requested]
                free = self._requested[name][places] | is_missing(self._columns[name][places])
                self._write(name, places[free], rows[name][requested[free]], requested=True)

    def _write(self, name: str, slots: Array, values: Array, *, requested: bool) -> None:
        given = ~is_absent(values)
        column = self._columns[name] = widen(self._columns[name], values.shape[1:])
        column[slots[given]] = widen(values[given], column.shape[1:])
        self._requested[name][slots[given]] = requested

    def _clear(self, slots: Array) -> None:
        size = self.ids.size
        self._time = grown(self._time, size)
        self._time[slots] = _NEVER
        for name, blank in self._blank.items():
            self._columns[name] = grown(self._columns[name], size)
            self._columns[name][slots] = blank
            self._requested[name] = grown(self._requested[name], size)
            self._requested[name][slots] = False


def is_missing(column: Array) -> Array:
    """Which rows of a column hold no value: NaN, the missing key, no tags, or a vector of zeros."""
    if column.ndim > 1:
        return ~column.any(axis=1)
    return np.isnan(column) if column.dtype.kind == "f" else column == MISSING


def _merged(absent: Array, known: Array, given: Array) -> Array:
    if given.ndim == 1:
        return np.where(absent, known, given)
    return np.where(absent[:, None], widen(known, given.shape[1:]), widen(given, known.shape[1:]))
