"""The two estimates of Zou et al. (2026): the critic's `error`, and `prior_variance`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.batches import FieldSlots
from hedgerank.core.links import from_link, information
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import Context, View
from hedgerank.signals.uncertainty.estimator import UncertaintyEstimator
from hedgerank.signals.uncertainty.heads import Heads
from hedgerank.signals.uncertainty.priors import PaperPrior, RepeatsPrior, Targets
from hedgerank.signals.uncertainty.task import PeriodErrors, TaskErrors

_DIMENSION = 4  # of the embeddings that stand in for a built-in ranker's
_FARTHEST = 8.0  # of a link from the usual one, as an input


class CriticAndPrior(UncertaintyEstimator):
    """A pair of `Heads` for each task.

    They read the built-in ranker's layers. With no such ranker they learn embeddings of their own.
    """

    def __init__(self, tasks: list[TaskErrors], signal: str, context: Context) -> None:
        super().__init__(tasks)
        config, layout, ranker = context.config, context.layout, context.ranker
        assert config.uncertainty is not None
        self._signal, self._repeats = signal, config.uncertainty.prior == "repeats"
        if ranker:
            widths = [ranker.width, config.ranker.hidden[-1]]
        else:
            widths = [len(layout.fields) * _DIMENSION, len(layout.numbers)]
            if layout.fields:
                self.tables = {f"{task.name}.embedded": SparseTable(_DIMENSION) for task in tasks}
        prior = RepeatsPrior if self._repeats else PaperPrior
        self.heads = nn.ModuleList(
            Heads([*filter(None, widths), 1], prior(task.kind), context.device) for task in tasks
        )

    def forward(self, view: View) -> dict[str, Tensor]:
        columns = {}
        for task, heads in zip(self.tasks, self.heads, strict=True):
            link, unit = view.links[:, task.index], task.scale
            mean = link.sigmoid() if task.kind == "binary" else from_link(task.kind, link, torch)
            mean = mean if unit == 1 else mean / unit
            pair = heads(self._inputs(task, view), mean, information(task.kind, mean))
            for name, values in zip(("error", "prior_variance"), pair, strict=True):
                columns[f"{task.name}.{name}"] = values if unit == 1 else values * unit * unit
        return columns

    def observe(self, errors: Mapping[str, PeriodErrors]) -> None:
        for task, heads in zip(self.tasks, self.heads, strict=True):
            if task.name in errors:
                assert isinstance(heads, Heads)
                self._fit(task, heads, errors[task.name])

    def left_out(self) -> dict[str, str]:
        reasons = {}
        for task in self.tasks:
            scarce = task.too_few_repeats() if self._repeats else None
            reasons[f"{task.name}.error"] = task.too_few_rows()
            reasons[f"{task.name}.prior_variance"] = task.too_few_rows() or scarce
        return {column: reason for column, reason in reasons.items() if reason}

    def _fit(self, task: TaskErrors, heads: Heads, errors: PeriodErrors) -> None:
        sample, residuals, means = errors.sample, errors.residuals, errors.means / task.scale
        before = errors.repeats[-1].earlier() if errors.repeats else np.zeros((2, len(means)))

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(task.unit)

        targets = Targets(
            label=tensor(residuals.score + means if task.kind == "amount" else errors.labels),
            mean=tensor(means),
            score=tensor(residuals.score),
            information=tensor(residuals.information),
            score_before=tensor(before[0]),
            information_before=tensor(before[1]),
            weight=tensor(sample.weight[errors.rows]),
        )
        chosen = slice(None) if len(errors.rows) == len(sample) else errors.rows
        inputs = [values[chosen] for values in self._inputs(task, errors.view)]
        heads.settle(inputs, targets, errors.kept)
        table = self.tables.get(f"{task.name}.embedded")
        slots = FieldSlots(slots=sample.slots[chosen], tags=sample.tags[chosen])
        heads.learn(inputs, targets, (table, slots) if table else None)

    def _inputs(self, task: TaskErrors, view: View) -> list[Tensor]:
        link = view.links[:, task.index] - task.centre
        link = link / task.scale if task.kind == "real" else link
        if view.crossed is not None and view.hidden is not None:
            features = [view.crossed, view.hidden]
        elif self.tables:
            features = [
                view.tables[f"{self._signal}.{task.name}.embedded"].flatten(1),
                view.numbers,
            ]
        else:
            features = [view.numbers]
        features.append(link.clamp(-_FARTHEST, _FARTHEST)[:, None])
        return [each for each in features if each.shape[1]]
