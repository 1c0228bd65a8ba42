"""What a policy would earn, under the position-based model of how users read a list.

The model says that a reward is the attention that its position gets, times the item's relevance.
An item that was shown anywhere in a request then tells what it would earn in any other place, so
these estimates are far tighter than those that match the exact position.

With a the attention, q the prediction, r the reward and p the propensity, a candidate's relevance
is estimated as q, plus (r − a q) / (p Σa) if it was shown. In a shuffle of n candidates, p Σa is
the attention that an item can expect, Σa / n. A policy's value is Σ a × relevance over its places.
Without propensities, policies only reorder what was shown, and the relevance is r / a.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import RefusedError
from hedgerank.core.links import Kind
from hedgerank.evaluation.intervals import Estimate, clustered_interval, note_on_few, ratio_of_sums
from hedgerank.evaluation.off_policy import FEWEST_UNITS, require_cover
from hedgerank.evaluation.policies.reranking import Placement, Places
from hedgerank.evaluation.runs import run_numbers

REORDERED_ONLY = (
    "With no propensities and candidates, policies are judged by the labels of the rows that they "
    "put at the top of each logged list. That cannot show what items that were never shown would "
    "earn, nor fully tell a position's effect from the old ranker's skill, and choosing among all "
    "candidates moves the figures further, in both directions."
)
_LEAST_ATTENTION = 0.05  # as a share of the first position's, so that no weight is unbounded
_POSITIONS = 100  # later positions share the last one's attention


@dataclass(frozen=True, kw_only=True)
class _Reward:
    curve: Array  # by position: the mean reward for each unit of prediction
    attention: Array  # by place
    surprise: Array  # by place: what its reward adds to the shown item's predicted relevance
    note: str | None


class PositionBasedEstimator:
    """Estimates policies' rewards from the logged places, with the attention that they show.

    Args:
        places: The logged places.
        kinds: The kind of each task. A reward that can be negative gets equal attention everywhere.

    Raises:
        RefusedError: The log cannot tell policies apart.
    """

    def __init__(self, places: Places, kinds: Mapping[str, Kind]) -> None:
        logged, self._places = places.logged, places
        self.reorders = logged.propensity is None
        self._request = request = run_numbers(logged.request)
        weight = (np.bincount(request, logged.weight) / np.bincount(request))[request]
        position = np.zeros(len(places)) if logged.position is None else logged.position
        self._position = (position - position.min(initial=1)).clip(0, _POSITIONS - 1).astype(int)
        self._propensity = np.ones(len(places)) if logged.propensity is None else logged.propensity
        self._random = self._propensity < 1  # the other places were certain, as pinned ones are
        if self.reorders:
            usable = np.bincount(request)[request] > 1
        else:
            _require_whole_requests(logged.weight, weight)
            unknown = np.bincount(request, np.isnan(self._propensity))
            usable = ((np.bincount(request, self._random) > 0) & (unknown == 0))[request]
            self._propensity = np.where(usable, self._propensity, 1)
        self._weight = weight * usable
        self._counted = self._weight * places.counted
        self.requests = len(np.unique(request[self._counted > 0]))
        self._require_requests()
        units, self._unit = np.unique(logged.unit[self._counted > 0], return_inverse=True)
        self._rows, self.units = np.flatnonzero(self._counted), len(units)
        self._rewards = {
            name: self._reward(name, kinds.get(name))
            for name, rewards in logged.rewards.items()
            if np.isfinite(rewards[self._weight > 0]).any()
        }
        self._place_counts = self._by_unit(1.0)

    @property
    def rewards(self) -> list[str]:
        """The rewards for which the log has values."""
        return list(self._rewards)

    def attention(self) -> pl.DataFrame:
        """For each reward, the attention at each position as a share of that at the first."""
        return pl.DataFrame(
            {"reward": name, "position": position + 1, "attention": float(attention / first)}
            for name, reward in self._rewards.items()
            for first in reward.curve[:1]
            for position, attention in enumerate(reward.curve)
        )

    def require_cover(self, placement: Placement) -> None:
        """Raise a RefusedError unless enough users were shown what this policy would show."""
        if self.reorders:
            if self.units < FEWEST_UNITS:
                raise RefusedError(
                    f"Only {self.units:,} users or requests have a list of two rows or more, and "
                    f"{FEWEST_UNITS} are needed. Use a longer log."
                )
            return
        weights = self._of_item(placement, 1 / self._expected(np.ones(len(self._places))))
        require_cover(self._by_unit(weights), self._by_unit(placement.filled))

    def earnings(self, placement: Placement) -> Columns:
        """What a policy earns in each unit's top places. Other columns are just added up."""
        places = dict(placement.columns)
        for name, reward in self._rewards.items():
            relevance = places.get(name, placement.filled) + self._of_item(
                placement, reward.surprise
            )
            places[name] = reward.attention * relevance
        return {name: self._by_unit(column) for name, column in places.items()}

    def weights(self, name: str) -> Array:
        """How much each place counts in the `earnings` of a reward, or of another column."""
        return self._counted * (self._rewards[name].attention if name in self._rewards else 1)

    def mean(self, sums: Array, confidence: float = 0.95) -> Estimate:
        """The mean for one place, from one of the sums that `earnings` gives."""
        return clustered_interval(*ratio_of_sums(sums, self._place_counts), confidence=confidence)

    def lift(self, sums: Array, base: Array, confidence: float = 0.95) -> Estimate:
        """By how many percent a sum that `earnings` gives is above another policy's."""
        ratio = ratio_of_sums(100 * (sums - base), base * np.sign(base.sum()))
        return clustered_interval(*ratio, confidence=confidence)

    def note(self, name: str) -> str | None:
        """A caution if the log has few of a reward."""
        return self._rewards[name].note if name in self._rewards else None

    def _reward(self, name: str, kind: Kind | None) -> _Reward:
        rewards = self._places.logged.rewards[name]
        known = np.isfinite(rewards) & (self._weight > 0)
        rewards = np.where(known, rewards, 0)
        predictions = self._places.predictions.get(name, np.ones(len(rewards))) * known
        curve = np.ones(1 + self._position.max())
        if kind != "real" and rewards.min() >= 0 and rewards.any() and predictions.any():
            curve = self._curve(rewards, predictions)
        attention = curve[self._position]
        # Rows with a label stand for those without one.
        weights = np.count_nonzero(self._weight) / known.sum() / self._expected(attention)
        return _Reward(
            curve=curve,
            attention=attention,
            surprise=(rewards - attention * predictions) * weights,
            note=note_on_few(self._by_unit(np.abs(rewards) * weights)),
        )

    def _curve(self, rewards: Array, predictions: Array) -> Array:
        """Rewards over predictions by position, made to fall down the page.

        Weighting by 1 / propensity gives every position the same mix of items.
        """
        weights = self._weight * (self.reorders | self._random) / self._propensity
        earned, expected = (
            np.bincount(self._position, weights * v) for v in (rewards, predictions)
        )
        if not earned.any() or not len(seen := np.flatnonzero(expected > 0)):
            return np.ones(len(earned))
        ratios = earned[seen] / expected[seen]
        falling = isotonic_regression(ratios, weights=expected[seen], increasing=False).x
        curve = np.interp(np.arange(len(earned)), seen, falling)
        return curve.clip(min=_LEAST_ATTENTION * curve[0])

    def _expected(self, attention: Array) -> Array:
        """By place: the attention that the logging policy's choice there stands for."""
        shared = np.bincount(self._request, attention * self._random)[self._request]
        return np.where(self._random, self._propensity * shared, attention).clip(min=1e-300)

    def _of_item(self, placement: Placement, values: Array) -> Array:
        """For each place, the value of the place in which the log shows the policy's item."""
        return values[np.arange(len(values)) + placement.shift] * placement.shown

    def _by_unit(self, values: Array | float) -> Array:
        return np.bincount(self._unit, (self._counted * values)[self._rows], self.units)

    def _require_requests(self) -> None:
        if self.requests:
            return
        if self.reorders:
            raise RefusedError("No logged list has two rows to put in another order.")
        raise RefusedError(
            "Nothing in the log was left to chance: every propensity is 1 or missing. Show a share "
            "of the requests in random order, as `shuffle` in [serving] does."
        )


def _require_whole_requests(weight: Array, of_request: Array) -> None:
    if not np.allclose(weight, of_request):
        raise RefusedError(
            "The rows of one request have different weights, as when ignored rows are thinned. "
            "Use a log that has whole requests."
        )
