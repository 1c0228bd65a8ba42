"""What must hold before anything is suppressed: showing has an effect, and some of it is harm.

The test of "showing changes nothing" may be looked at after every update. Its statistic is an
e-value: a mean of likelihood ratios, one for each outcome, family of terms and size of effect. If
nothing changes, it ever reaches 1 / alpha with a chance of at most alpha.
"""

import math
from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.policy.withholding import HARM_THRESHOLD
from hedgerank.signals.uplift.posterior.inference import Directions, directions
from hedgerank.signals.uplift.posterior.sums import Totals

_PRIOR_VARIANCES = np.array([0.05, 0.1, 0.2])[:, None] ** 2
_GROWTHS = 1.1 ** np.arange(1, 49)  # of the rows, up to about a hundred times
_DIP = 0.2  # times the square of the benefit, both as shares of the reward
_FEWEST_ROWS = 10  # with one value of a category, to judge it by


class EffectTest:
    """The evidence against no effect.

    Args:
        outcomes: The sums of each outcome that could show an effect.
        families: Each term's family, counted from 0.
    """

    def __init__(self, outcomes: Sequence[Totals], families: Array) -> None:
        members = [np.flatnonzero(families == family) for family in range(families.max() + 1)]
        self._tests = [directions(each.of_terms(terms)) for each in outcomes for terms in members]
        self._intercepts = self._tests[:: len(members)]

    def log_e_value(self) -> float:
        """The logarithm of the e-value."""
        return _log_mean([_log_ratios(test.score**2, test.information) for test in self._tests])

    def growth_needed(self, alpha: float) -> float | None:
        """How many times as many rows would pass the test, if the effect is what it now seems.

        None if a hundred times would not, or if the rows so far speak against any effect.
        """
        if self.log_e_value() <= 0:
            return None
        for growth in _GROWTHS:
            if _log_mean([_projected(test, growth) for test in self._tests]) >= -math.log(alpha):
                return float(growth)
        return None

    def growth_to_detect(self, effect: float, alpha: float) -> float | None:
        """How many times as many rows it takes to find an effect that is the same in every row.

        Only the intercept's ratio then grows, so it must make up for all the others.
        """
        informations = [float(test.information.sum()) for test in self._intercepts]
        if not min(informations, default=0):
            return None
        dilution = len(self._tests) / alpha
        squared_z = 2 * math.log(dilution) + math.log1p(2 * math.log(dilution)) + 1
        return squared_z / effect**2 / min(informations)


def harm_is_credible(uplift: Array, if_shown: Array, p_harm: Array, categories: Array) -> bool:
    """Whether the harm that is estimated in some rows is more than an artefact of the model.

    A linear fit to an effect that only helps still dips below zero at its edges. The interactions
    that it neglects grow with the square of the effect, and so does that dip. So the harm must be
    larger than the dip, or else fill a whole category or cross, which needs no extrapolation.

    Args:
        uplift: Each row's, as are the next two.
        if_shown: The reward if it is shown.
        p_harm: The probability that it harms.
        categories: [terms, n]: which rows have each value or cross that has a term.
    """
    sizes = categories.sum(axis=1)
    if ((sizes >= _FEWEST_ROWS) & (categories @ p_harm > HARM_THRESHOLD * sizes)).any():
        return True
    harm, benefit = -uplift[p_harm > HARM_THRESHOLD].sum(), uplift[uplift > 0].sum()
    reward = max(np.abs(if_shown).sum(), 2 * benefit)  # a real reward may be near 0
    return bool(harm * reward > _DIP * benefit**2)


def _log_ratios(squared_score: Array, information: Array) -> Array:
    """For each prior variance, the log likelihood ratio of an effect to none."""
    fit = squared_score / (information + 1 / _PRIOR_VARIANCES)
    return (fit - np.log1p(_PRIOR_VARIANCES * information)).sum(axis=1) / 2


def _projected(test: Directions, growth: float) -> Array:
    """The mean of `_log_ratios` with more rows, if the effect is what exceeds the noise now."""
    excess = np.maximum(0, test.score**2 - test.information)
    if total := excess.sum():  # noise alone leaves some in single directions, but none in the sum
        excess *= max(0, total + (test.score**2 - test.information).clip(max=0).sum()) / total
    return _log_ratios(growth * test.information + growth**2 * excess, growth * test.information)


def _log_mean(logs: Sequence[Array]) -> float:
    return float(np.logaddexp.reduce(logs, axis=None) - math.log(np.size(logs))) if logs else 0.0
