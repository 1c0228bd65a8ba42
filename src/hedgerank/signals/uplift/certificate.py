"""The certified threshold: suppress only what a randomised log shows to be harmful in total.

With a whether the row was shown, e the chance of that, y the reward and m its expectation, the
pseudo-outcome ``psi = (a - e)(y - m) / (e(1 - e))`` has the row's uplift as its mean, whatever m.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hedgerank.errors import DataError
from hedgerank.signals.uplift.baselines import (
    Flags,
    Floats,
    Groups,
    Indices,
    Thresholds,
    keys,
    numbers,
)
from hedgerank.signals.uplift.conformal import check_alpha

CANDIDATES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)  # quantiles of the estimates
MIN_REWARDS = 10  # units with a non-zero reward, in each arm
FALSE_ALARM = 1e-6  # the most that a sound log risks in one check of its assignment
MAX_UNITS = 200_000  # that check follows a sample of this many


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
    ) -> "Evidence":
        """`expected` is m; a good one narrows every interval. By default it is the mean reward."""
        arm, chance = _arms(shown, propensity)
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


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The outcome for one group. The gain is reward per randomised row of the group."""

    rows: int  # randomised
    unused: int  # with propensity 0 or 1
    threshold: float = -math.inf
    share: float = 0.0
    gain: float = 0.0
    gain_low: float = 0.0  # a bound that allows for the choice among thresholds and groups
    gain_high: float = 0.0
    reason: str | None = None  # why nothing is suppressed


@dataclass(frozen=True, kw_only=True)
class Certificate(Thresholds):
    """Certified thresholds, and the verdict behind each."""

    verdicts: Mapping[Hashable, Verdict]

    def table(self) -> pl.DataFrame:
        """A row for each group."""
        rows = [{"group": label} | vars(verdict) for label, verdict in self.verdicts.items()]
        return pl.DataFrame(rows, infer_schema_length=None)


def certify(
    uplift: ArrayLike,
    *,
    shown: ArrayLike,
    reward: ArrayLike,
    propensity: ArrayLike,
    expected: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    units: ArrayLike | None = None,
    alpha: float = 0.05,
) -> Certificate:
    """For each group, the threshold on `uplift` that gains most among those proven to gain.

    With probability 1 - `alpha` over all groups together (asymptotically, for one call), what is
    suppressed does more harm than good in total. Neither `uplift` nor `expected` may have learned
    from these rows. Give `units` when users, say, were randomised as a whole.
    """
    check_alpha(alpha)
    evidence = Evidence.of(shown, reward, propensity, expected=expected, units=units)
    uplift = numbers("uplift", uplift, len(evidence.shown))
    members = Groups.of(groups, len(uplift)).members()
    usable = {label: rows[evidence.randomised[rows]] for label, rows in members.items()}
    # A group that could not pass, whatever its arms and rewards, spends none of alpha.
    tested = sum((uplift[rows] < 0).sum() >= 2 * MIN_REWARDS for rows in usable.values())
    verdicts = {
        label: _judge(uplift, evidence, rows, len(members[label]), alpha / max(1, tested))
        for label, rows in usable.items()
    }
    thresholds = {label: verdict.threshold for label, verdict in verdicts.items()}
    return Certificate(by_group=thresholds, pooled=groups is None, verdicts=verdicts)


def _judge(uplift: Floats, evidence: Evidence, rows: Indices, size: int, alpha: float) -> Verdict:
    count, unused = len(rows), size - len(rows)
    if reason := evidence.lack(rows):
        return Verdict(rows=count, unused=unused, reason=reason)
    own = uplift[rows]
    candidates = {threshold: rows[own < threshold] for threshold in _candidates(own)}
    if not candidates:
        return Verdict(rows=count, unused=unused, reason="No row is estimated to do harm.")

    needed = -NormalDist().inv_cdf(alpha / len(candidates))
    totals = {
        threshold: evidence.total(below)
        for threshold, below in candidates.items()
        if min(evidence.rewards(below)) >= MIN_REWARDS
    }
    strength = {key: -total / error if error else 0.0 for key, (total, error) in totals.items()}
    if passed := [key for key in totals if strength[key] > max(0, needed)]:
        best = min(passed, key=lambda key: totals[key][0])
        gain, margin = -totals[best][0] / count, needed * totals[best][1] / count
        return Verdict(
            rows=count,
            unused=unused,
            threshold=best,
            share=len(candidates[best]) / count,
            gain=gain,
            gain_low=gain - margin,
            gain_high=gain + margin,
        )

    if not totals:
        shown, withheld = evidence.rewards(candidates[max(candidates)])
        reason = (
            f"Too little evidence: where harm is estimated, {shown:,} shown and {withheld:,} "
            f"withheld {'rows' if evidence.units is None else 'units'} have a reward, and each "
            f"arm needs {MIN_REWARDS}."
        )
    elif (most := max(strength.values())) <= 0:
        reason = "The rows estimated to do harm earned no less when shown than when withheld."
    else:
        reason = (
            f"The harm seen could be chance: at most {most:.2f} standard errors, where "
            f"{needed:.2f} are needed. More rows, or a larger share withheld, would tell."
        )
    return Verdict(rows=count, unused=unused, reason=reason)


