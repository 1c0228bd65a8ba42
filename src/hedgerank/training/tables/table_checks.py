"""Comparing what a new table says of some ids with what the model knew of them."""

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import mix
from hedgerank.features.attributes import is_missing
from hedgerank.training.checks.feed_limits import LARGEST_FACTOR

FEWEST_IDS = 20  # too many to change together by chance

_LEAST_AGREEMENT = 0.6
_SAME_FACTOR = 1.25  # within which ids count as multiplied by one factor


def agreements(before: Columns, after: Columns) -> dict[str, bool]:
    """For each column that tells ids apart, whether the ids have kept their values in the main.

    Numbers may drift, as counts and prices do, so they are compared by rank correlation. Other
    values are compared by Cohen's kappa: how often they are equal, beyond chance.
    """
    found = {}
    for name in before:
        old, new = _known_in_both(before[name], after[name])
        if len(old) < FEWEST_IDS:
            continue
        if old.dtype.kind == "f":
            agreement = _rank_correlation(*(c if c.ndim == 1 else c[:, 0] for c in (old, new)))
        else:
            agreement = _kappa(*(c if c.ndim == 1 else mix(c).sum(axis=1) for c in (old, new)))
        if agreement is not None:
            found[name] = agreement >= _LEAST_AGREEMENT
    return found


def change_of_unit(before: Array, after: Array) -> float | None:
    """The factor by which most ids' numbers were multiplied, if there is one and it is large."""
    old, new = _known_in_both(before, after)
    nonzero = (old != 0) & (new != 0)
    if np.count_nonzero(nonzero) < FEWEST_IDS:
        return None
    changes = np.log(np.abs(new[nonzero])) - np.log(np.abs(old[nonzero]))
    typical = np.median(changes)
    is_shared = np.median(np.abs(changes - typical)) < np.log(_SAME_FACTOR)
    return float(np.exp(typical)) if is_shared and abs(typical) > np.log(LARGEST_FACTOR) else None


def _known_in_both(before: Array, after: Array) -> tuple[Array, Array]:
    known = ~is_missing(before) & ~is_missing(after)
    return before[known], after[known]


def _rank_correlation(old: Array, new: Array) -> float | None:
    if not (_varies(old) and _varies(new)):
        return None
    return float(np.corrcoef(pl.Series(old).rank(), pl.Series(new).rank())[0, 1])


def _kappa(old: Array, new: Array) -> float | None:
    """None also where the values are new ones, and so cannot have come from other ids."""
    if not (_varies(old) and _varies(new)) or np.isin(new, old).mean() < 0.1:
        return None
    _, codes = np.unique(np.concatenate([old, new]), return_inverse=True)
    shares = [np.bincount(each, minlength=len(codes)) / len(old) for each in np.split(codes, 2)]
    by_chance = shares[0] @ shares[1]
    return float((np.mean(old == new) - by_chance) / (1 - by_chance))


def _varies(values: Array) -> bool:
    """Whether enough ids differ from the commonest value to show an agreement."""
    return len(values) - int(np.unique(values, return_counts=True)[1].max()) >= FEWEST_IDS / 2
