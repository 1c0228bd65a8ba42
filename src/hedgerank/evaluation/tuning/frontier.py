"""Tracing the trade-off between the goal and the guardrails, from the model's predictions alone.

The order of the policies is fixed before any is tested on outcomes. That is why testing them one
after another, up to the first failure, needs no correction.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from hedgerank.core.arrays import Array
from hedgerank.core.errors import RefusedError
from hedgerank.evaluation.tuning.space import SearchSpace
from hedgerank.evaluation.tuning.trials import Forecast, Forecaster, Trials
from hedgerank.policy.policy import Policy

_SOBOL_POINTS = 64
_ROUNDS, _ROUND_POINTS = (0.4, 0.3, 0.2, 0.1), 32  # each round's step, as a share of the way gone
_EVEN_STEPS, _STEPS_NEAR_LIMIT = 10, 12
_LEAST_GAIN = 0.01  # in percent


@dataclass(frozen=True)
class _Point:
    position: Array  # in the unit cube
    policy: Policy
    forecast: Forecast


def trace(space: SearchSpace, forecaster: Forecaster, trials: Trials) -> list[Policy]:
    """Policies from the safest to the boldest, each with the most gain for its risk.

    If today's policy keeps the guardrails, they lead outward from it.
    """
    if not len(space):
        return []

    def at(position: Array) -> _Point:
        policy = space.policy(position := position.clip(0, 1))
        return _Point(position, policy, forecaster.of(policy))

    start, rng = space.start, np.random.default_rng(0)
    draws = qmc.Sobol(1 + len(space), rng=rng).random(_SOBOL_POINTS)
    # Each draw goes some or all of the way to a target. Targets beyond the cube give weights of 0.
    ways, targets = (1.25 * draws[:, :1]).clip(max=1) ** 2, (1.5 * draws[:, 1:] - 0.25).clip(0, 1)
    targets[::2] = space.with_only_metrics(targets[::2])
    points = [at(position) for position in start + ways * (targets - start)]
    frontier = _Frontier(points, trials)
    for step in _ROUNDS:
        path = frontier.path(points) or [max(points, key=lambda point: point.forecast.gain)]
        for index in range(_ROUND_POINTS):
            position = path[index * len(path) // _ROUND_POINTS].position
            size = step * max(0.02, float(np.linalg.norm(position - start)))
            points.append(at(position + rng.normal(0, size, len(space))))
    return [point.policy for point in frontier.path(points)]


class _Frontier:
    """Orders forecasts by how surely the log should vouch for their guardrails.

    An estimate's noise grows with the attention that a policy moves. The policy that moves the
    most is tried on the log, only for the widths of its intervals.
    """

    def __init__(self, points: list[_Point], trials: Trials) -> None:
        self._needs_gain = not trials.today.broken
        self._noise = np.ones(len(trials.today.guarded))
        farthest = max(points, key=lambda point: point.forecast.moved.sum())
        try:
            estimates = trials.of(farthest.policy).guarded.values() if len(self._noise) else []
        except RefusedError:
            return
        widths = np.array([(each.high - each.low) / 2 for each in estimates])
        self._noise = widths / farthest.forecast.moved[1:].clip(min=1e-12)

    def path(self, points: list[_Point]) -> list[_Point]:
        """Points on the frontier at even steps of gain, and finer ones near the guardrails."""
        best, frontier = _LEAST_GAIN if self._needs_gain else -np.inf, []
        for point in sorted(points, key=lambda p: (-self._safety(p.forecast), -p.forecast.gain)):
            if point.forecast.gain > best:
                best = point.forecast.gain
                frontier.append(point)
        if not frontier:
            return []
        gains = np.array([point.forecast.gain for point in frontier])
        least = 0.0 if self._needs_gain else gains[0]
        safe = [point.forecast.gain for point in frontier if self._safety(point.forecast) >= 1]
        allowed = max(safe, default=gains[0]) - least
        steps = least + np.concatenate(
            [
                np.linspace(0, gains[-1] - least, 1 + _EVEN_STEPS)[int(self._needs_gain) :],
                np.linspace(0.25 * allowed, 1.6 * allowed, _STEPS_NEAR_LIMIT),
            ]
        )
        return [frontier[i] for i in np.unique(np.abs(gains - steps[:, None]).argmin(axis=1))]

    def _safety(self, forecast: Forecast) -> float:
        """The least margin of a guardrail, in half-widths of its interval: from 1 up it passes."""
        if not len(forecast.margins):
            return -float(forecast.moved[0])
        margins, widths = forecast.margins, (self._noise * forecast.moved[1:]).clip(min=1e-12)
        # Dividing a shortfall by the noise would favour the policies that move the most.
        return float(
            np.where(margins > 0, margins / widths, margins / self._noise.clip(1e-12)).min()
        )
