"""How popular each item is, lately and of all time, and which items lead.

Time is counted in events. So the numbers mean the same on a busy site and a quiet one, need no
clock, and do not fade while a saved model lies unused.
"""

from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, grown
from hedgerank.core.compiled import compilable, subroutine
from hedgerank.core.saved import SavedArrays

HALF_LIVES = (100.0, 1_000.0, 10_000.0, 300_000.0, np.inf)  # in events
LEADERS = 128  # for each half-life
# An item's row has its weight for each half-life, how many users have had it, and when it arrived
# and had its latest event, each as 1 + the events before.
ALL_TIME, USERS, ARRIVED, LATEST = range(len(HALF_LIVES) - 1, len(HALF_LIVES) + 3)
# The places of `tally`: all events, those before the newest time, that time, and the arrivals.
EVENTS, EARLIER, NEWEST, ARRIVALS = range(4)

_HEAVIEST = 1e150


class Popularity(NamedTuple):
    """Later events weigh more, rather than earlier ones fading, so an event touches one item."""

    items: Array  # [items, 8]
    unit: Array  # for each half-life, what an event weighs now
    leaders: Array  # [half-lives, LEADERS]: the heaviest items, heaviest first, and then zeros
    leading: Array  # their weights
    arrivals: Array  # the items in the order in which they first appeared
    tally: Array

    @classmethod
    def restored(cls, saved: SavedArrays) -> Self:
        """The popularity that `state` gave, or with nothing that of no events."""
        if saved:
            return cls(**saved)
        return cls(
            items=np.zeros((1, LATEST + 1)),
            unit=np.ones(len(HALF_LIVES)),
            leaders=np.zeros((len(HALF_LIVES), LEADERS), np.int64),
            leading=np.zeros((len(HALF_LIVES), LEADERS)),
            arrivals=np.zeros(1, np.int64),
            tally=np.zeros(4, np.int64),
        )

    def state(self, items: int) -> SavedArrays:
        """The arrays for so many items."""
        used = self._replace(items=self.items[:items], arrivals=self.arrivals[:items])
        return SavedArrays(used._asdict())

    def end_moment(self) -> None:
        """Let the next event count as later than all so far, even if it has the same time."""
        self.tally[NEWEST] = 0

    def has_not_arrived(self, items: Array) -> Array:
        """Which of some items are not yet among the arrivals."""
        return self.items[:, ARRIVED][items] == 0

    def resized(self, items: int, evicted: Array) -> Self:
        """With room for so many items, and with the evicted ones forgotten."""
        if len(evicted):
            self.items[evicted] = 0
            for leaders, leading in zip(self.leaders, self.leading, strict=True):
                _keep(~np.isin(leaders, evicted), leaders, leading)
            arrived = self.arrivals[: self.tally[ARRIVALS]]
            self.tally[ARRIVALS] = _keep(~np.isin(arrived, evicted), arrived)
        return self._replace(items=grown(self.items, items), arrivals=grown(self.arrivals, items))


def _keep(kept: Array, *arrays: Array) -> int:
    """Move the kept entries to the front and zero the rest. Returns how many there are."""
    count = np.count_nonzero(kept)
    for array in arrays:
        array[:count], array[count:] = array[kept], 0
    return int(count)


@compilable
def note_arrival(popularity: Popularity, item: int) -> None:
    """List an item among the arrivals, unless it is there already."""
    if not popularity.items[item, ARRIVED]:
        popularity.items[item, ARRIVED] = 1 + popularity.tally[EVENTS]
        popularity.arrivals[popularity.tally[ARRIVALS]] = item
        popularity.tally[ARRIVALS] += 1


@subroutine
def count_event(popularity: Popularity, item: int, time: int, new_user: bool) -> None:
    """Count one event. Events of one time weigh the same, whatever their order."""
    items, tally = popularity.items, popularity.tally
    if time != tally[NEWEST] or not time:
        _decay(popularity, tally[EVENTS] - tally[EARLIER])
        tally[EARLIER], tally[NEWEST] = tally[EVENTS], time
    tally[EVENTS] += 1
    items[item, LATEST] = 1 + tally[EARLIER]
    items[item, USERS] += new_user
    for rate in range(len(HALF_LIVES)):
        items[item, rate] += popularity.unit[rate]
        if items[item, rate] >= popularity.leading[rate, -1]:
            _promote(popularity.leaders[rate], popularity.leading[rate], item, items[item, rate])


@compilable
def _decay(popularity: Popularity, events: int) -> None:
    unit = popularity.unit
    for rate in range(ALL_TIME):
        unit[rate] *= 2.0 ** min(events / HALF_LIVES[rate], 400.0)
        if unit[rate] > _HEAVIEST:
            for item in range(len(popularity.items)):
                if popularity.items[item, rate]:  # unwritten zeros take no memory
                    popularity.items[item, rate] /= unit[rate]
            for place in range(LEADERS):
                popularity.leading[rate, place] /= unit[rate]
            unit[rate] = 1


@compilable
def _promote(leaders: Array, leading: Array, item: int, weight: float) -> None:
    """Move an item up from its place among the leaders, or else from the last place."""
    place = 0
    while place < LEADERS - 1 and leaders[place] != item and leaders[place]:
        place += 1
    while place and leading[place - 1] <= weight:
        leaders[place], leading[place] = leaders[place - 1], leading[place - 1]
        place -= 1
    leaders[place], leading[place] = item, weight
