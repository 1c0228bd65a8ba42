"""The interface that every estimator of uncertainty has."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from hedgerank.core.batches import LabelledBatch
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import PeriodContext, View
from hedgerank.signals.uncertainty.task import PeriodErrors, TaskErrors


class UncertaintyEstimator(nn.Module):
    """Gives one or more columns for each task. The signal adds the thresholds and the flags.

    Its methods are called as those of a `Signal` are.

    Args:
        tasks: Those that get an uncertainty. The signal saves them.
    """

    def __init__(self, tasks: list[TaskErrors]) -> None:
        super().__init__()
        self.tasks = tasks
        self.tables: dict[str, SparseTable] = {}

    def observe(self, errors: Mapping[str, PeriodErrors]) -> None:
        """Learn from the errors of the tasks that have any in this period."""

    def learn(self, period: PeriodContext, batch: LabelledBatch) -> None:
        """Learn from a chunk of the period's rows."""

    def calibrate(self, period: PeriodContext) -> None:
        """End the period."""

    def left_out(self) -> dict[str, str]:
        """The columns that it cannot give yet, each with the reason."""
        return {}

    def notes(self) -> dict[str, Any]:
        """What `inspect` shows, as JSON."""
        return {}

    def forward(self, view: View) -> dict[str, Tensor]:
        """The columns by their full names, each [n]."""
        raise NotImplementedError
