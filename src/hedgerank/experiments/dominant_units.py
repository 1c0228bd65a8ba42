"""Finding the few units, such as a bot or a test account, that decide a comparison alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hedgerank.core.outliers import outlier_limit
from hedgerank.experiments.contrasts import ArmSample, Contrast, compare
from hedgerank.experiments.totals import Floats, UnitValues
from hedgerank.experiments.units import UnitTable

MOST_UNITS = 10
_ALPHA = 0.05  # the level of the intervals by which the outliers' influence is judged


@dataclass(frozen=True, kw_only=True)
class DominantUnits:
    """The outliers of one comparison, most extreme first, and its result with and without them."""

    metric: str
    arm: str
    indices: list[int]
    with_them: Contrast
    without_them: Contrast


def dominant_units(
    table: UnitTable, metric: str, values: UnitValues, covariate: Floats | None
) -> Iterator[DominantUnits]:
    """The outliers of each treatment and the control, where they change the comparison.

    They change it if they move the effect out of the 95% interval that it has without them, or
    make that interval over twice as wide.
    """

    def contrast(arm: str, among: UnitValues) -> Contrast:
        control, treatment = (
            ArmSample(name, among, covariate, table.arm_ranges[name])
            for name in (table.control, arm)
        )
        return compare(control, treatment, alpha=_ALPHA)

    for arm in table.treatments:
        indices = _outliers(values, np.r_[table.arm_ranges[table.control], table.arm_ranges[arm]])
        if not len(indices):
            continue
        others = np.ones(len(values.known), bool)
        others[indices] = False
        with_them, without_them = contrast(arm, values), contrast(arm, values.among(others))
        margin = _margin(without_them)
        if abs(with_them.effect - without_them.effect) > margin or _margin(with_them) > 2 * margin:
            yield DominantUnits(
                metric=metric,
                arm=arm,
                indices=indices.tolist(),
                with_them=with_them,
                without_them=without_them,
            )


def _outliers(values: UnitValues, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """The most extreme outliers among these units, in either the numerator or the denominator."""
    indices = indices[values.known[indices]]
    sums = (part[indices] for part in values.parts)
    excess = np.maximum.reduce([np.abs(part) / outlier_limit(part) for part in sums], dtype=float)
    outliers = np.flatnonzero(excess > 1)
    return indices[outliers[np.argsort(-excess[outliers])[:MOST_UNITS]]]


def _margin(contrast: Contrast) -> float:
    """Half the width of the effect's interval, which is zero where nothing varies."""
    margin = contrast.effect_high - contrast.effect
    return 0.0 if math.isnan(margin) else margin
