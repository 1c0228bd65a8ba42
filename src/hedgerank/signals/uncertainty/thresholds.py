"""What counts as unusually uncertain: a quantile among rows of the same kind."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array

_ABOVE = 2  # a cell that would have fewer rows above its threshold borrows a wider cell's


class RiskThresholds(nn.Module):
    """A threshold for each estimator, activity level and decile of the prediction."""

    def __init__(self, estimators: int, quantile: float, within: Collection[str]) -> None:
        super().__init__()
        self.quantile = quantile
        self.levels = 2 if "activity" in within else 1
        self.bins = 10 if "prediction" in within else 1
        self.edges = nn.Buffer(torch.zeros(self.bins - 1, 1))
        self.limits = nn.Buffer(torch.zeros(estimators, self.levels * self.bins))
        self.ready = nn.Buffer(torch.tensor(False))

    @property
    def fewest(self) -> int:
        """The rows that a threshold needs."""
        return round(_ABOVE / (1 - self.quantile))

    def forward(self, link: Tensor, activity: Tensor) -> list[Tensor]:
        """Each estimator's threshold for each row."""
        cells = self._cells(link, activity)
        return [self.limits[number].gather(0, cells) for number in range(len(self.limits))]

    def calibrate(self, link: Tensor, activity: Tensor, estimates: Tensor) -> None:
        """Take the thresholds from these rows' estimates, [estimators, n]."""
        if self.ready.fill_(len(link) >= self.fewest):
            self.edges[:, 0] = link.quantile(torch.linspace(0, 1, self.bins + 1).to(link))[1:-1]
            cells = self._cells(link, activity).cpu().numpy()
            limits = [self._limits(values, cells) for values in estimates.cpu().numpy()]
            self.limits.copy_(torch.tensor(limits))

    def _cells(self, link: Tensor, activity: Tensor) -> Tensor:
        cells = activity * float(self.bins * (self.levels - 1))
        return (cells + (link > self.edges).float().sum(0) if self.bins > 1 else cells).long()

    def _limits(self, values: Array, cells: Array) -> list[float]:
        limits = []
        for cell in range(self.levels * self.bins):
            alike = values[cells == cell]
            if len(alike) < self.fewest:
                alike = values[cells % self.bins == cell % self.bins]
            limits.append(cut(alike if len(alike) >= self.fewest else values, self.quantile))
        return limits


def cut(values: Array, quantile: float) -> float:
    """A threshold with as near to `quantile` of the values below it as ties allow.

    It lies clear of the values, so rounding cannot move a run of equal ones across it.
    """
    distinct, counts = np.unique(values, return_counts=True)
    last = np.abs(np.cumsum(counts) - quantile * len(values)).argmin()
    if last + 1 == len(distinct):
        return float(distinct[last]) * 1.0001
    return float(distinct[last]) / 2 + float(distinct[last + 1]) / 2
