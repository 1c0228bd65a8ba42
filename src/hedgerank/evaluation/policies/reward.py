"""What each policy would have earned in the logged places.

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

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import MISSING, combine
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.off_policy import ESTIMATORS, Estimate, PolicyValue, policy_value
from hedgerank.evaluation.policies.lists import find
from hedgerank.evaluation.policies.plan import LOGGED, OWN, Plan
from hedgerank.policy.policy import Ranking

TITLE = "What each policy would earn"
_TEXT = {"note": pl.String}


class Places:
    """The logged places, and for each policy what it would have put in them."""

    def __init__(self, config: Config, plan: Plan, log: Columns, policies: list[str]) -> None:
        """`log` has "@list", "@earned", "@chance", the ids, and perhaps "@position", "@weight"."""
        if not config.log.item:
            raise RefusedError("Items cannot be told apart. Name `item` in [log].")
        self._item, self._reward = config.log.item, str(plan.reward)
        self._kind = config.kinds.get(self._reward)
        user = log.get(config.log.user or "", np.full(count(log), MISSING))
        rows = {name: log[name] for name in ("@list", "@earned", "@chance", self._item)} | {
            "@unit": np.where(user == MISSING, log["@list"], user),
            "@weight": log.get("@weight", np.ones(count(log))),
            "@place": _places(log),
        }
        if (rows["@chance"] == 0).any():
            raise DataError("A shown item has a propensity of 0. Correct or leave out such rows.")
        self._rows = take(rows, np.argsort(rows["@list"], kind="stable"))
        self.depth = int(rows["@place"].max()) + 1
        size = count(rows)
        self._ranked, self._offered = np.zeros((2, size), bool)
        self._predicted, self._repeats = np.zeros(size), 0
        self._agrees, self._filled = ({n: np.zeros(size, bool) for n in policies} for _ in range(2))
        self._expected = {name: np.zeros(size) for name in policies}

    def add(self, rows: Columns, rankings: Mapping[str, Ranking]) -> None:
        """Take the candidates of some whole requests, with each policy's order of them."""
        lists, items, logged = rows["@list"], rows[self._item], self._rows["@list"]
        span = np.arange(
            logged.searchsorted(lists.min()), logged.searchsorted(lists.max(), "right")
        )
        which = span[find(logged[span], np.unique(lists))[1]]
        places = take(self._rows, which)
        predicted = (
            np.nan_to_num(rows[self._reward]) if self._reward in rows else np.ones(len(lists))
        )
        self._ranked[which] = True
        self._repeats += len(lists) - len(np.unique(combine(lists, items)))
        at, self._offered[which] = _pair(places["@list"], places[self._item], lists, items)
        self._predicted[which] = predicted[at]
        for name, ranking in rankings.items():
            if len(order := ranking.order):
                at, filled = _pair(
                    places["@list"], places["@place"], lists[order], ranking.rank - 1
                )
                self._filled[name][which], self._expected[name][which] = (
                    filled,
                    predicted[order[at]],
                )
                self._agrees[name][which] = filled & (items[order[at]] == places[self._item])

    def section(self, top: int, findings: list[str]) -> Section:
        """The estimates over the first `top` positions."""
        rows = self._rows
        within = rows["@place"] < top
        known = within & ~np.isnan(rows["@earned"]) & ~np.isnan(rows["@chance"])
        used = known & self._ranked & (rows["@weight"] > 0)
        if strays := int((used & ~self._offered).sum()):
            raise RefusedError(
                f"{strays:,} of {used.sum():,} shown items are not among their request's "
                "candidates. Give all the candidates that the logging policy had."
            )
        if self._repeats:
            raise RefusedError(
                f"{self._repeats:,} candidates are in their request twice. Keep one row of each."
            )
        if not used.any():
            raise RefusedError("No logged row has a reward, a propensity and candidates.")
        for reason, left in (
            ("no reward or no propensity", within & ~known),
            ("no candidates", known & ~self._ranked),
        ):
            if left.any():
                findings = [*findings, f"Left out {left.sum():,} rows with {reason}."]
        values = {name: self._value(name, used) for name in (LOGGED, *self._agrees)}
        tables = {
            "estimates": _estimates(values),
            "differences": _differences(values),
            "support": pl.DataFrame(_support(name, value) for name, value in values.items()),
        }
        about = (
            f'The mean of "{self._reward}" for each place in the top {top}, from {used.sum():,} '
            "logged places, with 95% intervals. Sentences give the doubly robust estimate."
        )
        chart = Chart(
            title=f"Estimated {self._reward} for each place",
            table="estimates",
            x="policy",
            y=("value",),
            band=("low", "high"),
            panels="estimator",
            kind="points",
        )
        verdicts = [_verdict(name, values) for name in values]
        return Section(
            title=TITLE, findings=[about, *verdicts, *findings], tables=tables, charts=[chart]
        )

    def _value(self, policy: str, used: Array) -> PolicyValue | RefusedError:
        rows = take(self._rows, used)
        reward, chance = rows["@earned"], rows["@chance"]
        options: dict[str, Any] = {"unit": rows["@unit"], "weight": rows["@weight"]}
        if policy == LOGGED:
            options |= {"target": chance, "predicted": 0, "expected": 0, "min_effective": 0}
        else:
            agrees, filled = self._agrees[policy][used], self._filled[policy][used]
            expected = self._at_position(rows, self._predicted[used], self._expected[policy][used])
            # A place that the policy leaves empty earns nothing, which needs no evidence.
            reward, expected = reward * filled, expected * filled
            options |= {
                "target": np.where(filled, agrees, chance),
                "predicted": expected,  # counts only where the two items are the same
                "expected": expected,
                "unsupported": filled & ~agrees & (chance == 1),
            }
        try:
            return policy_value(reward, logged=chance, **options)
        except RefusedError as refusal:
            return refusal

    def _at_position(self, rows: Columns, logged: Array, chosen: Array) -> Array:
        """Predictions for the `chosen` items, on a level at which those for the `logged` items
        match the mean reward at each position. That allows for position bias."""
        place, weight = rows["@place"], rows["@weight"]
        total, earned, predicted = (
            np.bincount(place, weight * values)[place] for values in (1, rows["@earned"], logged)
        )
        if self._kind in ("binary", "amount"):
            return chosen * np.divide(earned, predicted, np.ones(len(place)), where=predicted > 0)
        return chosen + (earned - predicted) / total


