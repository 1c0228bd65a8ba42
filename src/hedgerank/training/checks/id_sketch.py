"""A consistent sample of the ids in some rows: the lowest keys, with how often each occurs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING, Keys

_SIZE = 512


@dataclass(frozen=True)
class IdSketch:
    """Keys are hashes, so two sketches sample the same ids, up to the lower of their reaches."""

    keys: Keys  # rising
    counts: Array

    @classmethod
    def of(cls, ids: Keys) -> Self:
        """The sketch of a column of ids. Missing ones are left out."""
        ids = np.sort(ids[ids != MISSING])
        starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1])[: len(ids)])[: _SIZE + 1]
        counts = np.diff(starts, append=len(ids))
        return cls(ids[starts[:_SIZE]], counts[:_SIZE])

    @classmethod
    def union(cls, sketches: Sequence[Self]) -> Self:
        """The sketch of all the rows of several."""
        keys, places = np.unique(np.concatenate([s.keys for s in sketches]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([s.counts for s in sketches]))
        return cls(keys[:_SIZE].copy(), counts[:_SIZE].astype(np.int64))

    @property
    def reach(self) -> np.uint64:
        """It holds every id whose key is at most this."""
        return self.keys[-1] if len(self.keys) == _SIZE else ~np.uint64(0)

    def holds(self, keys: Keys) -> Array:
        """Which of these keys it holds."""
        if not len(self.keys):
            return np.zeros(len(keys), bool)
        return self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys

    def similarity(self, other: Self) -> float:
        """The Bhattacharyya coefficient of two distributions of ids: 0 if disjoint, 1 if equal."""
        reach = min(self.reach, other.reach)
        totals = [each.counts[each.keys <= reach].sum() for each in (self, other)]
        _, own, others = np.intersect1d(self.keys, other.keys, True, return_indices=True)
        shared = np.sqrt(self.counts[own] * other.counts[others]).sum()
        return float(shared / np.sqrt(totals[0] * totals[1])) if len(own) else 0.0
