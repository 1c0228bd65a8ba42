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
from scipy import special

from hedgerank.core.errors import ConfigError, DataError, RefusedError

Floats = NDArray[np.float64]

# Weights average 1 when the log covers the policy. Chance alone does not carry them this far.
WEIGHT_TOLERANCE = 0.02
WEIGHT_STANDARD_ERRORS = 5
FEW_REWARDS = 20
ESTIMATORS = ("ips", "self_normalised", "doubly_robust")


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The expected reward of one row, with its interval."""

    value: float
    low: float
    high: float
    note: str | None = None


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
    _sample: "_Sample" = field(repr=False, compare=False)
    _terms: dict[str, Floats] = field(repr=False, compare=False)  # each estimate is their mean

    def table(self) -> pl.DataFrame:
        """A row for each estimator."""
        rows = [{"estimator": name} | asdict(getattr(self, name)) for name in ESTIMATORS]
        return pl.DataFrame(rows, schema_overrides={"note": pl.String})

    def minus(self, other: "PolicyValue", estimator: str = "doubly_robust") -> Estimate:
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
            return Estimate(value=ours.mean(terms), low=math.nan, high=math.nan, note=note)
        return ours.interval(terms, evidence=apart)


_NO_MODEL = Estimate(value=math.nan, low=math.nan, high=math.nan, note="No reward model.")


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
    min_effective: float = 100,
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
    _require_cover(sample, _checked("unsupported", unsupported, rows, within=(0, 1)), min_effective)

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


def effective_size(weights: Floats) -> float:
    """Kish's (Σw)² / Σw²: how many equally weighted rows would say as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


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

    def standard_error(self, terms: Floats) -> float:
        """Of the mean of `terms`, with rows of one unit free to be correlated."""
        sums = self.by_unit(terms - self.mean(terms))
        return math.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(terms)

    def estimate(self, terms: Floats) -> Estimate:
        if np.ptp(self.reward[self.weights > 0]) == 0:
            note = "Every action that the policy would take had the same reward: no interval."
            return Estimate(value=self.mean(terms), low=math.nan, high=math.nan, note=note)
        return self.interval(terms, evidence=np.abs(self.weights * self.reward))

    def interval(self, terms: Floats, *, evidence: Floats) -> Estimate:
        """Around the mean of `terms`. `evidence` is the size of each row's reward in them."""
        value = self.mean(terms)
        # A few heavy units make the standard error itself noisy: Satterthwaite's freedom.
        sums = self.by_unit(terms - value)
        freedom = effective_size(sums**2)
        quantile = float(special.stdtrit(max(freedom, 1), (1 + self.confidence) / 2))
        # Weighted rewards are skewed. Johnson's correction lengthens the side of the long tail.
        skew = float((sums**3).sum() / (sums @ sums) ** 1.5) if sums.any() else 0.0
        lean = skew * (2 * float(special.ndtri((1 + self.confidence) / 2)) ** 2 + 1) / 6
        error = self.standard_error(terms)
        rewards = effective_size(self.by_unit(evidence))
        few = f"{rewards:.0f} reward{'s' * (round(rewards) != 1)}"
        thin = f"Rests on about {few}: the interval may be too narrow."
        return Estimate(
            value=value,
            low=value - error * (quantile - min(lean, 0)),
            high=value + error * (quantile + max(lean, 0)),
            note=thin if rewards < FEW_REWARDS else None,
        )


def _require_cover(sample: _Sample, unsupported: Floats, min_effective: float) -> None:
    advice = "Log with more exploration, or study a policy nearer to the logging one."
    if unsupported.any():
        raise RefusedError(
            f"The log does not cover the policy: {100 * unsupported.mean():.3g}% of its choices "
            f"are actions that the logging policy never takes. {advice}"
        )
    size, needed = effective_size(sample.by_unit(sample.weights)), max(min_effective, 2)
    if size < needed:
        raise RefusedError(
            f"The log does not cover the policy: its {len(sample.weights):,} rows have an "
            f"effective sample size of {size:.1f}, and {needed:g} is needed. {advice}"
        )
    mean = sample.mean(sample.weights)
    noise = WEIGHT_STANDARD_ERRORS * sample.standard_error(sample.weights)
    if abs(mean - 1) > max(noise, WEIGHT_TOLERANCE):
        raise RefusedError(
            f"The log does not cover the policy, or its propensities are wrong: the weights "
            f"average {mean:.3f} and should average 1. Check the propensities. {advice}"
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
