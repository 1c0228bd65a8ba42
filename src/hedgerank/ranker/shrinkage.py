"""Shrinks each task's predictions towards its base rate, as far as they have not earned trust."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind, from_link

_LEAST_TRUST = 0.02  # above 0, so that rows keep their order
_SETTLED_EVENTS = 10
_CHANCE = 2
_TINY = 1e-30


class Shrinkage(nn.Module):
    """prediction ← base rate + trust × (prediction − base rate), in the label's own units.

    A network fits noise when a log has few rows or few positives. `trust` is the slope of the
    label on the prediction, over recent rows that were predicted before they were learned. It is
    near 0 where the predictions have been noise, and near 1 where they have held. Shrinking
    changes neither the order of rows nor, where it was right, their mean.
    """

    def __init__(self, kinds: Sequence[Kind]) -> None:
        super().__init__()
        self.kinds = list(kinds)
        self._binary, self._real = (np.array(kinds) == kind for kind in ("binary", "real"))
        self.trust = nn.Buffer(torch.ones(len(kinds)))
        # Decayed sums of w, wy and wy², for weights w and labels y.
        self.moments = nn.Buffer(torch.zeros(3, len(kinds), dtype=torch.float64))
        # Decayed sums of wxy and wx², with the prediction x and the label y both measured from the
        # base rate in standard deviations of the label.
        self.evidence = nn.Buffer(torch.zeros(2, len(kinds), dtype=torch.float64))

    def count(self, labels: Array, observed: Array, weight: Array, *, kept: float) -> None:
        """Add [n, tasks] labels to the base rates. `kept` is the share of the past that stays."""
        labels = labels.astype(np.float64)
        sums = np.stack([weight @ observed, weight @ labels, weight @ labels**2])
        self.moments.mul_(kept).add_(torch.from_numpy(sums).to(self.moments))
        self.evidence.mul_(kept)

    def forget(self, tasks: list[int]) -> None:
        """Start afresh for tasks whose labels are on another scale now."""
        self.moments[:, tasks] = self.evidence[:, tasks] = 0

    def validate(self, links: Array, labels: Array, observed: Array, weight: Array) -> None:
        """Revise `trust` by the unshrunk [n, tasks] links of rows that are not yet learned."""
        base, variance = self._base_rate()
        predicted = np.column_stack(
            [from_link(kind, link) for kind, link in zip(self.kinds, links.T, strict=True)]
        )
        # Each row counts by its precision, as in the task's own loss.
        precision = self._noise(base) / self._noise((predicted + base) / 2) / variance
        # Beating a base rate that rests on a few events proves little.
        events = self.moments[0].cpu().numpy() * self.event_rate()
        precision *= events / (events + _SETTLED_EVENTS)
        x, y = predicted - base, labels - observed * base
        sums = np.stack([weight @ (precision * x * y), weight @ (precision * x * x * observed)])
        evidence = self.evidence.add_(torch.from_numpy(sums).to(self.evidence))
        products, squares = evidence.clamp(min=_TINY)
        # The slope is products / squares. As in James and Stein's estimator, the second term takes
        # all of it when it is within `_CHANCE` standard errors of 0, and little of a clear one.
        slope = (products / squares).clamp(max=1)
        self.trust.copy_((slope * (1 - _CHANCE**2 * squares / products**2)).clamp(min=_LEAST_TRUST))

    def event_rate(self) -> Array:
        """For each task, the share of rows that carry its information.

        That is the share of the rarer outcome for a binary task, and likewise small for an amount
        that is mostly zero. It is 0 for a task that has had no labels.
        """
        base, variance = self._base_rate()
        rate = np.where(self._binary, np.minimum(base, 1 - base), base**2 / (base**2 + variance))
        return np.where(self._real, 1, rate) * (self.moments[0].cpu().numpy() > 0)

    def forward(self, links: Tensor) -> Tensor:
        """[n, tasks] links, shrunk."""
        trust = self.trust.cpu().numpy().astype(np.float64)
        if (trust == 1).all():
            return links
        base = self._base_rate()[0]
        # For odds, and for an amount, a mixture is a ratio of two linear functions.
        added = np.where(self._real, 1, (1 - trust) * base)
        withheld = np.where(self._binary, (1 - trust) * (1 - base), 0)
        terms = trust + added * self._binary, added, withheld, np.where(self._binary, 1 - added, 1)
        # ONNX Runtime broadcasts slowly along a short last axis, so the rows go last.
        a, b, c, d = (links.new_tensor(term[:, None]) for term in terms)
        ratio = links.T.clamp(-60, 60).exp()
        shrunk = ((a * ratio + b) / (c * ratio + d)).log().T
        if not self._real.any():
            return shrunk
        linear = links.new_tensor(trust) * links + links.new_tensor((1 - trust) * base)
        return torch.where(links.new_tensor(self._real, dtype=torch.bool), linear, shrunk)

    def _base_rate(self) -> tuple[Array, Array]:
        """Each task's mean label and its variance.

        A binary task starts with half a row of each outcome. The variance is infinite until a task
        has labels, or for other kinds until they vary, so that no evidence is taken.
        """
        weight, total, squares = self.moments.cpu().numpy()
        weight = np.maximum(weight, _TINY)
        share = (total.clip(0, weight) + 0.5) / (weight + 1)
        mean = np.where(self._real, total / weight, np.maximum(total / weight, _TINY))
        variance = squares / weight - mean**2
        variance[variance <= 1e-12 * mean**2] = np.inf
        return (
            np.where(self._binary, share, mean),
            np.where(self._binary & (weight > _TINY), share * (1 - share), variance),
        )

    def _noise(self, mean: Array) -> Array:
        """The variance of a label with this mean, up to a factor for each task."""
        return np.where(self._real, 1, np.where(self._binary, mean * (1 - mean), mean))
