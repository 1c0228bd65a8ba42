"""What counts as unusually uncertain: a quantile among rows of the same kind."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.logs.rows import Array

_RECENT = 4096  # a period with fewer rows is topped up with the latest ones before it
_ABOVE = 2  # a cell that would have fewer rows above its threshold borrows a wider cell's


class Thresholds(nn.Module):
    """A threshold for each estimator, activity level and decile of the prediction."""

    def __init__(self, estimators: int, quantile: float, within: Collection[str]) -> None:
        super().__init__()
        self.quantile = quantile
        self.levels = 2 if "activity" in within else 1
        self.bins = 10 if "prediction" in within else 1
        self.edges = nn.Buffer(torch.zeros(self.bins - 1, 1))
        self.limits = nn.Buffer(torch.zeros(estimators, self.levels * self.bins))
        self.ready = nn.Buffer(torch.zeros(estimators, dtype=torch.bool))
        self.recent = nn.Buffer(torch.zeros(2 + estimators, 0))

    @property
    def fewest(self) -> int:
        """The rows that a threshold needs."""
        return round(_ABOVE / (1 - self.quantile))

    def forward(self, link: Tensor, activity: Tensor) -> Tensor:
        """Each row's thresholds, [estimators, n]."""
        return self.limits.index_select(1, self._cells(link, activity))

    def calibrate(self, link: Tensor, activity: Tensor, estimates: Tensor) -> None:
        """Take the thresholds from these rows. `estimates` is NaN where one is not yet learned."""
        rows = torch.cat([torch.stack([link, activity]), estimates])
        rows = torch.cat([rows, self.recent[:, : max(0, _RECENT - len(link))]], 1)
        self.recent = rows[:, :_RECENT].clone()
        table = rows.cpu().numpy()
        edges = np.quantile(table[0], np.arange(1, self.bins) / self.bins)
        self.edges[:, 0] = torch.from_numpy(edges)
        cells = self._cells(rows[0], rows[1]).cpu().numpy()
        for number, values in enumerate(table[2:]):
            known = ~np.isnan(values)
            if known.sum() >= self.fewest:
                self.limits[number] = torch.tensor(self._limits(values[known], cells[known]))
                self.ready[number] = True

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
