"""From a hidden layer to each task's prediction, and the gradient of each task's loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind, from_link, to_link
from hedgerank.core.outliers import outlier_limit

_RAREST = 0.1  # a binary label counts as having at least this spread
_STEEPEST = 50  # in the label's standard deviations: one absurd label cannot wreck the weights
_FEWEST_TO_RESCALE = 5  # labels that differ from the median
_MOST_CUT = 0.2  # the share of those that may count as absurd
_NARROWEST = 0.05  # an outlier limit this low, in the same units, no longer fits the scale


class Targets(nn.Module):
    """Puts outputs near 0 on each task's link scale, and says how far off they are.

    Every loss is least at the label's mean: log loss, Poisson deviance and squared error. All
    have the gradient (prediction − label) on the link scale, which is divided by the label's
    spread so that a rare outcome has its say in the shared layers.
    """

    def __init__(self, kinds: Sequence[Kind]) -> None:
        super().__init__()
        self.kinds = list(kinds)
        self.offset = nn.Buffer(torch.zeros(len(kinds)))
        self.scale = nn.Buffer(torch.ones(len(kinds)))
        self.per_unit = nn.Buffer(torch.zeros(len(kinds)))  # 0 until the task has had labels

    def centre(self, labels: Array, observed: Array, weight: Array) -> list[int]:
        """Fix each task's level and spread by the first [n, tasks] labels in which it varies.

        They are fixed anew if the labels have left that scale far behind. A first day with two
        small purchases would otherwise make every later purchase an outlier.

        Returns:
            The tasks whose scale was fixed anew.
        """
        rescaled = []
        for task, kind in enumerate(self.kinds):
            is_fixed = bool(self.per_unit[task])
            if is_fixed and kind == "binary":
                continue
            known = ((observed[:, task] > 0) | (labels[:, task] != 0)) & (weight > 0)
            values = labels[known, task].astype(np.float64)
            if not len(values) or (kind != "binary" and values.min() == values.max()):
                continue
            median = np.median(values)
            if is_fixed and not self._is_out_of_scale(task, values, median):
                continue
            limit = outlier_limit(values - median)  # one absurd label must not set the scale
            values = values.clip(median - limit, median + limit)
            if not (rows := weight[known].astype(np.float64) @ observed[known, task]):
                continue
            mean = weight[known] @ values / rows
            spread = np.sqrt(np.average((values - mean) ** 2, weights=weight[known]))
            if kind == "binary":
                mean = (mean * len(values) + 0.5) / (len(values) + 1)
                spread = max(spread, _RAREST)
            self.offset[task] = float(to_link(kind, mean))
            self.scale[task] = float(spread) if kind == "real" else 1.0
            self.per_unit[task] = float(0.5 / spread)
            rescaled += [task] * is_fixed
        return rescaled

    def winsorised(self, labels: Array, observed: Array) -> Array:
        """[n, tasks] labels, with each no further from its task's level than a gradient can be."""
        offset, per_unit = self.offset.cpu().numpy(), self.per_unit.cpu().numpy()
        level = np.array([from_link(*task) for task in zip(self.kinds, offset, strict=True)])
        reach = np.where(per_unit > 0, _STEEPEST / np.maximum(per_unit, 1e-30), np.inf)
        return labels.clip(observed * level - reach, observed * level + reach)

    def forward(self, outputs: Tensor) -> Tensor:
        """[…, tasks] outputs as links."""
        return torch.addcmul(self.offset, outputs, self.scale)

    def loss_gradient(
        self, links: Tensor, labels: Tensor, weight: Tensor, observed: Tensor | None = None
    ) -> Tensor:
        """The gradient in `links` of the mean loss.

        A label that is NaN gives 0. `observed` multiplies the predictions, as `Examples` explains.
        """
        means = links.detach().clone()
        for task, kind in enumerate(self.kinds):
            if kind == "binary":
                means[..., task].sigmoid_()
            elif kind == "amount":
                means[..., task].clamp_(max=60).exp_()
        if observed is not None:
            means.mul_(observed)
        errors = means.sub_(labels).mul_(self.per_unit).nan_to_num_(0).clamp_(-_STEEPEST, _STEEPEST)
        return errors.mul_(weight[:, None] / len(weight)).div_(self.scale)

    def _is_out_of_scale(self, task: int, values: Array, median: float) -> bool:
        """Whether `winsorised` would cut ordinary labels, or all vary far less than they did."""
        telling = values[values != median]
        if len(telling) < _FEWEST_TO_RESCALE:
            return False
        per_unit = float(self.per_unit[task])
        level = from_link(self.kinds[task], self.offset[task].cpu().numpy())
        cut = np.count_nonzero(np.abs(telling - level) * per_unit > _STEEPEST)
        if cut >= max(_FEWEST_TO_RESCALE, _MOST_CUT * len(telling)):
            return True
        return outlier_limit(telling - median) * per_unit < _NARROWEST