def _places(log: Columns) -> Array:
    """Positions from 0."""
    position = log.get("@position", np.zeros(count(log)))
    if (position % 1).any() or position.min() > 1 or position.max() > 1e6:
        raise RefusedError("Positions must be whole numbers that count from 0 or from 1.")
    place = (position - position.min()).astype(np.int64)
    if len(np.unique(combine(log["@list"], place.astype(np.uint64)))) < len(place):
        raise RefusedError(
            "A request has two rows for one position. Name `position` in [log], and keep one row "
            "for each position of a request."
        )
    return place


def _pair(lists: Array, values: Array, other_lists: Array, others: Array) -> tuple[Array, Array]:
    """For each request and value, an index at which the others have them, and whether they do."""
    keys = combine(other_lists, others.astype(np.uint64))
    order = np.argsort(keys)
    at, found = find(combine(lists, values.astype(np.uint64)), keys[order])
    return order[at], found


Values = Mapping[str, PolicyValue | RefusedError]


def _refused(note: str) -> Estimate:
    return Estimate(value=math.nan, low=math.nan, high=math.nan, note=note)


def _estimates(values: Values) -> pl.DataFrame:
    rows = [
        {"policy": name, "estimator": estimator}
        | asdict(getattr(value, estimator, None) or _refused(str(value)))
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
    return base, _refused("The log does not cover the policy.")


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
