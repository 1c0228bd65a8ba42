"""Whether one day's value of a statistic is out of line with those of earlier days.

Days differ by sampling error, and by more than that: weekends, campaigns and heavy users move a
mean too. As in a random-effects meta-analysis, the spread between days is estimated from the
earlier ones, and a new day is judged by a prediction interval that allows for both.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array

_RECENT = 28  # the days that say what is usual
_SIGMAS = 4
_PRIOR_DAYS = 2  # the weight of the assumed spread, against that of the observed days
_PRECEDENT_SIGMAS = 3
_PRECEDENT_DISTANCE = 0.4  # as a share of the distance from the usual value


class Estimate(NamedTuple):
    """A statistic on one day. A history is an array with one of these in each row."""

    mean: float
    error: float  # the mean's standard error; for a share, on the arcsine scale
    rows: float
    clusters: float  # how many independent groups of rows it rests on
    deviation: float  # the standard deviation among the rows
    lowest: float = np.nan  # of the rows' values; only that of a magnitude is read
    highest: float = np.nan


@dataclass(frozen=True)
class PredictionInterval:
    """What earlier days lead one to expect of a statistic.

    Args:
        history: An `Estimate` in each row, oldest first. There must be at least one.
        assumed_spread: The standard deviation between days that is assumed until they show
            another. For a share it is in log odds.
        is_share: Whether the statistic is a share of the rows.
    """

    history: Array
    assumed_spread: float
    is_share: bool = False

    @property
    def usual(self) -> float:
        """The mean of the recent days, of which the small ones count for less."""
        means, errors, *_ = self.history[-_RECENT:].T
        floor = self.assumed_spread * (0.1 if self.is_share else 1)
        return float(np.average(means, weights=1 / (errors**2 + floor**2)))

    def excludes(self, now: Estimate, precedents: Array) -> bool:
        """Whether a day lies outside the interval, and is like none of the `precedents`.

        Precedents are earlier estimates. They let a monthly cycle pass, and the days after a
        change that was accepted.
        """
        recent = self.history[-_RECENT:]
        _, errors, rows, clusters, *_ = recent.T
        # A few rows, or a few users, cannot show how uncertain their own mean is.
        error = max(
            now.error,
            np.median(errors * np.sqrt(rows / now.rows)),
            np.median(errors * np.sqrt(clusters / now.clusters)),
        )
        between = self._variance_between(recent)
        of_usual = 1 / np.sum(1 / (errors**2 + between))
        (distance,) = self._distances(np.array([now]))
        if distance**2 <= _SIGMAS**2 * (between + error**2 + of_usual):
            return False
        earlier = self._distances(precedents)
        were_real = np.abs(earlier) > _PRECEDENT_SIGMAS * precedents[:, 1]
        were_alike = np.abs(earlier - distance) < _PRECEDENT_DISTANCE * abs(distance)
        return not (were_real & were_alike).any()

    def _variance_between(self, recent: Array) -> float:
        assumed, squared_errors = self.assumed_spread**2, recent[:, 1] ** 2
        if self.is_share:
            assumed *= max(1e-6, self.usual * (1 - self.usual))
        weights = assumed / (assumed + squared_errors)
        weights /= weights.max()
        excess = max(0, weights @ (self._distances(recent) ** 2 - squared_errors))
        return float((excess + _PRIOR_DAYS * assumed) / (weights.sum() - 1 + _PRIOR_DAYS))

    def _distances(self, estimates: Array) -> Array:
        """From the usual value, on a scale where a share's error does not depend on its size."""
        means, _, rows, *_ = estimates.T
        usual = self.usual
        if not self.is_share:
            return means - usual
        corrected = means + np.clip(usual - means, -0.5 / rows, 0.5 / rows)  # for continuity
        return 2 * (np.arcsin(np.sqrt(corrected.clip(0, 1))) - np.arcsin(min(1, usual) ** 0.5))
