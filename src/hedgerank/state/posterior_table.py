"""Where the posteriors of all keys are kept: one hash table with a cap on its memory."""

import copy
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import Keys

FIELD_BITS = np.uint64(0xFF)  # of a key: 1 + the number of its field, so that no key is 0
VALUES = 4  # an entry's values follow its key and its time, which each take two float32 places

_SMALLEST = 1 << 12
_FULLEST = 0.7
_KEPT = 0.75  # of the entries of a table that is full and cannot grow
_FADING = 30 * 86_400_000  # the time over which an idle key's evidence counts for 1 / e


class PosteriorTable:
    """Open addressing with linear probing, in one array so that a key costs one cache miss.

    An entry is a key, the time of its last update, each task's mean, and each task's share of
    the prior variance that is explained.
    """

    def __init__(self, tasks: int, most_bytes: int, entries: Array | None = None) -> None:
        width = VALUES + 2 * tasks
        self._tasks = tasks
        self._largest = max(_SMALLEST, 1 << (most_bytes // (4 * width)).bit_length() - 1)
        self.entries = np.zeros((_SMALLEST, width), np.float32) if entries is None else entries
        self.room = np.zeros(1, np.int64)  # how many keys may be added; 0 until `make_room`

    @property
    def words(self) -> Keys:
        """The entries as 64-bit words: the key is the first, and the time the second."""
        return self.entries.view(np.uint64)

    @property
    def is_at_cap(self) -> bool:
        """Whether it can grow no further, and is about as full as an eviction leaves it."""
        size = len(self.entries)
        return size >= self._largest and int(np.count_nonzero(self.words[:, 0])) >= 0.5 * size

    def copy(self) -> Self:
        """A table that goes its own way from here."""
        other = copy.copy(self)
        other.entries, other.room = self.entries.copy(), self.room.copy()
        return other

    def counts(self, fields: int) -> Array:
        """How many keys each field has."""
        return np.bincount((self.words[:, 0] & FIELD_BITS).view(np.int64), minlength=fields + 1)[1:]

    def make_room(self, wanted: int) -> None:
        """Grow if need be; at the cap, evict the keys with the least recent evidence."""
        used = np.flatnonzero(self.words[:, 0])
        size = len(self.entries)
        while len(used) + wanted > _FULLEST * size and size < self._largest:
            size *= 2
        if len(used) + wanted > _FULLEST * size:
            times = self.words[used, 1].view(np.int64)
            explained = self.entries[used, VALUES + self._tasks :].max(axis=1)
            worth = np.log(explained + 1e-9) + (times - times.max()) / _FADING
            kept = int(_KEPT * len(used))
            self._rebuild(np.sort(used[np.argpartition(-worth, kept)[:kept]]), size)
        elif size > len(self.entries):
            self._rebuild(used, size)
        else:
            self.room[0] = int(_FULLEST * size) - len(used)

    def keep_fields(self, kept: Array) -> None:
        """Remove the keys of the fields that are not `kept`."""
        fields = (self.words[:, 0] & FIELD_BITS).view(np.int64)
        used = np.flatnonzero(np.append(False, kept)[fields])
        size = min(len(self.entries), max(_SMALLEST, 1 << (2 * len(used)).bit_length()))
        self._rebuild(used, size)

    def put(self, keys: Keys, values: Array) -> None:
        """Add new keys with their [n, 2 × tasks] values, as many of the first as fit."""
        self.make_room(min(len(keys), int(_FULLEST * self._largest) // 2))
        count = min(len(keys), int(self.room[0]))
        added = np.zeros((count, self.entries.shape[1]), np.float32)
        added.view(np.uint64)[:, 0], added[:, VALUES:] = keys[:count], values[:count]
        _insert(self.words, added.view(np.uint64), np.arange(count))
        self.room -= count

    def _rebuild(self, used: Array, size: int) -> None:
        old, self.entries = self.words, np.zeros((size, self.entries.shape[1]), np.float32)
        _insert(self.words, old, used)
        self.room[0] = int(_FULLEST * size) - len(used)


@compilable
def place_of(words: Keys, key: np.uint64) -> int:
    """The entry that holds a key, or else the empty one where it belongs."""
    last = len(words) - 1
    place = np.int64(key >> np.uint64(8)) & last
    while words[place, 0] != key and words[place, 0] != 0:
        place = (place + 1) & last
    return int(place)


@compiled
def _insert(words: Keys, source: Keys, rows: Array) -> None:
    for row in rows:
        place = place_of(words, source[row, 0])
        for word in range(words.shape[1]):
            words[place, word] = source[row, word]
