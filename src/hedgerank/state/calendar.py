"""On which days each user was active, and when each item first appeared."""

import numpy as np

from hedgerank.config.sections import Activity
from hedgerank.core.arrays import Array, grown
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays

_FAR = 1 << 30  # a first day is stored as this minus the day, so that 0 means "never"


class Calendar:
    """Days are counted from 1970 in the log's time zone.

    A user's days are 64 bits, of which the lowest stands for the day on which they were last
    brought up to date. `note` gathers a period's days out of sight; they count from `close` on.
    """

    def __init__(self, activity: Activity, saved: SavedArrays | None = None) -> None:
        self._activity = activity
        self._bits = saved["bits"] if saved else np.zeros(1, np.uint64)
        self._day = (
            saved["day"] if saved else np.zeros(1, np.int32)
        )  # a user's last; an item's first
        self._span = saved["span"] if saved else np.array([_FAR, -_FAR])  # of the days recorded
        self._pending = np.zeros(1, np.uint64)
        self._touched: list[Array] = []
        self._opened = self._span

    def state(self, size: int) -> SavedArrays:
        """What to pass as `saved` to get this calendar again."""
        return SavedArrays({"bits": self._bits[:size], "day": self._day[:size], "span": self._span})

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self._bits, self._day = grown(self._bits, size), grown(self._day, size)
        self._pending = grown(self._pending, size)
        self._bits[evicted] = self._day[evicted] = 0

    def days_covered(self, today: int) -> int:
        """How many days of the window before today lie within the log."""
        first, last = self._span.tolist()
        return min(self._activity.window, max(1, max(last, today - 1) - first + 1))

    def active_days(self, users: Array, today: int) -> Array:
        """On how many days of the window before today each user was active."""
        days = np.empty(len(users), np.int64)
        last = max(int(self._span[1]), today - 1)
        _count_days(self._bits, self._day, users.copy(), last, self._activity.window, days)
        return days

    def age(self, items: Array, today: int) -> Array:
        """Days since each item's first impression; 0 for an item that has had none."""
        return np.maximum(0, self._day.take(items) + (today - _FAR))

    def open(self, first_day: int, last_day: int) -> None:
        """Begin a period whose rows lie on these days."""
        self._opened = np.array([min(self._span[0], first_day), max(self._span[1], last_day)])

    def note(self, users: Array | None, items: Array | None, days: Array) -> None:
        """Add impressions. Any dated beyond the days opened so far count as on the nearest."""
        days = days.clip(*self._opened)
        if items is not None:  # needs no hiding: a first day in this period still gives age 0
            np.maximum.at(self._day, items, (_FAR - days).astype(np.int32))
            self._day[UNKNOWN] = 0
        if users is not None and len(users):
            ago = self._opened[1] - days
            for day in range(ago.min(), min(ago.max() + 1, 64)):
                active = users[ago == day]
                pending = self._pending[active]
                self._touched.append(active[pending == 0])
                self._pending[active] = pending | np.uint64(1 << day)

    def close(self) -> None:
        """Make the noted days count."""
        self._span = self._opened
        for users in self._touched:
            since = (self._span[1] - self._day[users]).astype(np.uint64)
            self._bits[users] = self._bits[users] << since | self._pending[users]
            self._day[users], self._pending[users] = self._span[1], 0
        self._bits[UNKNOWN] = self._day[UNKNOWN] = 0
        self._touched = []


@compiled
def _count_days(bits: Array, day: Array, users: Array, last: int, window: int, days: Array) -> None:
    for row, user in enumerate(users):
        since, days[row] = last - day[user], 0
        left = bits[user] << np.uint64(64 - window + since) if since < window else np.uint64(0)
        while left:
            left &= left - np.uint64(1)
            days[row] += 1
