"""The variance of a prediction's link, from the posteriors, and the interval that it gives.

The variance has three parts: the user's, the item's, and that of their interaction and the context.
Each is a × u + c, where u is the share of the part's prior variance that the posteriors leave
unexplained. With no evidence to the contrary, a is that prior variance and the sum is the
posteriors' own V. But the prediction is the ranker's or a team's own, which may know more or less
than the posteriors do, so a and c are corrected by the errors that rows of one id have in common.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind, from_link
from hedgerank.policy.estimators import INTERVAL_SDS, PART_OF
from hedgerank.signals.base import PeriodContext, View
from hedgerank.signals.uncertainty.estimator import UncertaintyEstimator
from hedgerank.signals.uncertainty.residuals import Repeats, pair_ids
from hedgerank.signals.uncertainty.task import PeriodErrors, TaskErrors
from hedgerank.state.posterior_fields import PARTS

_INTERACTION = PARTS.index("interaction")
# The normal priors on a and c. The mean of a is the posteriors' prior variance.
_SD_OF_A = 0.5  # as a share of its mean
_MEAN_OF_C, _SD_OF_C = np.array([0.0, 0.0, 0.05]), 0.2


class PosteriorVariance(UncertaintyEstimator):
    """`link_sd`, its parts for the user and the item, and the interval from `low` to `high`."""

    def __init__(self, tasks: list[TaskErrors]) -> None:
        super().__init__(tasks)
        shape = len(tasks), len(PARTS)
        self.coefficients = nn.Buffer(torch.zeros(*shape, 2))  # a and c
        # The normal equations of each regression, [XᵀWX | XᵀWy], in which old periods fade.
        self.equations = nn.Buffer(torch.zeros(*shape, 2, 3, dtype=torch.float64))

    def forward(self, view: View) -> dict[str, Tensor]:
        columns: dict[str, Tensor] = {}
        for number, task in enumerate(self.tasks):
            a, c = self.coefficients[number].T * (task.scale**2 if task.kind == "real" else 1)
            parts = (a + c - a * view.explained[:, number]).clamp(min=0)
            sd = parts.sum(1).sqrt()
            median = _median(task.kind, view.links[:, task.index], sd)
            found = {PART_OF[role]: parts[:, PARTS.index(role)].sqrt() for role in task.roles} | {
                "link_sd": sd,
                "low": from_link(task.kind, median - INTERVAL_SDS * sd, torch),
                "high": from_link(task.kind, median + INTERVAL_SDS * sd, torch),
            }
            columns |= {f"{task.name}.{name}": column for name, column in found.items()}
        return columns

    def observe(self, errors: Mapping[str, PeriodErrors]) -> None:
        for number, task in enumerate(self.tasks):
            if task.name in errors:
                self._add_pairs(number, task.roles, errors[task.name])

    def calibrate(self, period: PeriodContext) -> None:
        assert period.prior_variances is not None
        fitted = [
            [fit_line(*each) for each in zip(equations, priors, _MEAN_OF_C, strict=True)]
            for equations, priors in zip(
                self.equations.cpu().numpy(), period.prior_variances, strict=True
            )
        ]
        self.coefficients.copy_(torch.tensor(fitted))

    def notes(self) -> dict[str, Any]:
        lines = zip(self.tasks, self.coefficients.tolist(), strict=True)
        return {"variance": {task.name: dict(zip(PARTS, ac, strict=True)) for task, ac in lines}}

    def _add_pairs(self, number: int, roles: list[str], errors: PeriodErrors) -> None:
        """Rows of one user share the user's part of the error, and those of one item the item's.
        Rows with both in common share all of it."""
        sample, repeats, ids = errors.sample, errors.repeats, errors.ids
        if sample.stale is not None:  # a live row has learned from the other row of its pair
            ids = ids * sample.stale[errors.rows, None]
            repeats = [errors.residuals.by(column) for column in ids.T]
        groups = {PARTS.index(role): each for role, each in zip(roles, repeats, strict=True)}
        if len(roles) == 2:
            groups[_INTERACTION] = errors.residuals.by(pair_ids(*ids.T))
        assert sample.explained is not None
        a, c = self.coefficients[number].cpu().numpy().T
        for part, group in groups.items():
            if len(group):
                unexplained = 1 - sample.explained[errors.rows[group.first], number]
                parts = a * unexplained + c
                others = parts.sum(axis=1) - parts[:, part] if part == _INTERACTION else 0
                added = _equations(group, unexplained[:, part], parts[:, part], others)
                equations = self.equations[number, part]
                equations.mul_(errors.kept).add_(torch.from_numpy(added).to(equations))


def _median(kind: Kind, link: Tensor, sd: Tensor) -> Tensor:
    """The median of the true link. A prediction is a mean, so where the link function bends, as it
    does for a rare event, more than half of the truths lie on one side of it."""
    if kind == "real":
        return link
    bend = 1 - 2 * link.sigmoid() if kind == "binary" else 1
    return link - bend * sd * (sd / 2).clamp(max=1)


def _equations(group: Repeats, unexplained: Array, expected: Array, others: Array | int) -> Array:
    """Those of N / D − `others` on [u, 1], with each group weighted by its precision."""
    precision = group.precision(expected + others) / 2
    inputs = np.stack([unexplained, np.ones(len(group))])
    targets = group.shared - others * group.pairs
    return (inputs * precision) @ np.column_stack([(inputs * group.pairs).T, targets])


def fit_line(equations: Array, usual_a: float, usual_c: float) -> tuple[float, float]:
    """The most probable a ≥ 0 and c ≥ 0, given their normal equations and their priors' means.

    It is the free optimum, or else lies where one of the two is 0.
    """
    precisions = np.array([max(_SD_OF_A * usual_a, 1e-6), _SD_OF_C]) ** -2
    matrix = equations[:, :2] + np.diag(precisions)
    vector = equations[:, 2] + precisions * [usual_a, usual_c]
    options = np.vstack([np.linalg.solve(matrix, vector), np.diag(vector / matrix.diagonal())])
    options = options.clip(min=0)
    losses = ((options @ matrix - 2 * vector) * options).sum(axis=1)
    a, c = options[losses.argmin()].tolist()
    return a, c
