"""Conformal confidence suppression (CoCo; Qin et al., SIGIR 2026), for estimates from any library.

A row is suppressed when its estimated uplift is below ``scale * quantile``, where the quantile is
that of ``(estimate - reference) / scale`` over the calibration rows.

- The reference is an observed uplift (alpha variants) or the mean estimate (beta variants).
- The scale is 1 (CoCo-1), the numerator's standard deviation in the row's group (CoCo-M), or the
  row's standard deviation over several models (CoCo-F).

Only the alpha variants promise anything: a row with a positive observed uplift is suppressed with
probability at most `alpha`. The beta variants cut off the lowest estimates, harmful or not.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hedgerank.core.errors import ConfigError, DataError, suggest
from hedgerank.signals.uplift.arguments import Flags, Floats, Groups, check_alpha, numbers
from hedgerank.signals.uplift.baselines import Thresholds

Variant = Literal["1-alpha", "1-beta", "M-alpha", "M-beta", "F-alpha", "F-beta"]
Prediction = Literal["main", "mean", "median"]
Centre = Literal["rows", "models"]

ROUNDING = 1e-12  # a spread below this share of the values' size is only rounding error
NEEDS_OBSERVED = (
    "needs each row's observed uplift, and a logged row has none: it was shown or it was not. "
    "Pass paired or pooled estimates as observed=, or use a beta variant or the certified rule."
)


@dataclass(frozen=True, kw_only=True)
class Conformal:
    """A calibrated rule. A row with no scale (unseen group, zero spread) is never suppressed."""

    variant: Variant
    quantile: float  # -inf when there were too few rows
    rows: int  # calibration rows that had a scale
    scales: Mapping[Hashable, float] = field(default_factory=dict)  # by group, for CoCo-M
    prediction: Prediction = "main"
    reason: str | None = None  # why nothing is suppressed

    @property
    def by_group(self) -> dict[Hashable, float]:
        """The thresholds of CoCo-M, or that of CoCo-1 under None. Those of CoCo-F go by row."""
        if self.variant[0] == "1":
            return {None: self.quantile}
        return {label: scale * self.quantile for label, scale in self.scales.items()}

    def thresholds(self, uplift: ArrayLike, *, groups: ArrayLike | None = None) -> Floats:
        """Each row's threshold, for `uplift` shaped as in calibration."""
        return self._apply(uplift, groups)[1]

    def suppress(self, uplift: ArrayLike, *, groups: ArrayLike | None = None) -> Flags:
        """Whether each row is to be withheld."""
        estimate, thresholds = self._apply(uplift, groups)
        return estimate < thresholds

    def _apply(self, uplift: ArrayLike, groups: ArrayLike | None) -> tuple[Floats, Floats]:
        if self.variant[0] == "F":
            estimate, scale = _summarise(_ensemble(uplift), self.prediction)
            never = np.full(len(scale), -np.inf)
            return estimate, np.multiply(scale, self.quantile, out=never, where=scale > 0)
        estimate = numbers("uplift", uplift)
        groups = groups if self.variant[0] == "M" else None
        return estimate, Thresholds(by_group=self.by_group).thresholds(len(estimate), groups=groups)


