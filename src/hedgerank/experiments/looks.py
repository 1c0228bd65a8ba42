"""How a look at the data spends the false-positive rate: all at once, or a share for each day."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from hedgerank.experiments.contrasts import ArmSample, Contrast, adjusted, compare
from hedgerank.experiments.design import Correction

HALF_SPENT = 14  # the daily look by which half of alpha has been spent


def share_of_alpha(look: int) -> float:
    """The share of alpha that the 1st, 2nd, … daily look spends. The shares sum to 1.

    Users who return make the looks depend on each other in no fixed way, which rules out the
    usual martingale bounds. A union bound holds under any dependence.
    """
    return HALF_SPENT / ((look + HALF_SPENT - 1) * (look + HALF_SPENT))


@dataclass(frozen=True)
class Look(ABC):
    """One reading of a family of comparisons, whose false-positive rate is at most `alpha`."""

    alpha: float

    @property
    @abstractmethod
    def interval_alpha(self) -> float:
        """One minus the confidence level of each interval."""

    @abstractmethod
    def compare(self, control: ArmSample, treatment: ArmSample) -> Contrast:
        """The contrast of two arms, with this look's intervals."""

    @abstractmethod
    def adjust(self, p_values: Sequence[float]) -> list[float]:
        """The family's p-values, corrected so that each can be compared with `alpha`."""

    def is_significant(self, contrast: Contrast, p_adjusted: float) -> bool:
        """Whether the contrast earns the verdict "higher" or "lower"."""
        return p_adjusted < self.alpha


@dataclass(frozen=True)
class FinalLook(Look):
    """The single look of a fixed-horizon test, at its planned end."""

    correction: Correction

    @property
    def interval_alpha(self) -> float:
        return self.alpha

    def compare(self, control: ArmSample, treatment: ArmSample) -> Contrast:
        return compare(control, treatment, alpha=self.alpha)

    def adjust(self, p_values: Sequence[float]) -> list[float]:
        return adjusted(p_values, self.correction)


@dataclass(frozen=True)
class DailyLook(Look):
    """The look on day `number` of a sequential test.

    The day's share of alpha is split evenly between the `comparisons`, as in Bonferroni's
    correction, so all intervals of all days hold together.
    """

    number: int
    comparisons: int

    @property
    def interval_alpha(self) -> float:
        return self.alpha * share_of_alpha(self.number) / self.comparisons

    def compare(self, control: ArmSample, treatment: ArmSample) -> Contrast:
        return compare(control, treatment, alpha=self.interval_alpha, conservative=True)

    def adjust(self, p_values: Sequence[float]) -> list[float]:
        factor = self.alpha / self.interval_alpha
        return [min(p * factor, 1.0) for p in p_values]  # in this order, `min` keeps a NaN

    def is_significant(self, contrast: Contrast, p_adjusted: float) -> bool:
        return p_adjusted < self.alpha and not contrast.lift_low <= 0 <= contrast.lift_high
