"""Leaving some decisions to withhold to chance, so that the log keeps teaching."""

from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.policy.candidates import Mask, Scores


@dataclass(frozen=True, kw_only=True)
class Flips:
    """Reverse each decision to withhold or to show with some chance, independently of the others.

    Only candidates that would be in the first `top` places if nothing were withheld take part. That
    set does not depend on any flip, so a page's reward is fair evidence about each of them.
    """

    chance: float
    top: int | None
    rng: np.random.Generator

    def apply(self, withheld: Mask, among: Array) -> tuple[Mask, Scores]:
        """The decisions after flipping some of those `among`, and each one's chance to be shown."""
        propensity, flipped = np.full(len(withheld), np.nan), withheld.copy()
        propensity[among] = np.where(withheld[among], self.chance, 1 - self.chance)
        flipped[among] ^= self.rng.random(len(among)) < self.chance
        return flipped, propensity
