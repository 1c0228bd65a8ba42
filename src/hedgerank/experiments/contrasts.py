"""One arm against the control on one metric, by tea-tasting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tea_tasting as tt
from tea_tasting.aggr import Aggregates
from tea_tasting.experiment import ExperimentResult
from tea_tasting.metrics.mean import MeanResult

from hedgerank.experiments.design import Correction
from hedgerank.experiments.totals import Floats, UnitValues

ROUNDING = 1e-12
IMBALANCE_Z = 4


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """Lifts are in percent of the control. What is undefined is NaN, and `note` says why."""

    control: float = math.nan
    treatment: float = math.nan
    lift_pct: float = math.nan
    lift_low: float = math.nan
    lift_high: float = math.nan
    effect: float = math.nan
    effect_low: float = math.nan
    effect_high: float = math.nan
    p_value: float = math.nan
    p_conservative: float = math.nan  # the larger of Welch's and the pooled-variance test's
    note: str | None = None

    @property
    def ppr(self) -> float:
        """The posterior probability of a positive effect, under a flat prior."""
        return 1 - self.p_value / 2 if self.effect > 0 else self.p_value / 2


class ArmSample:
    """One arm's units. A ratio is linearised (the delta method), which makes it a mean."""

    def __init__(
        self, arm: str, values: UnitValues, covariate: Floats | None, arm_range: slice
    ) -> None:
        known = values.known[arm_range]
        chosen = slice(None) if known.all() else np.flatnonzero(known)
        self.arm = arm
        self.values = values.numerator[arm_range][chosen]
        self.covariate = None if covariate is None else covariate[arm_range][chosen]
        self.problem = None
        if len(self.values) < 2:
            self.problem = f'Arm "{arm}" has fewer than two units with a value.'
        elif values.denominator is not None:
            denominator = values.denominator[arm_range][chosen]
            if (scale := denominator.mean()) == 0:
                self.problem = f'The denominator is zero in arm "{arm}".'
            else:
                ratio = self.values.mean() / scale
                self.values = ratio + (self.values - ratio * denominator) / scale

    @property
    def mean(self) -> float:
        """The metric's value in this arm, or NaN if `problem` says why it has none."""
        return math.nan if self.problem else self.moments.mean("y")

    @cached_property
    def moments(self) -> Aggregates:
        """The means and covariances of the values, "y", and of the covariate, "x"."""
        count = len(self.values)
        columns = {"y": self.values} | ({} if self.covariate is None else {"x": self.covariate})
        means = {name: float(column.mean()) for name, column in columns.items()}
        centred = {name: column - means[name] for name, column in columns.items()}
        products = {
            (a, b): float(centred[a] @ centred[b]) / (count - 1) for a in columns for b in columns
        }
        return Aggregates(count, means, {name: products[name, name] for name in columns}, products)


def compare(
    control: ArmSample, treatment: ArmSample, *, alpha: float, conservative: bool = False
) -> Contrast:
    """Welch's test and intervals, with CUPED if the samples have a covariate.

    With skewed values and unequal arms, Welch's test overstates a fall in the smaller arm, and
    the pooled-variance test a rise. Verdicts therefore take the larger p-value.

    Args:
        control: The control's units.
        treatment: The treatment's units.
        alpha: One minus the confidence level of the intervals.
        conservative: Whether the intervals also cover those of the pooled-variance test.
    """
    means = Contrast(control=control.mean, treatment=treatment.mean)
    if problem := control.problem or treatment.problem:
        return replace(means, note=problem)
    arms = control.moments, treatment.moments
    if all(_constant(arm, "y") for arm in arms):
        none = control.mean == treatment.mean == 0
        why = "Zero throughout both arms." if none else "The value does not vary within either arm."
        return replace(means, effect=treatment.mean - control.mean, note=why)
    covariate, note = (None, None) if control.covariate is None else _usable_covariate(*arms)
    welch, pooled = (_test(*arms, covariate, alpha, pooled=pooled) for pooled in (False, True))
    tests = (welch, pooled) if conservative else (welch,)
    result = Contrast(
        control=float(welch.control),
        treatment=float(welch.treatment),
        lift_pct=100 * float(welch.rel_effect_size),
        lift_low=100 * float(np.min([test.rel_effect_size_ci_lower for test in tests])),
        lift_high=100 * float(np.max([test.rel_effect_size_ci_upper for test in tests])),
        effect=float(welch.effect_size),
        effect_low=float(min(test.effect_size_ci_lower for test in tests)),
        effect_high=float(max(test.effect_size_ci_upper for test in tests)),
        p_value=welch.pvalue,
        p_conservative=max(welch.pvalue, pooled.pvalue),
        note=note,
    )
    return checked_lift(result)


