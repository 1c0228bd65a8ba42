"""The latest stamps of a log, each linked to the one before it with the same key."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.decisions.framing import stamps_of

CAPACITY = 1 << 20
NONE = -1


class Stamp(NamedTuple):
    """A request, a feedback or an event, and where it lies."""

    time: int
    kind: int
    segment: int  # the number by which the caller knows its file
    start: int  # of its record
    row: int  # within the record
    key: int


_ENTRY = np.dtype(
    [
        *((name, np.int64) for name in Stamp._fields),
        ("same_key", np.int64),  # the number of the entry before with this key
        ("same_bucket", np.int64),  # and of the one before in its bucket
    ]
)


class LatestStamps:
    """A ring with hash chains. What it forgets depends only on the order of what was added."""

    def __init__(self) -> None:
        self._entries = np.zeros(CAPACITY, _ENTRY)
        self._buckets = np.zeros(CAPACITY, np.int64)  # 1 + the number of the latest entry in each
        self._count = 0
        self.add(stamps_of(0, []), 0, 0, 0)  # which compiles it

    def add(self, stamps: Array, kind: int, segment: int, start: int) -> Array:
        """Add a record's stamps. For each, gives the number of the last with its key, or NONE."""
        earlier = np.empty(len(stamps), np.int64)
        place = kind, segment, start
        _add(self._entries, self._buckets, self._count, stamps.copy(), place, earlier)
        self._count += len(stamps)
        return earlier

    def times(self, numbers: Array) -> Array:
        """The times of some entries."""
        return self._entries["time"][numbers % len(self._entries)]

    def back_from(self, number: int) -> Iterator[Stamp]:
        """An entry, and then the earlier ones with its key."""
        while number >= max(0, self._count - len(self._entries)):
            *fields, number, _ = self._entries[number % len(self._entries)].item()
            yield Stamp(*fields)


@compiled
def _add(
    entries: Array,
    buckets: Array,
    count: int,
    stamps: Array,
    place: tuple[int, int, int],
    earlier: Array,
) -> None:
    size = len(entries)
    oldest = max(0, count + len(stamps) - size)
    for row in range(len(stamps)):
        key = stamps[row]["key"]
        found = latest = buckets[key % size] - 1
        while found >= oldest and entries[found % size]["key"] != key:
            found = entries[found % size]["same_bucket"]
        earlier[row] = found if found >= oldest else NONE
        entry = entries[(count + row) % size]
        entry["time"], entry["key"], entry["row"] = stamps[row]["time"], key, row
        entry["kind"], entry["segment"], entry["start"] = place
        entry["same_key"], entry["same_bucket"] = earlier[row], latest
        buckets[key % size] = count + row + 1
