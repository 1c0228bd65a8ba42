"""The policies that `tune` chooses among: today's, with other weights and settings of steps."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.evaluation.tuning.objective import Direction
from hedgerank.policy.policy import Policy
from hedgerank.policy.step import Step
from hedgerank.policy.steps.boost import Boost
from hedgerank.policy.steps.explore import Explore
from hedgerank.policy.steps.filter import Filter
from hedgerank.policy.steps.reweight import Reweight

_REACH = 2  # a term may spread the scores so many times as far as today's whole value does
_GROWTH = 3  # a weight that is no metric's may grow so many times


@dataclass(frozen=True)
class Setting:
    """One number of a policy, and the range in which it is searched."""

    step: int | None  # its index, or None for a weight of the value
    key: str
    today: float
    low: float
    high: float


class SearchSpace:
    """Maps the points of the unit cube to policies.

    The value may weigh today's terms and the metrics of the objective. By the model's predictions,
    no other task could help. Of the steps, `boost`, `filter` and `reweight` are tuned. The others
    are rules, or pay in later visits, which a log of single requests cannot show.

    Args:
        today: The policy to start from.
        directions: The metrics, each with the sign of a weight that would help it.
        fixed: Terms of the value, and steps such as "step1", to leave as they are.
        columns: The terms and the steps' signals, for a sample of the candidates.
        request: The request of each of those candidates.
    """

    def __init__(
        self,
        today: Policy,
        directions: Sequence[tuple[str, Direction]],
        fixed: Collection[str],
        columns: Columns,
        request: Array,
    ) -> None:
        self._today, self._metrics = today, [metric for metric, _ in directions]
        self._terms = list(dict.fromkeys([*today.value, *self._metrics]))
        within = [_within_requests(columns[name], request) for name in self._terms]
        self._covariance = np.atleast_2d(np.cov(within, bias=True))
        self._spread = self._spread_of(today.value) or 1.0
        # `explore` acts through its task's weight, so changing that would tune it after all.
        fixed = {*fixed, *(step.task for step in today.steps if isinstance(step, Explore))}
        self._rescales = fixed.isdisjoint(self._terms)
        settings = list(self._weights(directions, fixed))
        for index, step in enumerate(today.steps):
            if f"step{index + 1}" not in fixed:
                settings += _step_settings(index, step, columns)
        self._settings = [each for each in settings if each.low < each.high]

    def __len__(self) -> int:
        return len(self._settings)

    @property
    def start(self) -> Array:
        """The point of today's policy."""
        return np.array([(s.today - s.low) / (s.high - s.low) for s in self._settings])

    def with_only_metrics(self, points: Array) -> Array:
        """The points with no weight on a term that is neither the goal nor guarded.

        With many terms, few random points would come near this part of the cube. Yet by the
        model's predictions it holds the best trade-offs.
        """
        others = [s.step is None and s.key not in self._metrics for s in self._settings]
        zeros = [max(0, -s.low / (s.high - s.low)) for s in self._settings]
        return np.where(others, zeros, points)

    def policy(self, point: Array) -> Policy:
        """The policy at a point, with its numbers rounded as they will be written."""
        value, steps = dict(self._today.value), list(self._today.steps)
        for setting, share in zip(self._settings, point.tolist(), strict=True):
            number = _rounded(setting.low + share * (setting.high - setting.low))
            if setting.step is None:
                value[setting.key] = number
            else:
                steps[setting.step] = steps[setting.step].model_copy(update={setting.key: number})
        # The value spreads the scores as far as today, so that the steps keep their strength.
        if self._rescales and (spread := self._spread_of(value)):
            value = {name: _rounded(w * self._spread / spread) for name, w in value.items()}
        value = {name: weight for name, weight in value.items() if weight} or self._today.value
        return self._today.model_copy(update={"value": value, "steps": steps})

    def _spread_of(self, value: dict[str, float]) -> float:
        """The standard deviation of a value model's scores within a request."""
        weights = np.array([value.get(name, 0.0) for name in self._terms])
        return float(max(0, weights @ self._covariance @ weights) ** 0.5)

    def _weights(
        self, directions: Sequence[tuple[str, Direction]], fixed: Collection[str]
    ) -> Iterator[Setting]:
        for name in self._terms:
            if name in fixed or not (spread := self._spread_of({name: 1.0})):
                continue
            today = self._today.value.get(name, 0.0)
            reach = _REACH * self._spread / spread
            ends = [0.0, today, float(np.clip(_GROWTH * today, -reach, reach))]
            ends += [sign * reach for metric, sign in directions if metric == name]
            yield Setting(None, name, today, min(ends), max(ends))


def check_fixed(fixed: Collection[str], today: Policy, metrics: Sequence[str]) -> None:
    """Raise a ConfigError unless each name is a term of the value, a metric or a step."""
    known = [*today.value, *metrics, *(f"step{n}" for n in range(1, len(today.steps) + 1))]
    for name in fixed:
        if name not in known:
            raise ConfigError(f'fixed: "{name}" is no term or step. {suggest(name, known)}')


def _step_settings(index: int, step: Step, columns: Columns) -> Iterator[Setting]:
    def between(key: str, *ends: float) -> Setting:
        today = getattr(step, key)
        return Setting(index, key, today, min(today, *ends), max(today, *ends))

    def quantiles(signal: str, *levels: float) -> list[float]:
        known = columns[signal][np.isfinite(columns[signal])].astype(np.float64)
        if signal.endswith(".percentile") or not len(known):
            return list(levels)
        return np.quantile(known, levels).tolist()

    match step:
        case Boost():
            yield between("weight", 0, _GROWTH * step.weight)
            yield between("above", *quantiles(step.signal, 0.5, 0.99))
        case Filter():
            yield between("below", *quantiles(step.signal, 0.01, 0.5))
        case Reweight():
            yield between("power", 0, _GROWTH * step.power)


def _within_requests(column: Array, request: Array) -> Array:
    """Each value less the mean of its request. One that is not finite adds nothing to a score."""
    values = np.where(np.isfinite(column), column, 0).astype(np.float64)
    deviations = values - (np.bincount(request, values) / np.bincount(request))[request]
    return np.where(np.abs(deviations) > 1e-12 * np.abs(values), deviations, 0)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