def checked_lift(result: Contrast) -> Contrast:
    """A percentage needs a positive control, and its interval a positive treatment too."""
    if min(result.control, result.treatment) > 0 and math.isfinite(result.lift_high):
        return result
    reason = "A mean is near or below zero, so read the effect instead of the lift."
    return replace(
        result,
        lift_pct=100 * result.effect / result.control if result.control > 0 else math.nan,
        lift_low=math.nan,
        lift_high=math.nan,
        note=f"{result.note} {reason}" if result.note else reason,
    )


def adjusted(p_values: Sequence[float], correction: Correction) -> list[float]:
    """P-values corrected for their number. NaN stays NaN, and is not counted."""
    defined = {str(i): {"pvalue": p} for i, p in enumerate(p_values) if not math.isnan(p)}
    if correction == "none" or not defined:
        return list(p_values)
    family = ExperimentResult(defined)
    (results,) = (
        tt.adjust_fdr(family)
        if correction == "fdr"
        else tt.adjust_fwer(family, arbitrary_dependence=True, method="bonferroni")
    ).values()
    found = {int(row["metric"]): float(row["pvalue_adj"]) for row in results.to_dicts()}
    return [found.get(i, math.nan) for i in range(len(p_values))]


def _constant(moments: Aggregates, name: str) -> bool:
    return moments.var(name) <= (ROUNDING * moments.mean(name)) ** 2


def _usable_covariate(control: Aggregates, treatment: Aggregates) -> tuple[str | None, str | None]:
    """CUPED would subtract the effect itself if the arms had changed the covariate."""
    both = control + treatment
    if _constant(both, "x"):
        return None, "No CUPED: the covariate does not vary."
    noise = math.sqrt(both.var("x") * (1 / control.count() + 1 / treatment.count()))
    if abs(control.mean("x") - treatment.mean("x")) > IMBALANCE_Z * noise:
        return None, "No CUPED: the arms differ in the covariate. Is it from before the test?"
    xy, xx, yy = (control.cov(a, b) + treatment.cov(a, b) for a, b in ("xy", "xx", "yy"))
    if xy**2 > (1 - 1e-9) * xx * yy:
        return None, "No CUPED: the covariate gives the metric away."
    return "x", None


def _test(
    control: Aggregates, treatment: Aggregates, covariate: str | None, alpha: float, *, pooled: bool
) -> MeanResult:
    test = tt.Mean(
        "y",
        covariate,
        alternative="two-sided",
        confidence_level=1 - alpha,
        equal_var=pooled,
        use_t=True,
    )
    try:
        return test.analyze_aggregates(control, treatment)
    except OverflowError:
        # The lift's interval overflows when a mean is near zero. The effect ignores a shift.
        shift = 1e6 * math.sqrt(control.var("y") + treatment.var("y"))
        result = test.analyze_aggregates(_shifted(control, shift), _shifted(treatment, shift))
        return result._replace(
            control=result.control - shift,
            treatment=result.treatment - shift,
            rel_effect_size_ci_upper=math.nan,
        )


def _shifted(moments: Aggregates, shift: float) -> Aggregates:
    means = moments.mean_ | {"y": moments.mean("y") + shift}
    return Aggregates(moments.count(), means, moments.var_, moments.cov_)