def coco(
    uplift: ArrayLike,
    *,
    variant: Variant = "1-beta",
    alpha: float = 0.05,
    observed: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    mirror: bool = False,
    prediction: Prediction = "main",
    centre: Centre = "rows",
) -> Conformal:
    """Calibrate a CoCo rule on rows that the estimates did not learn from.

    `uplift` has a value for each row; for CoCo-F it is [rows, models], the main model first, and
    `prediction` says which is the estimate. `centre="models"` centres F-beta on the row's own
    models, not on all rows. Only CoCo-M reads `groups`; one too small for `alpha` gets no scale.
    `mirror` guards against suppressing too little, with the 1 - alpha quantile.
    """
    check_alpha(alpha)
    _check_choice("variant", variant, get_args(Variant))
    _check_choice("prediction", prediction, get_args(Prediction))
    _check_choice("centre", centre, get_args(Centre))
    beta = variant.endswith("beta")
    if not beta and observed is None:
        raise ConfigError(f"CoCo-{variant} {NEEDS_OBSERVED}")
    if variant == "F-beta" and (prediction, centre) == ("mean", "models"):
        raise ConfigError('The models\' mean centred on itself is always 0. Set centre = "rows".')

    if variant[0] == "F":
        models = _ensemble(uplift)
        estimate, scale = _summarise(models, prediction)
    else:
        estimate = numbers("uplift", uplift)
    if not beta and observed is not None:
        scores = estimate - numbers("observed", observed, len(estimate))
    elif variant[0] == "M":
        scores = estimate  # centred within each group below
    elif variant[0] == "F" and centre == "models":
        scores = estimate - models.mean(axis=1)
    else:
        scores = estimate - estimate.sum() / max(1, len(estimate))

    scales: dict[Hashable, float] = {}
    if variant[0] == "M":
        scores, scales = _scale_by_group(scores, Groups.of(groups, len(scores)), alpha, centre=beta)
    elif variant[0] == "F":
        scores = scores[scale > 0] / scale[scale > 0]

    quantile, reason = conformal_quantile(scores, alpha, upper=mirror), None
    if quantile == -np.inf:
        reason = (
            f"Only {len(scores):,} of {len(estimate):,} calibration rows have a usable score, and "
            f"alpha = {alpha:g} needs {math.ceil(1 / alpha - 1):,}. Rows with no spread, or in a "
            "group smaller than that, have none."
        )
    return Conformal(
        variant=variant,
        quantile=quantile,
        rows=len(scores),
        scales=scales,
        prediction=prediction,
        reason=reason,
    )


def conformal_quantile(scores: Floats, alpha: float, *, upper: bool = False) -> float:
    """The score that a new one falls below (with `upper`, above) with probability at most `alpha`.

    With too few scores for that, -inf on either side, so that nothing is suppressed.
    """
    rank = _rank(len(scores), alpha)
    if rank < 1:
        return -np.inf
    place = len(scores) - rank if upper else rank - 1
    return float(np.partition(scores, place)[place])


def _check_choice(name: str, value: str, known: tuple[str, ...]) -> None:
    if value not in known:
        raise ConfigError(f'CoCo has no {name} "{value}". {suggest(value, known)}')


def _rank(rows: int, alpha: float) -> int:
    return min(rows, math.floor(alpha * (rows + 1) + 1e-9))  # 0.29 * 100 is just under 29


def _ensemble(uplift: ArrayLike) -> Floats:
    models = numbers("uplift", uplift, ndim=2)
    if models.shape[1] < 2:
        raise DataError("CoCo-F needs the estimates of two or more models. For one, use CoCo-1.")
    return models


def _summarise(models: Floats, prediction: Prediction) -> tuple[Floats, Floats]:
    """Each row's estimate, and its standard deviation over the models."""
    main, spread = models[:, 0], models.std(axis=1, ddof=1)
    spread[spread <= ROUNDING * np.abs(main)] = 0
    if prediction == "main":
        return main, spread
    return (models.mean(axis=1) if prediction == "mean" else np.median(models, axis=1)), spread


def _scale_by_group(
    errors: Floats, groups: Groups, alpha: float, *, centre: bool
) -> tuple[Floats, dict[Hashable, float]]:
    """The standardised errors of the groups that have a scale, and those scales."""
    scores, scales = [np.zeros(0)], {}
    for label, rows in groups.members().items():
        if len(rows) < 2 or _rank(len(rows), alpha) < 1:
            continue
        own = errors.take(rows)
        mean = own.mean()
        own -= mean
        scale = math.sqrt(own @ own / (len(own) - 1))
        if scale > ROUNDING * abs(mean):
            scales[label] = scale
            if not centre:
                own += mean
            own /= scale
            scores.append(own)
    return np.concatenate(scores), scales