def _candidates(uplift: Floats) -> list[float]:
    """Thresholds at the candidate quantiles, capped at 0, that each suppress a different set.

    Each lies halfway to the next higher estimate, so that rounding never moves tied rows across.
    """
    ordered = np.append(np.sort(uplift), np.inf)
    quantiles = ordered[np.ceil(np.multiply(CANDIDATES, len(uplift))).astype(np.intp) - 1]
    thresholds = np.minimum(0, (quantiles + ordered[ordered.searchsorted(quantiles, "right")]) / 2)
    sizes = ordered.searchsorted(thresholds)
    return list({n: float(t) for n, t in zip(sizes, thresholds, strict=True) if n}.values())


@dataclass(frozen=True)
class Assignment:
    """Running sums that tell whether a log was randomised as it says: add chunks, then `check`.

    With units, each counts once however many rows and chunks it spans, so neither a heavy user nor
    one who returns more often when shown can raise an alarm. Rows likely to be shown are summed
    apart from the others, so that opposite faults cannot cancel.
    """

    sums: pl.DataFrame = field(default_factory=pl.DataFrame)
    unused: int = 0  # rows with propensity 0 or 1

    @classmethod
    def of(
        cls, shown: ArrayLike, propensity: ArrayLike, units: ArrayLike | None = None
    ) -> "Assignment":
        """The sums of one chunk."""
        arm, chance = _arms(shown, propensity)
        rows = pl.DataFrame(
            {"likely": chance >= 0.5, "shown": arm.astype(np.float64), "chance": chance}
        ).with_columns(variance=pl.col("chance") * (1 - pl.col("chance")), rows=1.0)
        if units is not None:
            rows = rows.with_columns(unit=keys("units", units, len(arm)).cast(pl.String).hash())
        randomised = rows.filter(pl.col("variance") > 0)
        return cls(_summed(randomised), len(rows) - len(randomised))

    def __add__(self, other: "Assignment") -> "Assignment":
        parts = [sums for sums in (self.sums, other.sums) if sums.width]
        return Assignment(
            _summed(pl.concat(parts)) if parts else self.sums, self.unused + other.unused
        )

    def check(self, *, both_arms: bool = True) -> None:
        """Raise a DataError with the cause. A small update may lack an arm: unset `both_arms`."""
        if self.sums.is_empty():
            if both_arms:
                raise DataError(
                    "No row was randomised: none has a propensity between 0 and 1. "
                    "Withhold a small share of items at random, and log the chance of being shown."
                )
            return
        if both_arms and (shown := self.sums["shown"].sum()) in (0, self.sums["rows"].sum()):
            raise DataError(
                f"Every randomised row was {'shown' if shown else 'withheld'}, and uplift needs "
                "both arms. Check `shown`, and that the log keeps the rows of the other arm."
            )
        sums, what = self.sums, "rows"
        if "unit" in sums.columns:
            share = pl.col("shown", "chance", "variance", "rows") / pl.col("rows")
            sums, what = _summed(sums.select("likely", share)), "units"
        level = math.log(4 / FALSE_ALARM)  # Bernstein's bound, on both sides of both sums
        for part in sums.sort("likely").iter_rows(named=True):
            limit = level / 3 + math.sqrt(level**2 / 9 + 2 * level * part["variance"])
            if abs(part["shown"] - part["chance"]) > limit:
                raise DataError(
                    f"{part['shown'] / part['rows']:.1%} of {part['rows']:,.0f} {what} were shown, "
                    f"but their propensity says {part['chance'] / part['rows']:.1%}. Check that "
                    "`propensity` is the chance of being shown, that no rows of one arm were "
                    "dropped, and that `unit` names what was randomised."
                )


def check_assignment(
    shown: ArrayLike, propensity: ArrayLike, units: ArrayLike | None = None
) -> None:
    """Refuse a log with one arm, or one that contradicts its propensity. See `Assignment`."""
    Assignment.of(shown, propensity, units).check()


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    if "unit" not in rows.columns:
        return rows.group_by("likely").sum()
    return rows.group_by("likely", "unit").sum().bottom_k(MAX_UNITS, by=["unit", "likely"])


def _arms(shown: ArrayLike, propensity: ArrayLike) -> tuple[Flags, Floats]:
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
                f"{rule}, but the row at index {row} has shown = {arm[row]:g} and "
                f"propensity = {chance[row]:g}."
            )
    return arm == 1, chance
