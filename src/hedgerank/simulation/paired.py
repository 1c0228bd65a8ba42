"""Lifts between arms whose units are paired: the same users, or the same seeds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hedgerank.experiments.efficiency import fieller
from hedgerank.experiments.totals import Floats

ALPHA = 0.05
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Lift:
    """One ratio of sums over another, less 1. What is undefined is NaN, and `note` says why."""

    control: float = math.nan
    treatment: float = math.nan
    value: float = math.nan
    errors: Floats | None = None  # each pair's part in the error of `value`, to first order
    note: str | None = None

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval over the pairs."""
        if self.errors is None:
            return math.nan, math.nan
        pairs = len(self.errors)
        half = _critical(pairs) * float(self.errors.std(ddof=1)) / math.sqrt(pairs)
        return self.value - half, self.value + half

    @property
    def verdict(self) -> str:
        """Whether the interval excludes zero; "same" if no pair differs."""
        if self.errors is None:
            return "undefined"
        low, high = self.interval
        if max(-low, high) < _ROUNDING:
            return "same"
        return "higher" if low > 0 else "lower" if high < 0 else "unclear"


def lift(control: Floats, treatment: Floats, *, fewest: int = 2) -> Lift:
    """Compare two arms, each given as [numerator or denominator, pair], by the delta method.

    If any pair differs, an interval needs the `fewest` that do.
    """
    if not (control[1].sum() and treatment[1].sum()):
        return Lift(note="An arm has nothing to measure this on.")
    (before, noise_before), (after, noise_after) = _ratio(control), _ratio(treatment)
    if before <= 0:
        note = "The control's value is not above zero, so a percentage has no meaning."
        return Lift(control=before, treatment=after, note=note)
    growth, differing = after / before, int((control != treatment).any(axis=0).sum())
    enough = control.shape[1] > 1 and not 0 < differing < fewest
    return Lift(
        control=before,
        treatment=after,
        value=growth - 1,
        errors=(noise_after - growth * noise_before) / before if enough else None,
        note=None if enough else f"An interval needs {fewest} pairs in which the arms differ.",
    )


def ratio_of_lifts(numerator: Lift, denominator: Lift) -> tuple[float, float, float]:
    """The ratio with Fieller's interval, which is NaN if the lift below could be zero."""
    if numerator.errors is None or denominator.errors is None or denominator.verdict == "same":
        return math.nan, math.nan, math.nan
    pairs = len(numerator.errors)
    covariance = np.cov(numerator.errors, denominator.errors) / pairs
    covariance *= (_critical(pairs) / special.ndtri(ALPHA / 2)) ** 2  # from normal to Student's
    low, high = fieller(np.array([numerator.value, denominator.value]), covariance, ALPHA)
    return numerator.value / denominator.value if denominator.value else math.nan, low, high


def _ratio(sums: Floats) -> tuple[float, Floats]:
    numerator, denominator = sums
    ratio = float(numerator.sum() / denominator.sum())
    return ratio, (numerator - ratio * denominator) / denominator.mean()


def _critical(pairs: int) -> float:
    return float(special.stdtrit(pairs - 1, 1 - ALPHA / 2))
