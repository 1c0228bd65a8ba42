"""What each row of a randomised log says about its uplift.

With a whether the row was shown, e the chance of that, y the reward and m its expectation, the
pseudo-outcome ``psi = (a - e)(y - m) / (e(1 - e))`` has the row's uplift as its mean, whatever m.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgerank.core.errors import DataError
from hedgerank.signals.uplift.arguments import Flags, Floats, Groups, Indices, numbers


@dataclass(frozen=True)
class Evidence:
    """What each row says about its uplift. Rows that were not `randomised` say nothing."""

    randomised: Flags
    shown: Flags
    rewarded: Flags
    effect: Floats  # the pseudo-outcome
    noise: Floats  # its signed standard deviation over the coin flip, if showing does nothing
    units: Indices | None

    @classmethod
    def of(
        cls,
        shown: ArrayLike,
        reward: ArrayLike,
        propensity: ArrayLike,
        *,
        expected: ArrayLike | None = None,
        units: ArrayLike | None = None,
    ) -> Evidence:
        """`expected` is m; a good one narrows every interval. By default it is the mean reward."""
        arm, chance = arms(shown, propensity)
        reward = numbers("reward", reward, len(arm))
        randomised = (chance > 0) & (chance < 1)
        if expected is None:
            expected = reward[randomised].mean() if randomised.any() else 0.0
        spread = np.where(randomised, np.sqrt(chance * (1 - chance)), np.inf)
        noise = (reward - numbers("expected", expected, len(arm))) / spread
        codes = None if units is None else Groups.of(units, len(arm), name="units").codes
        return cls(randomised, arm, reward != 0, (arm - chance) / spread * noise, noise, codes)

    def total(self, rows: Indices, weights: Floats | float = 1.0) -> tuple[float, float]:
        """The weighted sum of these rows' uplift, and its standard error.

        The observed variance is too small when a rare arm happens to lack large rewards, and the
        one under no effect is too small when it happens to hold one. So the larger is taken.
        """
        terms = [self.effect[rows] * weights, self.noise[rows] * weights]
        if self.units is not None:
            units = np.unique(self.units[rows], return_inverse=True)[1]
            terms = [np.asarray(np.bincount(units, term), np.float64) for term in terms]
        return float(terms[0].sum()), math.sqrt(max(term @ term for term in terms))

    def rewards(self, rows: Indices) -> tuple[int, int]:
        """How many units have a non-zero reward in these rows: those shown, and those withheld."""
        rows = rows[self.rewarded[rows]]
        arm = self.shown[rows]
        if self.units is None:
            return int(arm.sum()), int((~arm).sum())
        return len(np.unique(self.units[rows[arm]])), len(np.unique(self.units[rows[~arm]]))

    def lack(self, rows: Indices) -> str | None:
        """Why these randomised rows cannot measure an effect, if they cannot."""
        if not len(rows):
            return "No row was randomised: none has a propensity between 0 and 1."
        arm = self.shown[rows]
        if arm.all() or not arm.any():
            return f"Every row was {'shown' if arm[0] else 'withheld'}: there is no other arm."
        return None if self.rewarded[rows].any() else "No row in either arm has a reward."


def arms(shown: ArrayLike, propensity: ArrayLike) -> tuple[Flags, Floats]:
    """Whether each row was shown, and the chance of that. Refuses what cannot have happened."""
    arm = numbers("shown", shown)
    chance = numbers("propensity", propensity, len(arm))
    faults = {
        "`shown` must be 0 or 1": (arm != 0) & (arm != 1),
        "A propensity must lie in [0, 1] (for 95%, write 0.95)": (chance < 0) | (chance > 1),
        "A propensity is the chance of being shown, so 1 rules out withheld and 0 shown": (
            chance == 1 - arm
        ),
    }
    for rule, broken in faults.items():
        if broken.any():
            row = broken.argmax()
            raise DataError(
                f"{rule}, but {broken.sum():,} of {len(arm):,} rows break that rule. One has "
                f"shown = {arm[row]:g} and propensity = {chance[row]:g}."
            )
    return arm == 1, chance
