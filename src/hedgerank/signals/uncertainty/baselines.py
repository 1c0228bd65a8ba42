"""The paper's three baselines. Those that read the ranker leave it as it is."""

from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from hedgerank.core.batches import LabelledBatch
from hedgerank.core.links import from_link
from hedgerank.ranker.optimiser import Adam
from hedgerank.ranker.ranker import Ranker
from hedgerank.signals.base import PeriodContext, View
from hedgerank.signals.uncertainty.estimator import UncertaintyEstimator
from hedgerank.signals.uncertainty.task import TaskErrors

COPIES = 10
_DROPPED = 0.1


class RandomScore(UncertaintyEstimator):
    """A uniform number for each row, the same for every task."""

    def forward(self, view: View) -> dict[str, Tensor]:
        return {f"{task.name}.random": view.noise for task in self.tasks}


class _Disagreement(UncertaintyEstimator):
    """The variance of the prediction over several versions of the ranker."""

    name: ClassVar[str]
    ranker: Ranker

    def __init__(self, tasks: list[TaskErrors], ranker: Ranker) -> None:
        super().__init__(tasks)
        vars(self)["ranker"] = ranker  # not a child, so that it is neither trained nor saved here
        self.sizes = [cast(nn.Linear, layer).weight.shape for layer in ranker.body.deep]

    def forward(self, view: View) -> dict[str, Tensor]:
        links, columns = self.links(view), {}
        for task in self.tasks:
            means = from_link(task.kind, links[:, :, task.index], torch)
            columns[f"{task.name}.{self.name}"] = (means - means.mean(0)).square().mean(0)
        return columns

    def links(self, view: View) -> Tensor:
        """Each version's links, [copies, n, tasks]."""
        raise NotImplementedError


class Ensemble(_Disagreement):
    """Ten copies of the ranker's last two layers, which start apart and learn the same labels."""

    name = "ensemble"

    def __init__(self, tasks: list[TaskErrors], ranker: Ranker, rate: float) -> None:
        super().__init__(tasks, ranker)
        (units, inputs), outputs = self.sizes[-1], len(ranker.built_in)
        self.hidden = nn.Linear(inputs, COPIES * units)
        self.last = nn.Parameter(torch.empty(COPIES, units, outputs).uniform_(-1, 1) / units**0.5)
        self.bias = nn.Parameter(torch.zeros(COPIES, 1, outputs))
        self.to(ranker.device)
        self.optimiser = Adam(self.parameters(), rate)

    def links(self, view: View) -> Tensor:
        return self._links(self._trunk(view), view.position)

    def learn(self, period: PeriodContext, batch: LabelledBatch) -> None:
        """One pass over a batch, by the ranker's own loss."""
        view, batch_size = period.view(batch), period.batch_size
        labels, weight = (torch.from_numpy(c).to(self.last) for c in (batch.labels, batch.weight))
        columns = self._trunk(view), view.position, labels, weight
        with self.optimiser.learning(horizon=max(1, len(weight) / batch_size / 4)):
            for trunk, position, *known in zip(
                *(c.split(batch_size) for c in columns), strict=True
            ):
                links = self._links(trunk, position)
                self.optimiser.step(links, self.ranker.targets.loss_gradient(links, *known))

    @torch.no_grad()
    def _trunk(self, view: View) -> Tensor:
        assert view.crossed is not None
        trunk = view.crossed
        for layer in list(self.ranker.body.deep)[:-1]:
            trunk = layer(trunk).relu()
        return trunk

    def _links(self, trunk: Tensor, position: Tensor) -> Tensor:
        hidden = self.hidden(trunk).relu().reshape(-1, *self.last.shape[:2]).transpose(0, 1)
        return self.ranker.links(hidden @ self.last + self.bias, position)


class Dropout(_Disagreement):
    """Ten passes through the ranker, each without a tenth of its inputs and hidden units.

    The masks are drawn once, so that a row's value does not depend on the rest of its batch.
    """

    name = "dropout"

    def __init__(self, tasks: list[TaskErrors], ranker: Ranker) -> None:
        super().__init__(tasks, ranker)
        self.widths = [ranker.width, *(units for units, _ in self.sizes)]
        kept = torch.rand(COPIES, sum(self.widths)) >= _DROPPED
        self.masks = nn.Buffer((kept / (1 - _DROPPED)).to(ranker.device))

    def links(self, view: View) -> Tensor:
        assert view.embedded is not None
        ranker, inputs = self.ranker, torch.cat([view.embedded.flatten(1), view.numbers], 1)
        usual, moves = ranker.head(view.hidden), []
        for copy in range(COPIES):
            first, *masks = self.masks[copy].split(self.widths)
            hidden = ranker.body.cross(inputs * first)
            for layer, mask in zip(ranker.body.deep, masks, strict=True):
                hidden = layer(hidden).relu() * mask
            moves.append(ranker.head(hidden) - usual)
        return view.links + torch.stack(moves) * ranker.targets.scale
