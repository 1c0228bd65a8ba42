"""The paper's two costly baselines. Both read the ranker and leave it as it is."""

from typing import cast

import torch
from torch import Tensor, nn

from hedgerank.core.batches import LabelledBatch
from hedgerank.ranker.optimiser import Adam
from hedgerank.ranker.ranker import Ranker
from hedgerank.signals.base import View

COPIES = 10
_DROPPED = 0.1


class _Baseline(nn.Module):
    def __init__(self, ranker: Ranker) -> None:
        super().__init__()
        vars(self)["ranker"] = ranker  # not a child, so that it is neither trained nor saved here
        self.sizes = [cast(nn.Linear, layer).weight.shape for layer in ranker.body.deep]

    ranker: Ranker


class Ensemble(_Baseline):
    """Ten copies of the ranker's last two layers, which start apart and learn the same labels."""

    def __init__(self, ranker: Ranker, rate: float) -> None:
        super().__init__(ranker)
        (units, inputs), tasks = self.sizes[-1], len(ranker.built_in)
        self.hidden = nn.Linear(inputs, COPIES * units)
        self.last = nn.Parameter(torch.empty(COPIES, units, tasks).uniform_(-1, 1) / units**0.5)
        self.bias = nn.Parameter(torch.zeros(COPIES, 1, tasks))
        self.to(ranker.device)
        self.optimiser = Adam(self.parameters(), rate)

    def forward(self, view: View) -> Tensor:
        """Links, [copies, n, tasks]."""
        return self._links(self._trunk(view), view.position)

    def learn(self, view: View, batch: LabelledBatch, batch_size: int) -> None:
        """One pass over a batch, by the ranker's own loss."""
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


class Dropout(_Baseline):
    """Ten passes through the ranker, each without a tenth of its inputs and hidden units.

    The masks are drawn once, so that a row's value does not depend on the rest of its batch.
    """

    def __init__(self, ranker: Ranker) -> None:
        super().__init__(ranker)
        self.widths = [ranker.width, *(units for units, _ in self.sizes)]
        kept = torch.rand(COPIES, sum(self.widths)) >= _DROPPED
        self.masks = nn.Buffer((kept / (1 - _DROPPED)).to(ranker.device))

    def forward(self, view: View) -> Tensor:
        """Links, [copies, n, tasks]."""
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
