"""How strongly each item is tied to one user's latest items: what retrieval and ranking share."""

import math
import threading
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, subroutine
from hedgerank.core.keys import UNKNOWN
from hedgerank.state import recent_items
from hedgerank.state.cooccurrence import CLOSEST, FOLLOWED, MOST_NEIGHBOURS, TOGETHER
from hedgerank.state.lists import ITEM, LENGTH, ROOM, START, ListArrays
from hedgerank.state.popularity import USERS
from hedgerank.state.recent_items import MOST_ITEMS, note_event
from hedgerank.state.traffic import TIMELESS_WINDOW, WINDOW, TrafficArrays

# The sums that an item i gets over the user's k-th latest items j. They use how often the two
# occurred together, C, how closely i followed j, F, and the number of j's users, n.
NEAR = 0  # Σ 0.7ᵏ C / √(n + 1)
WIDE = 1  # Σ 0.95ᵏ C / √(n + 1)
SQUARES = 2  # Σ 0.95ᵏ C² / (n + 1), in which one strong tie outweighs many weak ones
SHARES = 3  # Σ 0.95ᵏ C / (n + 5)
SUPPORT = 4  # Σ 0.95ᵏ, over the j with C above 0
WITH_LAST = 5  # C, for the latest item alone
AFTER_LAST = 6  # F, for the latest item alone
AFTER_NEAR = 7  # Σ 0.7ᵏ F / (n + 5)
SUMS = 8

MOST_RECENT = 64  # items that a request may name as the user's latest
MOST_EXCLUDED = 10_000
MOST_CANDIDATES = 8192

_NEAR_DECAY, _WIDE_DECAY = 0.7, 0.95
# Beyond a user's last WINDOW items, so many more are read, and so many neighbours of each.
_OLDER_ITEMS, _OLDER_NEIGHBOURS = 22, 64
_LIMIT = 1 << 16  # above all the items that one request can touch
_TABLE = 2 * _LIMIT


class Affinity(NamedTuple):
    """The items that one request has touched. Entry 0 stands for any other, and stays zero."""

    history: ListArrays  # one list: the user's items, the latest last
    table: Array  # a hash table from an item to its entry
    size: Array  # [1]: the entries in use
    items: Array  # of each entry
    places: Array  # of each entry in the table
    sums: Array  # [entries, SUMS]
    own: Array  # 1 + the item's index in the history, or 0
    taken: Array  # whether it is a candidate already, or may not become one


class _PerThread(threading.local):
    def __init__(self) -> None:
        heads = np.zeros((1, 3), np.int64)
        heads[0, ROOM] = MOST_ITEMS
        pool = np.zeros((recent_items.FIELDS, MOST_ITEMS), np.int32)
        self.affinity = Affinity(
            history=ListArrays(heads, pool, np.zeros(1, np.int64)),
            table=np.zeros(_TABLE, np.uint16),
            size=np.ones(1, np.int64),
            items=np.zeros(_LIMIT, np.int32),
            places=np.zeros(_LIMIT, np.uint32),
            sums=np.zeros((_LIMIT, SUMS), np.float32),
            own=np.zeros(_LIMIT, np.int32),
            taken=np.zeros(_LIMIT, bool),
        )


_PER_THREAD = _PerThread()


def workspace() -> Affinity:
    """This thread's room for `gather`."""
    return _PER_THREAD.affinity


@subroutine
def gather(
    traffic: TrafficArrays, affinity: Affinity, user: int, recent: Array, done: int, time: int
) -> None:
    """Fill `affinity` for a user who, besides what is known, has just had the `recent` items.

    Each of those counts as an event at `time`, for the tasks whose bits are in `done`.
    """
    for entry in range(1, affinity.size[0]):
        affinity.table[affinity.places[entry]] = 0
    affinity.size[0] = 1
    history, (heads, pool, _) = affinity.history, traffic.recent
    history.heads[0, LENGTH] = heads[user, LENGTH]
    for field in range(len(pool)):
        for index in range(heads[user, LENGTH]):
            history.pool[field, index] = pool[field, heads[user, START] + index]
    for item in recent:
        if item != UNKNOWN:
            note_event(history, 0, item, time, done, traffic.most_recent)
    length = history.heads[0, LENGTH]
    for index in range(length):
        affinity.own[enter(affinity, history.pool[ITEM, index])] = 1 + index
    for age in range(min(length, WINDOW + _OLDER_ITEMS if traffic.timed else TIMELESS_WINDOW)):
        _add_neighbours(traffic, affinity, history.pool[ITEM, length - 1 - age], age)


@compilable
def entry_of(affinity: Affinity, item: int | np.int32) -> int:
    """An item's entry, or 0."""
    return int(affinity.table[_place_of(affinity.table, affinity.items, item)])


@compilable
def enter(affinity: Affinity, item: int | np.int32) -> int:
    """An item's entry, which is made if it has none."""
    place = _place_of(affinity.table, affinity.items, item)
    if not affinity.table[place]:
        entry = affinity.table[place] = affinity.size[0]
        affinity.size[0] += 1
        affinity.items[entry], affinity.places[entry] = item, place
        affinity.own[entry], affinity.taken[entry] = 0, False
        for column in range(SUMS):
            affinity.sums[entry, column] = 0
    return int(affinity.table[place])


@compilable
def _place_of(table: Array, items: Array, item: int | np.int32) -> np.uint32:
    """Places are unsigned, so that indexing by them needs no check for wrapping."""
    place = np.uint32(item * 40_503 & _TABLE - 1)
    while table[place] and items[table[place]] != item:
        place = np.uint32(place + 1 & _TABLE - 1)
    return place


@compilable
def _add_neighbours(traffic: TrafficArrays, affinity: Affinity, item: int, age: int) -> None:
    """Add what one of the user's items says. With no times, all of them say as much."""
    (heads, pool, _), timed, sums = traffic.neighbours, traffic.timed, affinity.sums
    near, wide = (_NEAR_DECAY**age, _WIDE_DECAY**age) if timed else (1.0, 1.0)
    users, is_last = traffic.popularity.items[item, USERS], timed and age == 0
    per_root, per_user = 1 / math.sqrt(users + 1), 1 / (users + 5)
    most = _OLDER_NEIGHBOURS if timed and age >= WINDOW else MOST_NEIGHBOURS
    span = slice(heads[item, START], heads[item, START] + min(most, heads[item, LENGTH]))
    neighbours, counts, closeness = pool[ITEM, span], pool[TOGETHER, span], pool[FOLLOWED, span]
    for index in range(len(neighbours)):
        entry = np.uint32(enter(affinity, neighbours[index]))
        together, followed = counts[index], closeness[index] * (1 / CLOSEST)
        sums[entry, NEAR] += near * per_root * together
        sums[entry, WIDE] += wide * per_root * together
        sums[entry, SQUARES] += wide * (per_root * together) ** 2
        sums[entry, SHARES] += wide * per_user * together
        sums[entry, SUPPORT] += wide
        sums[entry, AFTER_NEAR] += near * per_user * followed
        if is_last:
            sums[entry, WITH_LAST], sums[entry, AFTER_LAST] = together, followed
