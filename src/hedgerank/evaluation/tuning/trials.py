"""Trying policies on logged requests that were scored once: by their outcomes, or by forecast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array, Columns, concat
from hedgerank.core.errors import RefusedError
from hedgerank.evaluation.intervals import Estimate
from hedgerank.evaluation.policies.position_based import PositionBasedEstimator
from hedgerank.evaluation.policies.reranking import Placement, RequestBlock
from hedgerank.evaluation.tuning.objective import Guardrail, Objective
from hedgerank.policy.policy import Policy
from hedgerank.scoring.ranking import Decider

CONFIDENCE = 0.9  # each end of such an interval is a one-sided 95% bound

_FORECAST_REQUESTS, _FORECAST_BLOCKS = 750, 6  # a forecast stops at whichever comes first


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What the log's outcomes say of one policy."""

    policy: Policy
    sums: Columns  # by task or metric of exposure, and then by user
    lifts: dict[str, Estimate]  # likewise, in percent from today's policy
    guarded: dict[Guardrail, Estimate]  # what each guardrail limits: a lift, or a level

    @property
    def broken(self) -> list[Guardrail]:
        """The guardrails that the log cannot vouch for."""
        return [each for each, estimate in self.guarded.items() if not each.holds(estimate)]


class Trials:
    """Estimates what variants of today's policy would have earned and shown.

    Args:
        blocks: The logged requests.
        estimator: Of all their places.
        today: The policy from which lifts are measured.
        objective: Names the metrics.

    Raises:
        RefusedError: The log has too little of today's policy, or of a task, to go by.
    """

    def __init__(
        self,
        blocks: Sequence[RequestBlock],
        estimator: PositionBasedEstimator,
        today: Decider,
        objective: Objective,
    ) -> None:
        self.estimator, self._blocks, self._decider = estimator, blocks, today
        self._objective, tasks = objective, today.scorer.config.tasks
        self._exposure = [metric for metric in objective.metrics if metric not in tasks]
        self._base = self._sums(today.policy)
        for metric in objective.metrics:
            if metric in tasks and metric not in estimator.rewards:
                raise RefusedError(f'The log has no labels for "{metric}".')
            if note := estimator.note(metric):
                raise RefusedError(f'The log has too little of "{metric}" to go by. {note}')
        for metric in [objective.goal, *(g.metric for g in objective.guardrails if g.relative)]:
            if not self._base[metric].sum():
                raise RefusedError(
                    f'Under today\'s policy "{metric}" is 0, so it has no change in percent. '
                    f'Set a level for it instead, as in "{metric} >= 0.1".'
                )
        self.today = self._trial(today.policy, self._base)

    def of(self, policy: Policy) -> Trial:
        """Try a policy. Raises a RefusedError if the log has too little of what it would show."""
        return self._trial(policy, self._sums(policy))

    def least_gain(self, trial: Trial, error_rate: float) -> float:
        """A one-sided bound, in percent, on how far a trial moves the goal the right way."""
        goal, direction = self._objective.goal, self._objective.direction
        lift = self.estimator.lift(trial.sums[goal], self._base[goal], 1 - 2 * error_rate)
        return min(direction * lift.low, direction * lift.high)

    def _sums(self, policy: Policy) -> Columns:
        placement = Placement.concat(
            [b.placement(b.rank(self._decider, policy), self._exposure) for b in self._blocks]
        )
        self.estimator.require_cover(placement)
        sums = self.estimator.earnings(placement)
        return {name: sums[name] for name in (*self.estimator.rewards, *self._exposure)}

    def _trial(self, policy: Policy, sums: Columns) -> Trial:
        estimator = self.estimator
        lifts = {name: estimator.lift(sums[name], self._base[name], CONFIDENCE) for name in sums}
        guarded = {
            g: lifts[g.metric] if g.relative else estimator.mean(sums[g.metric], CONFIDENCE)
            for g in self._objective.guardrails
        }
        return Trial(policy=policy, sums=sums, lifts=lifts, guarded=guarded)


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What the model predicts of one policy. It rests on no outcome."""

    gain: float  # in the goal, in percent, and above 0 if it is for the better
    margins: Array  # of each guardrail
    moved: Array  # for the goal and each guardrail: how much attention goes to other candidates


class Forecaster:
    """Forecasts variants of today's policy quickly, on a sample of the requests.

    It takes the arguments of `Trials`.

    Attributes:
        columns: What the policies and the metrics read, for the sample's candidates.
        request: The request of each of those candidates.
    """

    def __init__(
        self,
        blocks: Sequence[RequestBlock],
        estimator: PositionBasedEstimator,
        today: Decider,
        objective: Objective,
    ) -> None:
        firsts = np.cumsum([0, *(block.size for block in blocks[: _FORECAST_BLOCKS - 1])])
        self._blocks = blocks[: int(firsts.searchsorted(_FORECAST_REQUESTS))]
        self._decider, self._objective = today, objective
        self.columns = concat([block.inputs for block in self._blocks])
        self.request = np.concatenate(
            [block.request + first for block, first in zip(self._blocks, firsts, strict=False)]
        )
        metrics = [metric for metric, _ in objective.directions]
        places = sum(len(block.places) for block in self._blocks)
        self._attention = np.stack([estimator.weights(name)[:places] for name in metrics])
        values = np.stack([self.columns[name] for name in metrics]).astype(np.float64)
        self._values = np.where(np.isfinite(values), values, 0)
        self._today = self._received(today.policy)
        self._base = (self._today * self._values).sum(axis=1)

    def of(self, policy: Policy) -> Forecast:
        """Forecast a policy."""
        change = self._received(policy) - self._today
        gaps = np.einsum("mc,mc->m", change, self._values)
        lifts = 100 * gaps / np.abs(self._base).clip(min=1e-300)
        levels = (self._base + gaps) / self._attention.sum(axis=1).clip(min=1e-300)
        margins = [
            guardrail.margin((lifts if guardrail.relative else levels)[index])
            for index, guardrail in enumerate(self._objective.guardrails, 1)
        ]
        return Forecast(
            gain=float(self._objective.direction * lifts[0]),
            margins=np.array(margins),
            moved=np.sqrt(np.einsum("mc,mc->m", change, change)),
        )

    def _received(self, policy: Policy) -> Array:
        """[metric, candidate]: the attention that a policy gives each candidate."""
        received, candidates, places = np.zeros(self._values.shape), 0, 0
        for block in self._blocks:
            chosen, filled = block.choices(block.rank(self._decider, policy))
            received[:, candidates + chosen[filled]] = self._attention[
                :, places + np.flatnonzero(filled)
            ]
            candidates, places = candidates + len(block), places + len(filled)
        return received
