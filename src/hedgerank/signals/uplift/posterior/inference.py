"""From sums to a Gaussian posterior, with prior variances found by empirical Bayes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.signals.uplift.posterior.sums import Totals

_INTERCEPT_VARIANCE, _FIRST_VARIANCE = 0.2**2, 0.1**2
_USUAL_EFFECT = 0.05  # counts as one more term of every family
_SIZE_SCALE = 0.4  # showing is expected to move a reward's size less than its chance
_ROUNDS = 10


class Directions(NamedTuple):
    """Sums along directions in which they are independent of each other."""

    axes: Array  # [terms, directions]
    score: Array
    information: Array


@dataclass(frozen=True)
class Posterior:
    """The coefficients of the terms."""

    mean: Array
    covariance: Array
    priors: Array  # the prior variance of each family


def directions(totals: Totals) -> Directions:
    """The sums along their principal axes, each divided by its design effect.

    That is the score's measured variance over the variance that independent rows would give, and
    at least 1. It makes a unit with many rows, or one huge reward, count for no more than it says.
    """
    information, axes = np.linalg.eigh(totals.information)
    informative = information > 1e-6 * max(information[-1], 1e-6)
    information, axes = information[informative], axes[:, informative]
    measured = np.square(totals.sketches @ axes).sum(axis=1).max(axis=0)
    design_effect = np.maximum(1, measured / information)
    return Directions(axes, totals.score @ axes / design_effect, information / design_effect)


def posterior(
    totals: Totals, families: Array, baseline: Array, occurrence: Posterior | None = None
) -> Posterior:
    """The posterior of one outcome.

    The baseline is learned from all rows, so it is far more precise than the effect. Whatever
    showing does to the shown rows is part of it. So besides a free coefficient for each term, each
    family gets one for the pattern that the baseline has there: 1 if all of that pattern is the
    effect of showing, and 0 if none is.

    Args:
        totals: The outcome's sums.
        families: Each term's family, counted from 0 for the intercept.
        baseline: Each term's weight in the outcome's baseline.
        occurrence: If the outcome is the size of a reward, the posterior of its occurrence. That
            effect is one more pattern, since lost orders may be made up for by larger ones.
    """
    scale = _SIZE_SCALE if occurrence else 1.0
    patterns = scale * baseline[:, None] * (families[:, None] == np.arange(1, families.max() + 1))
    if occurrence:
        patterns = np.column_stack([patterns, occurrence.mean])
    design = np.hstack([np.eye(len(families)), patterns])
    axes, score, information = directions(totals)
    axes = design.T @ axes
    score, precision = axes @ score, (axes * information) @ axes.T

    priors, free = np.full(families.max() + 1, _FIRST_VARIANCE), slice(len(families))
    for rounds_left in reversed(range(_ROUNDS)):
        priors[0] = _INTERCEPT_VARIANCE
        variances = np.append(priors[families], np.ones(patterns.shape[1]))
        covariance = np.linalg.inv(precision + np.diag(1 / variances))
        mean = covariance @ score
        if rounds_left:
            squares = np.bincount(families, mean[free] ** 2) + (scale * _USUAL_EFFECT) ** 2
            determined = np.bincount(families, (1 - covariance.diagonal() / variances)[free])
            priors = squares / (1 + determined)
    return Posterior(design @ mean, design @ covariance @ design.T, priors)
