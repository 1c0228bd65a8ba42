"""What a policy would have earned, estimated from a log that another policy wrote.

With w = target / logged, the chances that the two policies give the logged action:

    IPS               mean(w r)
    self-normalised   sum(w r) / sum(w)
    doubly robust     mean(E_target[q] + w (r - q)),  for any model q of the reward
"""

import math
from dataclasses import asdict, dataclass, field

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.evaluation.intervals import (
    Estimate,
    clustered_interval,
    effective_size,
    note_on_few,
    ratio_of_sums,
)

Floats = NDArray[np.float64]

# Weights average 1 when the log covers the policy. Chance alone does not carry them this far.
WEIGHT_TOLERANCE = 0.02
WEIGHT_STANDARD_ERRORS = 5
FEWEST_UNITS = 100
ESTIMATORS = ("ips", "self_normalised", "doubly_robust")
_ADVICE = "Log with more exploration, or study a policy nearer to the logging one."


@dataclass(frozen=True, kw_only=True)
class PolicyValue:
    """Three estimates of a policy's reward, and how much of the log stands behind them."""

    ips: Estimate
    self_normalised: Estimate
    doubly_robust: Estimate
    rows: int
    effective_rows: float
    effective_units: float
    mean_weight: float
    max_weight: float
    _sample: _Sample = field(repr=False, compare=False)
    _terms: dict[str, Floats] = field(repr=False, compare=False)  # each estimate is their mean

    def table(self) -> pl.DataFrame:
        """A row for each estimator."""
        rows = [{"estimator": name} | asdict(getattr(self, name)) for name in ESTIMATORS]
        return pl.DataFrame(rows, schema_overrides={"note": pl.String})

    def minus(self, other: PolicyValue, estimator: str = "doubly_robust") -> Estimate:
        """The paired difference from another policy that was estimated on the same rows."""
        ours, theirs = self._sample, other._sample
        if not np.array_equal(ours.units, theirs.units):
            raise DataError("A paired difference needs two estimates from the same rows.")
        if estimator not in self._terms or estimator not in other._terms:
            return _NO_MODEL
        terms = self._terms[estimator] - other._terms[estimator]
        apart = np.abs(ours.weights * ours.reward - theirs.weights * theirs.reward)
        if not apart.any():
            note = "No logged reward tells the two policies apart: no interval."
            return Estimate(value=ours.mean(terms), note=note)
        return ours.interval(terms, evidence=apart)


_NO_MODEL = Estimate(note="No reward model.")


def policy_value(
    reward: ArrayLike,
    *,
    logged: ArrayLike,
    target: ArrayLike,
    predicted: ArrayLike | None = None,
    expected: ArrayLike | None = None,
    unit: ArrayLike | None = None,
    weight: ArrayLike = 1.0,
    unsupported: ArrayLike = 0.0,
    confidence: float = 0.95,
    min_effective: float = FEWEST_UNITS,
) -> PolicyValue:
    """Estimate the target policy's mean reward. Each array has one value for each logged action.

    Args:
        reward: What the logged action earned.
        logged: The chance that the logging policy gave that action.
        target: The chance that the policy under study gives it.
        predicted: A model's reward for that action. The model must not have learned these rows.
        expected: The same model's reward, averaged over the target policy's actions.
        unit: Ids of rows that are not independent (a user, a request); intervals allow for it.
        weight: How many rows each stands for, in a log that was thinned.
        unsupported: The target's chance of an action that the logging policy never takes.
        confidence: The intervals' level.
        min_effective: The smallest effective sample size, in units, that is not refused.

    Raises:
        RefusedError: The log does not cover the policy.
    """
    if not 0 < confidence < 1:
        raise ConfigError(f"confidence must lie between 0 and 1, but is {confidence}.")
    if (predicted is None) != (expected is None):
        raise ConfigError("A doubly robust estimate needs both predicted and expected.")
    rows = np.size(reward)
    if rows == 0:
        raise DataError("The log has no rows to estimate a policy's reward from.")
    earned = _checked("reward", reward, rows)
    chance = _checked("logged", logged, rows, within=(np.finfo(float).tiny, 1))
    weights = _checked("target", target, rows, within=(0, 1)) / chance
    counts = _checked("weight", weight, rows)
    if counts.min() <= 0:
        raise DataError("Each row's weight must be above 0. Leave out the rows with none.")
    sample = _Sample(weights, earned, _numbered(unit, rows), counts / counts.mean(), confidence)
    if never := _checked("unsupported", unsupported, rows, within=(0, 1)).mean():
        raise RefusedError(
            f"The log does not cover the policy: {100 * never:.3g}% of its choices are actions "
            f"that the logging policy never takes. {_ADVICE}"
        )
    require_cover(sample.by_unit(weights), sample.by_unit(np.ones(rows)), min_effective)

    mean_weight = sample.mean(weights)
    normalised = sample.mean(weights * earned) / mean_weight
    terms = {
        "ips": weights * earned,
        "self_normalised": normalised + weights * (earned - normalised) / mean_weight,
    }
    if predicted is not None and expected is not None:
        surprise = earned - _checked("predicted", predicted, rows)
        terms["doubly_robust"] = _checked("expected", expected, rows) + weights * surprise
    return PolicyValue(
        **{
            name: sample.estimate(terms[name]) if name in terms else _NO_MODEL
            for name in ESTIMATORS
        },
        rows=rows,
        effective_rows=effective_size(weights * sample.counts),
        effective_units=effective_size(sample.by_unit(weights)),
        mean_weight=mean_weight,
        max_weight=float(weights.max()),
        _sample=sample,
        _terms=terms,
    )


