"""Priors on a row's true mean: how a head's outputs give a variance, and the loss that fits them.

Everything is in the task's unit. Outputs are [outputs, n]; `rows` has each row's "label", "mean",
"score" and "information", and the "score_before" and "information_before" of its item.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import softplus

from hedgerank.links import Kind

_LEAST_RATIO = 0.02  # rows far unlike the item's earlier ones could otherwise get a chance below 0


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

    def variance(self, outputs: Tensor, information: Tensor) -> Tensor:
        """The variance of the true mean."""
        precision = 1 + outputs[0].exp()
        if self.kind == "binary":
            precision = precision + information
        return information * information / precision

    def loss(self, outputs: Tensor, rows: Mapping[str, Tensor]) -> Tensor:
        """Each row's loss, given its item's earlier rows."""
        shift = rows["score_before"] / (1 + outputs[0].exp() + rows["information_before"])
        if self.kind == "binary":  # the chance of the label, over its chance under p
            return -(1 + rows["score"] * shift).clamp(min=_LEAST_RATIO).log()
        return shift * (rows["information"] * shift / 2 - rows["score"])


class PaperPrior:
    """Zou et al. (2026): free parameters, fitted by the marginal likelihood of single labels.

    Binary: θ ~ Beta(1 + softplus(u), 1 + softplus(v)). Amount: y ~ Exponential(λ), with
    λ ~ Gamma(2 + softplus(u), softplus(v)).
    """

    outputs = 2
    start = 1.0

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def variance(self, outputs: Tensor, information: Tensor) -> Tensor:
        """The variance of the true mean."""
        a, b = self._parameters(outputs)
        if self.kind == "binary":
            return a * b / ((a + b) ** 2 * (a + b + 1))
        return b**2 / ((a - 1) ** 2 * (a - 2))

    def loss(self, outputs: Tensor, rows: Mapping[str, Tensor]) -> Tensor:
        """Each row's negative log marginal likelihood."""
        a, b = self._parameters(outputs)
        if self.kind == "binary":
            return ((a + b) / torch.where(rows["label"] > 0, a, b)).log()
        return (b / a).log() + (a + 1) * (rows["label"] / b).log1p()

    def _parameters(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        first, second = softplus(outputs[0]), softplus(outputs[1])
        return (1 + first, 1 + second) if self.kind == "binary" else (2.001 + first, 1e-3 + second)
