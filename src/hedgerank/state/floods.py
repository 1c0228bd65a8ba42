"""Keeping one user from moving an item's state more than a few times an hour."""

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import Keys, combine

MOST_AN_HOUR = 5

_PLACES = 1 << 19
_HOUR = 3_600_000
_COUNT = np.uint64(0xFF)


class FloodGuard:
    """Counts each user's outcomes for each item and hour, in a table of fixed size.

    A pair takes over the place of another, so that under heavy traffic a slow repeater may be
    forgotten. A flood refreshes its place too often for that.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(_PLACES, np.uint64)  # a hash, with a count in its lowest byte

    def excess(self, users: Keys, items: Keys, times: Array) -> Array:
        """Count some outcomes, in order, and give those that are beyond the limit."""
        hours = (times // _HOUR).view(np.uint64)
        excess = np.zeros(len(times), bool)
        _count(self._counts, combine(combine(users, items), hours) * (users != 0), excess)
        return excess


@compiled
def _count(counts: Keys, pairs: Keys, excess: Array) -> None:
    for row, pair in enumerate(pairs):
        if pair:  # rows with no user are not one very active user
            place, tag = (pair >> np.uint64(8)) % np.uint64(len(counts)), pair & ~_COUNT
            count = counts[place] & _COUNT if counts[place] & ~_COUNT == tag else np.uint64(0)
            excess[row] = count >= MOST_AN_HOUR
            counts[place] = tag | min(count + np.uint64(1), np.uint64(MOST_AN_HOUR))
