"""Keys to slots: the row that an id has in every per-id table."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array, grown
from hedgerank.core.compiled import compilable, compiled
from hedgerank.core.keys import UNKNOWN, Keys, keys_of_values
from hedgerank.core.saved import SavedArrays

_FREE = -1
_EVICTED_SHARE = 0.1  # of the cap, at least: each eviction rebuilds the index


class Vocabulary:
    """One hash table, with linear probing, over the keys of several fields.

    It lives in plain arrays, so a saved one is used straight from a memory map. A field holds at
    most `cap` keys. A full field evicts those seen longest ago, but none from the current period;
    keys that still find no room stay unknown.
    """

    def __init__(self, fields: Sequence[str], cap: int, saved: SavedArrays | None = None) -> None:
        self.fields, self.cap = list(fields), cap
        self.salts = keys_of_values([f"field {name}" for name in fields])
        state: Mapping[str, Array] = saved or {
            "index": np.zeros(1024, np.int32),
            "keys": np.zeros(1, np.uint64),
            "field": np.full(1, len(fields), np.int16),
            "seen": np.zeros(1, np.int32),
            "tally": np.zeros((3, len(fields)), np.int64),
        }
        self._index, self._keys = state["index"], state["keys"]
        self._field, self._seen = state["field"], state["seen"]
        self._tally = state["tally"]
        self.counts, self.evictions, self.turned_away = self._tally  # for each field
        self.size = len(self._keys)  # slots handed out, with the unknown one
        self._free = np.zeros(0, np.int64)
        self._full_in: dict[int, int] = {}
        self._evicted: list[Array] = []

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this vocabulary again."""
        by_slot = {"keys": self._keys, "field": self._field, "seen": self._seen}
        used = {name: array[: self.size] for name, array in by_slot.items()}
        return SavedArrays(used | {"index": self._index, "tally": self._tally})

    def copy(self) -> Self:
        """A vocabulary that goes its own way from here."""
        return type(self)(self.fields, self.cap, self.state().writable())

    @property
    def salted_keys(self) -> Keys:
        """By slot, its key plus its field's salt."""
        return self._keys

    def find(self, salted: Keys) -> Array:
        """The slots of keys, in any shape, to each of which its field's salt has been added."""
        slots = np.empty(salted.shape, np.int64)
        _find(self._index, self._keys, salted.ravel(), slots.ravel())
        return slots

    def members(self, field: int) -> tuple[Keys, Array]:
        """The keys that a field holds, and their slots."""
        slots = np.flatnonzero(self._field[: self.size] == field)
        return self._keys[slots] - self.salts[field], slots

    def admit(self, field: int, keys: Keys, period: int, found: Array | None = None) -> Array:
        """The slots of one field's keys, giving new keys a slot while the cap allows.

        `found` may be what `find` gave for these keys, and is then filled in.
        """
        slots = self.find(keys + self.salts[field]) if found is None else found
        self._seen[slots] = period
        unknown = np.flatnonzero(slots == UNKNOWN)
        if len(unknown):
            new, which, times = np.unique(
                keys[unknown] + self.salts[field], return_inverse=True, return_counts=True
            )
            room = self._make_room(field, len(new), period)
            chosen = np.argsort(-times, kind="stable")[:room]  # the most frequent come first
            given = np.zeros(len(new), np.int64)
            given[chosen] = self._add(field, new[chosen], period)
            slots[unknown] = given[which]
            self.turned_away[field] += times.sum() - times[chosen].sum()
        return slots

    def evicted(self) -> Array:
        """The slots freed since the last call. Every per-id table must zero their rows."""
        slots, self._evicted = np.concatenate([np.zeros(0, np.int64), *self._evicted]), []
        return slots

    def _make_room(self, field: int, wanted: int, period: int) -> int:
        short = wanted - (self.cap - self.counts[field])
        if short > 0 and self._full_in.get(field) != period:
            idle = np.flatnonzero((self._field == field) & (self._seen > 0) & (self._seen < period))
            number = max(short, int(self.cap * _EVICTED_SHARE))
            if len(idle) <= number:
                self._full_in[field] = period
            self._evict(field, idle[np.argsort(self._seen[idle], kind="stable")[:number]])
        return min(wanted, int(self.cap - self.counts[field]))

    def _evict(self, field: int, slots: Array) -> None:
        if len(slots):
            self._field[slots] = _FREE
            self.counts[field] -= len(slots)
            self.evictions[field] += len(slots)
            self._evicted.append(slots)
            self._rebuild(len(self._index))

    def _add(self, field: int, salted: Keys, period: int) -> Array:
        if len(self._free) != self.size - 1 - self.counts.sum():
            self._free = np.flatnonzero(self._field[: self.size] == _FREE)
        reused, self._free = self._free[: len(salted)], self._free[len(salted) :]
        fresh = np.arange(self.size, self.size + len(salted) - len(reused))
        slots = np.concatenate([reused, fresh])
        self.size += len(fresh)
        self._keys, self._field, self._seen = (
            grown(array, self.size) for array in (self._keys, self._field, self._seen)
        )
        self._keys[slots], self._field[slots], self._seen[slots] = salted, field, period
        self.counts[field] += len(slots)
        if 3 * self.size > len(self._index):  # a sparse index keeps probing short
            self._rebuild(1 << (4 * self.size).bit_length())
        else:
            _place(self._index, self._keys, slots)
        return slots

    def _rebuild(self, length: int) -> None:
        self._index = np.zeros(length, np.int32)
        _place(self._index, self._keys, np.flatnonzero(self._field[: self.size] != _FREE)[1:])


@compiled
def _find(index: Array, keys: Keys, wanted: Keys, slots: Array) -> None:
    last = np.uint64(len(index) - 1)
    for at in range(len(wanted)):  # a loop with no branch, so that the cache misses overlap
        slots[at] = index[wanted[at] & last]
    for at in range(len(wanted)):
        if keys[np.uint64(slots[at])] != wanted[at]:
            slots[at] = index[_place_of(index, keys, wanted[at])]


@compiled
def _place(index: Array, keys: Keys, slots: Array) -> None:
    for slot in slots:
        index[_place_of(index, keys, keys[slot])] = slot


@compilable
def _place_of(index: Array, keys: Keys, key: np.uint64) -> int:
    """Where in the index a key's slot is, or else where it belongs."""
    last = len(index) - 1
    place = np.int64(key) & last
    while index[place] != UNKNOWN and keys[index[place]] != key:
        place = (place + 1) & last
    return int(place)
