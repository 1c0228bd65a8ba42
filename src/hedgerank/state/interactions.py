"""Which items each user has had, and what they did with them."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import MISSING, Keys, combine, keys_of_values
from hedgerank.core.saved import SavedArrays
from hedgerank.state.key_set import KeySet

_ITEM_BITS = np.uint64(38)  # are dropped, which leaves 26: one false match in 67 million pairs


class Interactions:
    """Gives the columns `seen` and `done.TASK`. A task is done when its label is above 0.

    A key begins with bits of the user's, so that one user's keys lie together.
    """

    def __init__(self, tasks: Sequence[str], most_bytes: int, saved: SavedArrays) -> None:
        self.columns = ["seen", *(f"done.{task}" for task in tasks)]
        self._salts = keys_of_values(self.columns)
        self._keys = KeySet(most_bytes // 8, saved)

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get these interactions again."""
        return self._keys.state()

    def copy(self) -> Self:
        """Interactions that go their own way from here."""
        other = copy.copy(self)
        other._keys = copy.copy(self._keys)
        return other

    def add(self, users: Keys, items: Keys, seen: Array, labels: Array) -> None:
        """Note rows, given which were seen and their [n, tasks] labels."""
        known = (users != MISSING) & (items != MISSING)
        keys = []
        for salt, happened in zip(self._salts, [seen, *(labels > 0).T], strict=True):
            rows = np.flatnonzero(happened & known)
            keys.append(_pair_keys(users[rows], items[rows], salt))
        self._keys.add(np.concatenate(keys))

    def read(self, users: Keys, items: Keys, columns: Sequence[str]) -> Columns:
        """Some of the columns, for each pair of a user and an item."""
        salts = dict(zip(self.columns, self._salts, strict=True))
        return {name: self._keys.has(_pair_keys(users, items, salts[name])) for name in columns}


def _pair_keys(users: Keys, items: Keys, salt: np.uint64) -> Keys:
    return users ^ (combine(items, users + salt) >> _ITEM_BITS)
