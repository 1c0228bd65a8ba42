"""Random numbers that depend on what they decide, never on the order in which they are asked."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Traits = dict[str, Array]  # arrays whose first axis is the id of a user or an item


@dataclass(frozen=True)
class Chance:
    """A world's luck. Two arms that meet the same situation draw the same number."""

    seed: int

    def generator(self, purpose: str, day: int = 0) -> np.random.Generator:
        """A stream for draws that no policy can affect, such as a day's new users."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), day])

    def uniform(self, purpose: str, key: Array, *, day: int = 0) -> Array:
        """One number in (0, 1) for each whole-number key, by the SplitMix64 mixer."""
        bits = key.astype(np.uint64)
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits += self.generator(purpose, day).integers(2**64, dtype=np.uint64)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        return ((bits >> np.uint64(12)).view(np.int64) + 0.5) / 2**52


def sigmoid(logit: Array) -> Array:
    return 1 / (1 + np.exp(-logit))


def zipf(count: int) -> Array:
    """Chances in proportion to 1, 1/2, 1/3, …"""
    weights = 1 / np.arange(1, count + 1)
    return weights / weights.sum()


def extended(traits: Traits, new: Traits) -> Traits:
    return {name: np.concatenate([traits[name], new[name]]) for name in new} if traits else new
