"""What users did with items: each user's latest items, popularity, and co-occurrence."""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, grown
from hedgerank.core.columnar import Columnar
from hedgerank.core.compiled import compilable, compiled, subroutine
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.state import cooccurrence, recent_items
from hedgerank.state.cooccurrence import CLOSEST, MOST_NEIGHBOURS, count_pair
from hedgerank.state.floods import MOST_AN_HOUR
from hedgerank.state.lists import ITEM, LENGTH, START, ListArrays, Lists
from hedgerank.state.popularity import ALL_TIME, Popularity, count_event, note_arrival
from hedgerank.state.recent_items import EVENTS, MOST_ITEMS, SECOND, THIS_HOUR, note_event

MOST_A_DAY = 500  # of one user's events move the state of items
WINDOW, TIMELESS_WINDOW = 10, 64  # an event is paired with so many of its user's latest items

_DAY = 86_400_000
_FEWEST_NEIGHBOURS = 8  # that any item may keep
_ROOM_FOR_AN_EVENT = (TIMELESS_WINDOW + 2) * MOST_NEIGHBOURS  # in a pool, at the worst


@dataclass(frozen=True, kw_only=True)
class Events(Columnar):
    """Users and items are numbered from 1; 0 is none."""

    users: Array
    items: Array
    times: Array  # epoch milliseconds; 0 in a log with no time
    done: Array  # a bit for each task that the event counts for
    counted: Array  # whether it may move the items' popularity and co-occurrence

    def arrays(self) -> tuple[Array, ...]:
        """As compiled code takes them."""
        return self.users, self.items, self.times, self.done, self.counted


class TrafficArrays(NamedTuple):
    """The traffic as compiled code sees it."""

    recent: ListArrays  # by user
    days: Array  # [users, 2]: the day of each user's latest event, and their events on that day
    neighbours: ListArrays  # by item
    popularity: Popularity
    timed: bool
    most_recent: int  # items in a user's list
    neighbours_per_event: float  # an item may keep so many for each of its events


