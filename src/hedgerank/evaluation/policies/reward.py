"""What each policy would have earned, by matching the exact position.

A place is a position of a request. A policy, choosing among the request's candidates, puts one
item there; where that is the logged item, its reward counts 1 / propensity times. This assumes that
an item's reward depends on its position, but not on its neighbours.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import RefusedError
from hedgerank.core.links import Kind
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.intervals import Estimate
from hedgerank.evaluation.off_policy import ESTIMATORS, PolicyValue, policy_value
from hedgerank.evaluation.policies.plan import LOGGED, OWN
from hedgerank.evaluation.policies.reranking import Placement, Places

TITLE = "What each policy would earn"
_TEXT = {"note": pl.String}

Values = Mapping[str, PolicyValue | RefusedError]


def reward_section(
    places: Places, placements: Mapping[str, Placement], reward: str, kind: Kind | None
) -> Section:
    """Each policy's mean reward for a top place. Raises a RefusedError if the log cannot tell."""
    logged, findings = places.logged, []
    if logged.propensity is None:
        raise RefusedError(
            "It needs each request's `candidates`, or a catalogue, and a `propensity`: the log's "
            "column with the chance of that item at that position."
        )
    earned = logged.rewards.get(reward, np.full(len(places), np.nan))
    known = places.counted & ~np.isnan(earned) & ~np.isnan(logged.propensity)
    if not (used := known & (logged.weight > 0)).any():
        raise RefusedError("No logged row has a reward, a propensity and candidates.")
    if left := (places.counted & ~known).sum():
        findings.append(f"Left out {left:,} rows with no reward or no propensity.")
    places = places.take(used)
    values = {LOGGED: _value(places, None, reward, kind)}
    values |= {n: _value(places, each.take(used), reward, kind) for n, each in placements.items()}
    tables = {
        "estimates": _estimates(values),
        "differences": _differences(values),
        "support": pl.DataFrame(_support(name, value) for name, value in values.items()),
    }
    about = (
        f'The mean of "{reward}" for each place in the top {places.place.max() + 1}, from '
        f"{len(places):,} logged places, with 95% intervals. Sentences give the doubly robust "
        "estimate."
    )
    chart = Chart(
        title=f"Estimated {reward} for each place",
        table="estimates",
        x="policy",
        y=("value",),
        band=("low", "high"),
        panels="estimator",
        kind="points",
    )
    findings = [about, *(_verdict(name, values) for name in values), *findings]
    return Section(title=TITLE, findings=findings, tables=tables, charts=[chart])


def _value(
    places: Places, placement: Placement | None, name: str, kind: Kind | None
) -> PolicyValue | RefusedError:
    """The value of a policy, or with no placement that of the logging policy."""
    reward, propensity = places.logged.rewards[name], places.logged.propensity
    assert propensity is not None
    options: dict[str, Any] = {"unit": places.logged.unit, "weight": places.logged.weight}
    if placement is None:
        options |= {"target": propensity, "predicted": 0, "expected": 0, "min_effective": 0}
    else:
        filled, agrees = placement.filled, placement.shown & (placement.shift == 0)
        chosen = placement.columns.get(name, np.ones(len(places)))
        # A place that the policy leaves empty earns nothing, which needs no evidence.
        reward, expected = reward * filled, _at_position(places, chosen, name, kind) * filled
        options |= {
            "target": np.where(filled, agrees, propensity),
            "predicted": expected,  # counts only where the two items are the same
            "expected": expected,
            "unsupported": filled & ~agrees & (propensity == 1),
        }
    try:
        return policy_value(reward, logged=propensity, **options)
    except RefusedError as refusal:
        return refusal


def _at_position(places: Places, chosen: Array, name: str, kind: Kind | None) -> Array:
    """The `chosen` items' predictions, allowing for position bias.

    They are put on a level at which the logged items' match the mean reward at each position.
    """
    place, logged = places.place, places.logged
    total, earned, predicted = (
        np.bincount(place, logged.weight * values)[place]
        for values in (1, logged.rewards[name], places.predictions.get(name, 1))
    )
    if kind in ("binary", "amount"):
        return chosen * np.divide(earned, predicted, np.ones(len(place)), where=predicted > 0)
    return chosen + (earned - predicted) / total


def _estimates(values: Values) -> pl.DataFrame:
    rows = [
        {"policy": name, "estimator": estimator}
        | asdict(getattr(value, estimator, None) or Estimate(note=str(value)))
        for name, value in values.items()
        for estimator in ESTIMATORS
    ]
    return pl.DataFrame(rows, schema_overrides=_TEXT)


def _difference(values: Values, name: str, estimator: str) -> tuple[str, Estimate]:
    """The model's own policy is set against the logged one, and the others against the model's."""
    base = LOGGED if name == OWN or isinstance(values[OWN], RefusedError) else OWN
    first, second = values[name], values[base]
    if isinstance(first, PolicyValue) and isinstance(second, PolicyValue):
        return base, first.minus(second, estimator)
    return base, Estimate(note="The log does not cover the policy.")


def _differences(values: Values) -> pl.DataFrame:
    rows = []
    for name in list(values)[1:]:
        for estimator in ESTIMATORS:
            base, gap = _difference(values, name, estimator)
            rows.append({"policy": name, "minus": base, "estimator": estimator} | asdict(gap))
    return pl.DataFrame(rows, schema_overrides=_TEXT)


def _support(name: str, value: PolicyValue | RefusedError) -> dict[str, Any]:
    figures = ("effective_rows", "effective_units", "mean_weight", "max_weight")
    return {"policy": name} | {figure: getattr(value, figure, math.nan) for figure in figures}


def _verdict(name: str, values: Values) -> str:
    if isinstance(value := values[name], RefusedError):
        return f'No estimate for "{name}". {value}'
    own = value.doubly_robust
    said = f"{own.value:.4g} ({own.low:.4g} to {own.high:.4g})"
    if name == LOGGED:
        return f"The logging policy earned {said}."
    base, gap = _difference(values, name, "doubly_robust")
    if note := own.note or gap.note:
        return f'"{name}" would earn about {own.value:.4g}. {note}'
    side = "more than" if gap.low > 0 else "less than" if gap.high < 0 else "no clear change from"
    return (
        f'"{name}" would earn {said}: {side} "{base}", at {gap.value:+.3g} '
        f"({gap.low:+.3g} to {gap.high:+.3g})."
    )
