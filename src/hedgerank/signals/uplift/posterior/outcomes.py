"""The outcomes that make up a reward, and what each row's outcome says about the effect.

With a for shown and e its chance, a row's score is ``(a - e) * residual``. Its mean is 0 if showing
does nothing, and otherwise the row's `information` times the effect.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind, from_link
from hedgerank.core.outliers import largest_ordinary, outlier_limit
from hedgerank.signals.uplift.posterior.saved_array import SavedArray

_RECENT = 2000  # values that decide what is an outlier
_LEAST_SHORTFALL = 0.05  # of a chance from 1, so that a reward that is never 0 can be divided by it
_LEAST_VARIANCE = 0.01  # of a residual, in units of the outcome's usual size


class RowScores(NamedTuple):
    """What some rows say about the effect."""

    residual: Array
    information: Array


class Outcome(nn.Module):
    """One outcome. A reward's mean is the product of its outcomes' means."""

    logistic: ClassVar[bool] = False

    @property
    def varies(self) -> bool:
        """Whether it could show an effect."""
        return True

    def target(self, reward: Array) -> Array:
        """What the baseline learns of new rows; NaN for those that lack the outcome."""
        raise NotImplementedError

    def scores(self, reward: Array, link: Array, shown: Array, propensity: Array) -> RowScores:
        """Learn from rows that have the outcome, given the baseline's link for each."""
        raise NotImplementedError

    def mean(self, link: Tensor) -> Tensor:
        """The outcome that the baseline expects."""
        raise NotImplementedError

    def decay(self, share: float) -> None:
        """Keep only a share of what has been counted."""


class Occurrence(Outcome):
    """Whether there is a reward. The effect is relative to the chance of one."""

    logistic = True

    def target(self, reward: Array) -> Array:
        return (reward != 0).astype(np.float64)

    def scores(self, reward: Array, link: Array, shown: Array, propensity: Array) -> RowScores:
        expected = from_link("binary", link)
        weight = 1 / np.maximum(_LEAST_SHORTFALL, 1 - expected)
        return RowScores(
            ((reward != 0) - expected) * weight, propensity * (1 - propensity) * expected * weight
        )

    def mean(self, link: Tensor) -> Tensor:
        return link.sigmoid()


class _Continuous(Outcome):
    """An outcome whose outliers are winsorised, and whose variance is measured as it comes."""

    recent = SavedArray()
    moments = SavedArray()  # a count, a sum and a sum of squares

    def __init__(self) -> None:
        super().__init__()
        self.recent, self.moments = np.zeros(0), np.zeros(3)

    @property
    def varies(self) -> bool:
        return self._mean_and_variance()[1] > 1e-9

    def decay(self, share: float) -> None:
        self.moments *= share

    def _winsorised(self, values: Array) -> Array:
        limit = outlier_limit(self.recent)
        return values.clip(-limit, limit)

    def _count(self, values: Array) -> None:
        self.moments += [len(values), values.sum(), values @ values]

    def _mean_and_variance(self) -> tuple[float, float]:
        count, total, squares = self.moments.tolist()
        return (total / count, squares / count - (total / count) ** 2) if count else (1.0, 0.0)


class Size(_Continuous):
    """How large an amount is when it is not 0. The effect is relative to its expected size."""

    recent_ratios = SavedArray()  # of sizes to what was expected
    ratio_total = SavedArray()  # of the ratios counted in `moments`, before they were capped

    def __init__(self) -> None:
        super().__init__()
        self.recent_ratios, self.ratio_total = np.zeros(0), np.zeros(1)

    def target(self, reward: Array) -> Array:
        self.recent = _latest(self.recent, reward)
        return np.log(np.where(reward > 0, self._winsorised(reward), np.nan))

    def scores(self, reward: Array, link: Array, shown: Array, propensity: Array) -> RowScores:
        ratio = self._winsorised(reward) / np.exp(link)
        self.recent_ratios = _latest(self.recent_ratios, ratio)
        self.ratio_total += ratio.sum()
        # The largest hundredth of the orders would otherwise bring much of the noise.
        ratio = np.minimum(ratio, largest_ordinary(self.recent_ratios))
        self._count(ratio)
        mean, variance = self._mean_and_variance()
        variance = max(_LEAST_VARIANCE, variance / mean**2)
        return RowScores((ratio / mean - 1) / variance, (shown - propensity) ** 2 / variance)

    def mean(self, link: Tensor) -> Tensor:
        count = self.moments[0]
        return link.exp() * (float(self.ratio_total[0] / count) if count else 1.0)

    def decay(self, share: float) -> None:
        super().decay(share)
        self.ratio_total *= share


class Level(_Continuous):
    """A reward of either sign. The effect is in units of `spread`."""

    scale = SavedArray()  # the reward's standard deviation in the first rows in which it varied

    def __init__(self) -> None:
        super().__init__()
        self.scale = np.zeros(1)

    @property
    def spread(self) -> float:
        """The unit of the effect; 0 while the reward has never varied."""
        return float(self.scale[0])

    def target(self, reward: Array) -> Array:
        self.recent = _latest(self.recent, reward)
        reward = self._winsorised(reward)
        if not self.spread and np.ptp(reward):
            self.scale[0] = reward.std()
        return reward / (self.spread or np.nan)

    def scores(self, reward: Array, link: Array, shown: Array, propensity: Array) -> RowScores:
        residual = self._winsorised(reward) / self.spread - link
        self._count(residual)
        variance = max(_LEAST_VARIANCE, self._mean_and_variance()[1])
        return RowScores(residual / variance, propensity * (1 - propensity) / variance)

    def mean(self, link: Tensor) -> Tensor:
        constant = self.recent[-1] if len(self.recent) and not self.spread else 0
        return link * self.spread + float(constant)


def _latest(known: Array, new: Array) -> Array:
    return np.append(known, new[new != 0])[-_RECENT:]


def outcomes_of(kind: Kind) -> list[Outcome]:
    """The outcomes of a reward. Showing may bring fewer but larger orders, so an amount has two."""
    if kind == "real":
        return [Level()]
    return [Occurrence(), Size()] if kind == "amount" else [Occurrence()]