@dataclass(frozen=True)
class _Sample:
    weights: Floats
    reward: Floats
    units: NDArray[np.intp]
    counts: Floats  # how many rows each stands for; 1 on average
    confidence: float

    def mean(self, values: Floats) -> float:
        return float((values * self.counts).mean())

    def by_unit(self, values: Floats) -> Floats:
        return np.bincount(self.units, values * self.counts).astype(np.float64, copy=False)

    def estimate(self, terms: Floats) -> Estimate:
        if np.ptp(self.reward[self.weights > 0]) == 0:
            note = "Every action that the policy would take had the same reward: no interval."
            return Estimate(value=self.mean(terms), note=note)
        return self.interval(terms, evidence=np.abs(self.weights * self.reward))

    def interval(self, terms: Floats, *, evidence: Floats) -> Estimate:
        """Around the mean of `terms`. `evidence` is the size of each row's reward in them."""
        value = self.mean(terms)
        influence = self.by_unit(terms - value) / len(terms)
        note = note_on_few(self.by_unit(evidence))
        return clustered_interval(value, influence, confidence=self.confidence, note=note)


def require_cover(weights: Floats, rows: Floats, min_effective: float = FEWEST_UNITS) -> None:
    """Raise a RefusedError unless importance weights are many enough, and average 1.

    Args:
        weights: The sum of each unit's importance weights.
        rows: What each of those sums should be on average.
        min_effective: The smallest effective sample size, in units, that is not refused.
    """
    size, needed = effective_size(weights), max(min_effective, 2)
    if size < needed:
        raise RefusedError(
            f"The log does not cover the policy: its {len(weights):,} users or requests have an "
            f"effective sample size of {size:.1f}, and {needed:g} is needed. {_ADVICE}"
        )
    mean, influence = ratio_of_sums(weights, rows)
    noise = WEIGHT_STANDARD_ERRORS * math.sqrt(influence @ influence)
    if abs(mean - 1) > max(noise, WEIGHT_TOLERANCE):
        raise RefusedError(
            f"The log does not cover the policy, or its propensities are wrong: the weights "
            f"average {mean:.3f} and should average 1. Check the propensities. {_ADVICE}"
        )


def _checked(
    name: str, given: ArrayLike, rows: int, *, within: tuple[float, float] | None = None
) -> Floats:
    values = _each_row(name, np.asarray(given, dtype=np.float64), rows)
    low, high = within or (-math.inf, math.inf)
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))):
        chance = "a chance above 0 and at most 1" if low > 0 else "a chance from 0 to 1"
        raise DataError(
            f"Row {bad[0] + 1}: {name} must be {chance if within else 'a finite number'}, but is "
            f"{values[bad[0]]}. Correct or leave out such rows ({len(bad):,} in all)."
        )
    return values


def _numbered(unit: ArrayLike | None, rows: int) -> NDArray[np.intp]:
    if unit is None:
        return np.arange(rows)
    return np.unique(_each_row("unit", np.asarray(unit), rows), return_inverse=True)[1]


def _each_row(name: str, values: np.ndarray, rows: int) -> np.ndarray:
    if values.shape not in ((), (rows,)):
        raise DataError(f"{name} has shape {values.shape}: give a value for each of {rows:,} rows.")
    return np.broadcast_to(values, rows)
