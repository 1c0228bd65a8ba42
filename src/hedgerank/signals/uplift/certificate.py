"""The certified threshold: suppress only what a randomised log shows to be harmful in total."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hedgerank.signals.uplift.arguments import Floats, Groups, Indices, check_alpha, numbers
from hedgerank.signals.uplift.baselines import Thresholds
from hedgerank.signals.uplift.evidence import Evidence

CANDIDATES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)  # quantiles of the estimates
MIN_REWARDS = 10  # units with a non-zero reward, in each arm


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

    The candidates are tested in a fixed sequence, until one fails. With probability 1 - `alpha`
    over all groups together (asymptotically, for one call), what is suppressed does more harm than
    good in total.

    Args:
        uplift: Each row's estimate, by a model that has not learned from these rows.
        shown: 1 where the row was shown, and 0 where it was withheld.
        reward: The page's reward.
        propensity: The chance of being shown, for each row or for all.
        expected: The reward predicted whatever the arm, likewise not learned from these rows.
        groups: A label for each row. Each group gets a threshold of its own.
        units: An id for each row, when users, say, were randomised as a whole.
        alpha: The chance of a false claim.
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

    totals = {
        threshold: evidence.total(below)
        for threshold, below in candidates.items()
        if min(evidence.rewards(below)) >= MIN_REWARDS
    }
    strength = {key: -total / error if error else 0.0 for key, (total, error) in totals.items()}
    # The order must not depend on the arms. The best predicted power comes first.
    sequence = sorted(totals, key=lambda key: -_power(uplift, evidence, candidates[key]))
    # Half of alpha goes to these tests, and half to the bounds on the gain.
    needed = -NormalDist().inv_cdf(alpha / 2)
    if passed := list(takewhile(lambda key: strength[key] > needed, sequence)):
        best = min(passed, key=lambda key: totals[key][0])
        gain, error = -totals[best][0] / count, totals[best][1] / count
        margin = -NormalDist().inv_cdf(alpha / 2 / len(candidates)) * error
        return Verdict(
            rows=count,
            unused=unused,
            threshold=best,
            share=len(candidates[best]) / count,
            gain=gain,
            gain_low=max(0, gain - margin),
            gain_high=gain + margin,
        )

    if not totals:
        shown, withheld = evidence.rewards(candidates[max(candidates)])
        reason = (
            f"Too little evidence: where harm is estimated, {shown:,} shown and {withheld:,} "
            f"withheld {'rows' if evidence.units is None else 'units'} have a reward, and each "
            f"arm needs {MIN_REWARDS}."
        )
    elif (first := strength[sequence[0]]) <= 0:
        reason = "The rows estimated to do harm earned no less when shown than when withheld."
    else:
        reason = (
            f"The harm seen could be chance: {first:.2f} standard errors, where "
            f"{needed:.2f} are needed. More rows, or a larger share withheld, would tell."
        )
    return Verdict(rows=count, unused=unused, reason=reason)


def _power(uplift: Floats, evidence: Evidence, rows: Indices) -> float:
    """The harm that is estimated in some rows, in standard errors."""
    noise = evidence.noise[rows]
    return -uplift[rows].sum() / (math.sqrt(noise @ noise) or math.inf)


def _candidates(uplift: Floats) -> list[float]:
    """Thresholds at the candidate quantiles that each suppress a different set."""
    ordered = np.sort(uplift)
    thresholds = [threshold_below(ordered, share) for share in CANDIDATES]
    sizes = ordered.searchsorted(thresholds)
    return list({n: t for n, t in zip(sizes, thresholds, strict=True) if n}.values())


def threshold_below(ordered: Floats, share: float) -> float:
    """The threshold, capped at 0, that has a share of some ascending estimates below it.

    It lies halfway to the next higher estimate, so that rounding never moves tied rows across.
    """
    quantile = ordered[math.ceil(share * len(ordered) - 1e-6) - 1]
    higher = ordered[ordered.searchsorted(quantile, "right") :]
    return min(0.0, float(quantile + higher[0]) / 2) if len(higher) else 0.0