class Traffic:
    """The state behind retrieval.

    Args:
        timed: Whether events have times. If not, their order says nothing.
        most_recent: How many items to keep for each user, up to `MOST_ITEMS`.
        most_bytes: For the users' lists, and for the items' lists beyond a few entries each.
        saved: What `state` gave, or nothing.
    """

    def __init__(
        self, *, timed: bool, most_recent: int, most_bytes: int, saved: SavedArrays
    ) -> None:
        self._timed, self._most_bytes = timed, most_bytes
        self._most_recent = min(most_recent, MOST_ITEMS)
        self._recent = Lists(recent_items.FIELDS, saved.under("recent"))
        self._neighbours = Lists(cooccurrence.FIELDS, saved.under("neighbours"))
        self.popularity = Popularity.restored(saved.under("popularity"))
        self._days = saved["days"] if saved else np.zeros((1, 2), np.int32)
        self._neighbours_per_event = float(saved["neighbours_per_event"][0] if saved else 128)

    def state(self, users: int, items: int) -> SavedArrays:
        """What to pass as `saved`, for so many users and items."""
        saved = SavedArrays.of(
            {
                "recent": self._recent.state(users),
                "neighbours": self._neighbours.state(items),
                "popularity": self.popularity.state(items),
            }
        )
        saved["days"] = self._days[:users]
        saved["neighbours_per_event"] = np.array([self._neighbours_per_event])
        return saved

    def copy(self) -> Self:
        """Traffic that goes its own way from here."""
        other = copy.copy(self)
        other._recent, other._neighbours = self._recent.copy(), self._neighbours.copy()
        other.popularity = Popularity(*(array.copy() for array in self.popularity))
        other._days = self._days.copy()
        return other

    @property
    def arrays(self) -> TrafficArrays:
        """For compiled code. They hold until the next call of another method."""
        return TrafficArrays(
            self._recent.arrays,
            self._days,
            self._neighbours.arrays,
            self.popularity,
            self._timed,
            self._most_recent,
            self._neighbours_per_event,
        )

    def items_of(self, user: int) -> Array:
        """A user's latest items, the latest last."""
        heads, pool, _ = self._recent.arrays
        return pool[ITEM, heads[user, START] :][: heads[user, LENGTH]]

    def resize_users(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary of users."""
        self._recent.resize(size, evicted)
        self._days = grown(self._days, size)
        self._days[evicted] = 0

    def resize_items(self, size: int, evicted: Array) -> None:
        """Follow the catalogue."""
        self._neighbours.resize(size, evicted)
        self.popularity = self.popularity.resized(size, evicted)
        if len(evicted):
            self._recent.forget(evicted)
            self._neighbours.forget(evicted)

    def add(self, events: Events) -> None:
        """Learn events in the order given."""
        done = 0
        while (done := _add_events(self.arrays, events.arrays(), done, len(events))) < len(events):
            self.make_room()

    def make_room(self) -> None:
        """Call this when `add_events` stops short."""
        if self._recent.free < _ROOM_FOR_AN_EVENT:
            self._forget_idle_users()
            self._recent.pack()
        if self._neighbours.free < _ROOM_FOR_AN_EVENT:
            self._shorten_neighbours()
            self._neighbours.pack()

    def _forget_idle_users(self) -> None:
        """Keep the lists of the users who were active last, as many as fit."""
        (heads, pool, _), lengths = self._recent.arrays, self._recent.lengths
        if lengths.sum() > (most := self._most_bytes // (4 * recent_items.FIELDS)):
            users = np.flatnonzero(lengths)
            latest = pool[SECOND, heads[users, START] + lengths[users] - 1]
            users = users[np.argsort(latest, kind="stable")[::-1]]
            lengths[users[lengths[users].cumsum() > most]] = 0

    def _shorten_neighbours(self) -> None:
        """Allow fewer neighbours for each event, until the lists fit."""
        lengths, most = self._neighbours.lengths, self._most_bytes // (4 * cooccurrence.FIELDS)
        events = grown(self.popularity.items[:, ALL_TIME], len(lengths))[: len(lengths)]
        while np.maximum(0, lengths - _FEWEST_NEIGHBOURS).sum() > most:
            self._neighbours_per_event /= 2
            allowed = np.maximum(_FEWEST_NEIGHBOURS, events * self._neighbours_per_event)
            np.minimum(lengths, allowed.astype(np.int64), out=lengths)


@subroutine
def add_events(traffic: TrafficArrays, events: tuple[Array, ...], start: int, end: int) -> int:
    """Learn some of the events. Returns where it stopped: before `end` if it needs more room."""
    users, items, times, done, counted = events
    recent, popularity = traffic.recent, traffic.popularity
    for at in range(start, end):
        if _is_short(recent) or _is_short(traffic.neighbours):
            return at
        user, item, time = users[at], items[at], times[at]
        if item == UNKNOWN:
            continue
        note_arrival(popularity, item)
        if user == UNKNOWN:
            if counted[at]:
                count_event(popularity, item, time, True)
            continue
        since, is_duplicate = note_event(recent, user, item, time, done[at], traffic.most_recent)
        last = recent.heads[user, START] + recent.heads[user, LENGTH] - 1
        if is_duplicate or not counted[at] or recent.pool[THIS_HOUR, last] > MOST_AN_HOUR:
            continue
        today = events_that_day(traffic.days, user, time)
        if today < MOST_A_DAY:
            traffic.days[user, 0] = max(traffic.days[user, 0], time // _DAY)
            traffic.days[user, 1] = today + 1
            count_event(popularity, item, time, recent.pool[EVENTS, last] == 1)
            _count_pairs(traffic, last, min(since, WINDOW if traffic.timed else TIMELESS_WINDOW))
    return end


@compilable
def events_that_day(days: Array, user: int, time: int) -> int:
    """How many of a user's events have counted on the day of `time`, or on a later one."""
    return int(days[user, 1]) if days[user, 0] >= time // _DAY else 0


@compiled
def _add_events(traffic: TrafficArrays, events: tuple[Array, ...], start: int, end: int) -> int:
    return add_events(traffic, events, start, end)


@compilable
def _is_short(lists: ListArrays) -> bool:
    return bool(lists.pool.shape[1] - lists.used[0] < _ROOM_FOR_AN_EVENT)


@subroutine
def _count_pairs(traffic: TrafficArrays, last: int, earlier: int) -> None:
    """Pair the item at place `last` of the users' pool with so many before it."""
    items, neighbours, popular = traffic.recent.pool[ITEM], traffic.neighbours, traffic.popularity
    for turn in range(2 * earlier):
        distance, follows = 1 + turn % earlier, turn < earlier
        before, latest = items[last - distance], items[last]
        item, neighbour = (before, latest) if follows else (latest, before)
        allowed = popular.items[item, ALL_TIME] * traffic.neighbours_per_event
        most = int(max(_FEWEST_NEIGHBOURS, min(MOST_NEIGHBOURS, allowed)))
        closeness = CLOSEST // distance if follows and traffic.timed else 0
        count_pair(neighbours, item, neighbour, closeness, most)
