"""Priors on a row's true mean: how a head's outputs give a variance, and the loss that fits them.

Everything is in the task's unit, and a head's outputs are [outputs, n].
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hedgerank.core.links import Kind

_LEAST_RATIO = 0.02  # rows far unlike the item's earlier ones could otherwise get a chance below 0
_EXTREME = 1e6


class Targets(NamedTuple):
    """What the heads are fitted to, with an entry for each row."""

    label: Tensor
    mean: Tensor  # the prediction p
    score: Tensor  # r = y − p
    information: Tensor  # q
    score_before: Tensor  # Σr and Σq over the earlier rows of its item in the period
    information_before: Tensor
    weight: Tensor

    def take(self, part: slice) -> Targets:
        """Some of the rows."""
        return Targets(*(column[part] for column in self))


class RepeatsPrior:
    """Centred on the prediction p, with a precision t = 1 + exp(output) on the link scale.

    Binary: θ ~ Beta(t / (1 − p), t / p). Amount: a Gamma prior of shape t + 2 on the rate. Real: a
    normal prior. One label says nothing about t, but an item's rows in a period do: after rows
    with Σr and Σq, the next has the posterior mean p + q Σr / (t + Σq). For equal rows, the product
    of these chances is the beta-binomial likelihood; unlike it, they let each row have its own p.
    """

    outputs = 1
    start = 2.0

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def variance(self, outputs: Tensor, mean: Tensor, information: Tensor) -> Tensor:
        """The variance of the true mean."""
        precision = 1 + outputs[0].exp()
        if self.kind == "binary":
            precision = precision + information
        return information * information / precision

    def loss(self, outputs: Tensor, rows: Targets) -> Tensor:
        """Each row's loss, given its item's earlier rows."""
        shift = rows.score_before / (1 + outputs[0].exp() + rows.information_before)
        if self.kind == "binary":  # the chance of the label, over its chance under p
            return -(1 + rows.score * shift).clamp(min=_LEAST_RATIO).log()
        return shift * (rows.information * shift / 2 - rows.score)


class PaperPrior:
    """Zou et al. (2026): free parameters, fitted by the marginal likelihood of single labels.

    Binary: θ ~ Beta(1 + softplus(u), 1 + softplus(v)). Amount: y ~ Exponential(λ), with
    λ ~ Gamma(2 + softplus(u), softplus(v)). The head's outputs are added to values of u and v that
    put the prior's mean near p, so it need not learn again what the ranker knows.
    """

    outputs = 2
    start = 0.0

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def variance(self, outputs: Tensor, mean: Tensor, information: Tensor) -> Tensor:
        """The variance of the true mean."""
        a, b = self.parameters(outputs, mean)
        if self.kind == "binary":
            return a * b / ((a + b) ** 2 * (a + b + 1))
        return b**2 / ((a - 1) ** 2 * (a - 2))

    def loss(self, outputs: Tensor, rows: Targets) -> Tensor:
        """Each row's negative log marginal likelihood."""
        a, b = self.parameters(outputs, rows.mean)
        if self.kind == "binary":
            return ((a + b) / torch.where(rows.label > 0, a, b)).log()
        return (b / a).log() + (a + 1) * (rows.label / b).log1p()

    def parameters(self, outputs: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        """α and β, or the shape and the rate."""
        if self.kind == "binary":
            odds = (mean / (1 - mean)).clamp(1 / _EXTREME, _EXTREME)
            return 1 + _around(odds, outputs[0]), 1 + _around(1 / odds, outputs[1])
        rate = _around(2 * mean.clamp(1 / _EXTREME, _EXTREME), outputs[1])
        return 2.001 + _around(torch.ones_like(mean), outputs[0]), rate


def _around(value: Tensor, output: Tensor) -> Tensor:
    """softplus(output + a constant), which is close to `value` for an output of 0."""
    return softplus(output + value + (value / (1 + value)).log())
