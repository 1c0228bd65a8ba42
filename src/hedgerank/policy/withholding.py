"""Leaving decisions to withhold to chance, so that the log keeps teaching.

The server and the simulator both come here, through `Policy.rank`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.policy.candidates import Mask, Scores

HARM_THRESHOLD = 0.7  # with nothing left to chance, a more probable harm is suppressed
NEVER = -1e30  # the threshold of a row that nothing suppresses: finite, so any format can hold it

_RAMP_START, _RAMP_WIDTH = 0.5, 0.4  # in the probability of harm
_LEAST_CHANCE, _MOST_CHANCE = 0.02, 0.95  # of being withheld
_MOST_UNPROVEN_CHANCE = 0.5


def ramp(p_harm: Array) -> Scores:
    """The chance of withholding a candidate, which rises with the probability that it harms."""
    rising = (p_harm.astype(np.float64) - _RAMP_START) / _RAMP_WIDTH
    return np.minimum(_MOST_CHANCE, np.maximum(_LEAST_CHANCE, rising))


def ramp_demand(p_harm: Array) -> float:
    """The share of these rows that the ramp would withhold, beyond its floor."""
    return float((ramp(p_harm) - _LEAST_CHANCE).mean()) if len(p_harm) else 0.0


@dataclass(frozen=True, kw_only=True)
class Flips:
    """Withhold each candidate with some chance, independently of the others.

    Where the model gives a probability of harm, the chance follows the `ramp`. Until the model's
    gate opens, the ramp is scaled so that it withholds a share `chance` of all candidates.
    Under any other rule, each decision is reversed with that `chance`.

    Only candidates that would be in the first `top` places if nothing were withheld take part. That
    set does not depend on any flip, so a page's reward is fair evidence about each of them.
    """

    chance: float
    top: int | None
    rng: np.random.Generator
    demand: float = 0.0  # the `ramp_demand` of the model's recent rows behind a shut gate

    def apply(
        self, withheld: Mask, among: Array, columns: Mapping[str, Array]
    ) -> tuple[Mask, Scores]:
        """The decisions with those `among` left to chance, and each one's chance to be shown."""
        if "uplift.p_harm" in columns:
            is_open = columns["uplift.threshold"][among] > NEVER / 2
            kept = 1 - self._ramp(columns["uplift.p_harm"][among], is_open)
        else:
            kept = np.where(withheld[among], self.chance, 1 - self.chance)
        propensity, drawn = np.full(len(withheld), np.nan), withheld.copy()
        propensity[among] = kept
        drawn[among] = self.rng.random(len(among)) >= kept
        return drawn, propensity

    def _ramp(self, p_harm: Array, is_open: Mask) -> Scores:
        """Behind a shut gate, the budget goes to probable harm first, and the rest is spread."""
        full = ramp(p_harm)
        if is_open.all():
            return full
        spare = self.chance - min(_LEAST_CHANCE, self.chance / 2)
        scale = spare / self.demand if self.demand > spare else 1
        scaled = self.chance + scale * (full - _LEAST_CHANCE - self.demand)
        return np.where(is_open, full, np.minimum(_MOST_UNPROVEN_CHANCE, scaled))
