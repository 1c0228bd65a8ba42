"""A list for each user or item, whose room grows with its length."""

import copy
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, grown
from hedgerank.core.compiled import compilable
from hedgerank.core.saved import SavedArrays

START, LENGTH, ROOM = range(3)  # the columns of `heads`
ITEM = 0  # the first field of every entry

_FIRST_ROOM = 4
_SPARE = 1 << 17  # places that a pool has besides


class ListArrays(NamedTuple):
    """Lists as compiled code sees them."""

    heads: Array  # [owners, 3]: where each list starts in the pool, its length and its room
    pool: Array  # [fields, places]
    used: Array  # [1]: the places of the pool that have been handed out


class Lists:
    """Entries are a few integers, of which the first is an item's number.

    A full list moves to the end of the pool, into twice the room. `pack` takes back what it left.

    Args:
        fields: How many integers an entry has.
        saved: What `state` gave, or nothing.
    """

    def __init__(self, fields: int, saved: SavedArrays) -> None:
        heads, pool = np.zeros((1, 3), np.int64), np.zeros((fields, 0), np.int32)
        self.arrays = (
            ListArrays(**saved) if saved else ListArrays(heads, pool, np.zeros(1, np.int64))
        )

    def state(self, owners: int) -> SavedArrays:
        """What to pass as `saved` to get the lists of so many owners again."""
        self.pack()  # so that equal lists give equal arrays
        heads, pool, used = self.arrays
        return SavedArrays(heads=heads[:owners], pool=pool[:, : used[0]], used=used)

    def copy(self) -> Self:
        """Lists that go their own way from here."""
        other = copy.copy(self)
        heads, pool, used = self.arrays
        other.arrays = ListArrays(heads.copy(), pool, used.copy())
        other.pack()
        return other

    @property
    def lengths(self) -> Array:
        """Of every owner's list. Lowering one cuts off the end of that list."""
        return self.arrays.heads[:, LENGTH]

    @property
    def free(self) -> int:
        """How many places of the pool have not been handed out."""
        return self.arrays.pool.shape[1] - int(self.arrays.used[0])

    def resize(self, owners: int, evicted: Array) -> None:
        """Follow the vocabulary of owners."""
        if owners > len(self.arrays.heads):
            self.arrays = self.arrays._replace(heads=grown(self.arrays.heads, owners))
        self.arrays.heads[evicted] = 0

    def pack(self) -> None:
        """Move the lists into a new pool, with room to grow by half."""
        heads, old, used = self.arrays
        lengths = heads[:, LENGTH]
        room = _room_for(lengths)
        starts = room.cumsum() - room
        used[0] = room.sum()
        pool = np.zeros((len(old), 3 * int(used[0]) // 2 + _SPARE), np.int32)
        sources, targets = _places(heads[:, START], lengths), _places(starts, lengths)
        for field, values in enumerate(old):
            pool[field, targets] = values[sources]
        heads[:, START], heads[:, ROOM] = starts, room
        self.arrays = ListArrays(heads, pool, used)

    def forget(self, items: Array) -> None:
        """Take some items out of every list."""
        heads, pool, _ = self.arrays
        sources = _places(heads[:, START], heads[:, LENGTH])
        owners = np.arange(len(heads)).repeat(heads[:, LENGTH])
        stays = ~np.isin(pool[ITEM, sources], items)
        heads[:, LENGTH] = np.bincount(owners[stays], minlength=len(heads))
        pool[:, _places(heads[:, START], heads[:, LENGTH])] = pool[:, sources[stays]]


def _room_for(lengths: Array) -> Array:
    """The next power of two; none for an empty list."""
    powers = 1 << np.ceil(np.log2(np.maximum(lengths, _FIRST_ROOM))).astype(np.int64)
    return powers * (lengths > 0)


def _places(starts: Array, lengths: Array) -> Array:
    """The place in the pool of every entry of every list."""
    places = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    places += np.arange(len(places))
    return places


@compilable
def remove(lists: ListArrays, owner: int, index: int, count: int) -> None:
    """Take `count` entries out of a list, from `index` on. Later ones move up."""
    start, length = lists.heads[owner, START], lists.heads[owner, LENGTH]
    for field in range(len(lists.pool)):
        values = lists.pool[field, start + index : start + length]
        for place in range(len(values) - count):
            values[place] = values[place + count]
    lists.heads[owner, LENGTH] -= count


@compilable
def index_of(lists: ListArrays, owner: int, item: int) -> int:
    """Where an item is in a list, or -1. With no early exit, the loop is vectorised."""
    start = lists.heads[owner, START]
    items = lists.pool[ITEM, start : start + lists.heads[owner, LENGTH]]
    found, wanted = np.int32(0), np.int32(item)
    for index in range(len(items)):
        found = np.int32(found | (np.int32(index + 1) if items[index] == wanted else np.int32(0)))
    return int(found) - 1


@compilable
def append(lists: ListArrays, owner: int, item: int) -> int:
    """Add an entry whose other fields are 0, and give its index. The pool must have room."""
    heads, pool, used = lists
    start, length = heads[owner, START], heads[owner, LENGTH]
    if length == heads[owner, ROOM]:
        for field in range(len(pool)):
            for index in range(length):
                pool[field, used[0] + index] = pool[field, start + index]
        start = heads[owner, START] = used[0]
        heads[owner, ROOM] = max(_FIRST_ROOM, 2 * length)
        used[0] += heads[owner, ROOM]
    for field in range(len(pool)):
        pool[field, start + length] = item if field == ITEM else 0
    heads[owner, LENGTH] += 1
    return int(length)
