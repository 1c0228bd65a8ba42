"""Confidence intervals that allow for the rows of one user being correlated."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hedgerank.core.arrays import Array

FEW_REWARDS = 20


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A figure with its interval. What is unknown is NaN, and the note says why."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    note: str | None = None


def clustered_interval(
    value: float, influence: Array, *, confidence: float = 0.95, note: str | None = None
) -> Estimate:
    """The interval around an estimate whose error is a sum over independent units.

    Args:
        value: The estimate.
        influence: Each unit's part in its error, such as `ratio_of_sums` gives. For the paired
            difference of two estimates, pass the difference of their influences.
        confidence: The interval's level.
        note: What to say beside the estimate.
    """
    if len(influence) < 2 or not math.isfinite(value):
        return Estimate(value=value, note=note)
    squares, level = influence**2, (1 + confidence) / 2
    error = math.sqrt(squares.sum() * len(squares) / (len(squares) - 1))
    # A few heavy units make the standard error itself noisy: Satterthwaite's degrees of freedom.
    quantile = float(special.stdtrit(max(effective_size(squares), 1), level))
    # Weighted rewards are skewed. Johnson's correction lengthens the side of the long tail.
    skew = float(squares @ influence / squares.sum() ** 1.5) if error else 0.0
    lean = skew * (2 * float(special.ndtri(level)) ** 2 + 1) / 6
    return Estimate(
        value=value,
        low=value - error * (quantile - min(lean, 0)),
        high=value + error * (quantile + max(lean, 0)),
        note=note,
    )


def ratio_of_sums(numerators: Array, denominators: Array) -> tuple[float, Array]:
    """Σ numerators / Σ denominators over units, and each unit's influence on it."""
    if not (total := float(denominators.sum())):
        return math.nan, np.zeros(len(numerators))
    ratio = float(numerators.sum()) / total
    return ratio, (numerators - ratio * denominators) / total


def effective_size(weights: Array) -> float:
    """Kish's (Σw)² / Σw²: how many equally weighted rows would say as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def note_on_few(rewards: Array) -> str | None:
    """A caution if few units hold most of the rewards, of which this is each unit's sum."""
    if (size := effective_size(rewards)) >= FEW_REWARDS:
        return None
    few = f"{size:.0f} reward{'s' * (round(size) != 1)}"
    return f"Rests on about {few}: the interval may be too narrow."
