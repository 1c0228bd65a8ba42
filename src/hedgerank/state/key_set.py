"""A set of 64-bit keys that forgets its oldest ones."""

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import Keys
from hedgerank.core.saved import SavedArrays

_RUNS = 8  # a full set is cut into about so many runs, and forgets one at a time


class KeySet:
    """Sorted runs of keys, oldest first. A run never changes, so copies share them."""

    def __init__(self, capacity: int, saved: SavedArrays | None = None) -> None:
        self._capacity = capacity
        self._runs: list[Keys] = [saved[f"{n}"] for n in range(len(saved))] if saved else []

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this set again."""
        return SavedArrays((f"{number}", run) for number, run in enumerate(self._runs))

    def add(self, keys: Keys) -> None:
        """Add keys. Runs of like size are merged, so that there are few to search."""
        runs, longest = [*self._runs, _distinct(np.sort(keys))], self._capacity // _RUNS
        while len(runs) > 1 and len(runs[-2]) <= min(2 * len(runs[-1]), longest // 2):
            runs[-2:] = [_distinct(np.sort(np.concatenate(runs[-2:])))]
        while len(runs) > 1 and sum(map(len, runs)) > self._capacity:
            del runs[0]
        self._runs = runs

    def has(self, keys: Keys) -> Array:
        """Which of some keys are in the set."""
        found, keys = np.zeros(len(keys), bool), keys.copy()
        if len(keys):
            for run in self._runs:
                _search(run, keys, keys.min(), keys.max(), found)
        return found


def _distinct(ordered: Keys) -> Keys:
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


@compiled
def _search(run: Keys, keys: Keys, lowest: np.uint64, highest: np.uint64, found: Array) -> None:
    """Keys that lie close together, as one user's pairs do, need only a small part of the run."""
    near = run[np.searchsorted(run, lowest) : np.searchsorted(run, highest, side="right")]
    for row in range(len(keys) if len(near) else 0):
        place = np.searchsorted(near, keys[row])
        found[row] |= place < len(near) and near[place] == keys[row]
