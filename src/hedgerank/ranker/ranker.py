"""The built-in ranker: embeddings, a deep and cross network, and a head for each task."""

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.features.layout import POSITIONS, Layout
from hedgerank.logs.rows import Array, Rows, count, take
from hedgerank.ranker.cross import DeepCross
from hedgerank.ranker.heads import Targets
from hedgerank.ranker.optimiser import Adam
from hedgerank.ranker.table import SparseTable

_READS = ("slots", "tags", "numbers", "labels", "weight", "position")


class Ranker(nn.Module):
    """Predicts every task on its link scale. A task with a logged score teaches it nothing.

    A linear path runs from the numbers to the outputs, so that a rate from the history is put to
    use within a few steps.
    """

    def __init__(self, config: Config, layout: Layout, device: torch.device) -> None:
        super().__init__()
        shape, self.device = config.ranker, device
        self.built_in = np.array([not task.prediction for task in config.tasks.values()])
        embedded = len(layout.fields) * shape.dimension
        self.width = embedded + len(layout.numbers)
        dormant = range(embedded, self.width)
        self.table = SparseTable(shape.dimension, rate=config.training.embedding_rate)
        self.body = DeepCross(
            self.width, dormant, shape.cross_layers, shape.cross_rank, shape.hidden
        )
        self.head = nn.Linear(shape.hidden[-1], len(config.tasks))
        self.wide = nn.Parameter(torch.zeros(len(layout.numbers), len(config.tasks)))
        self.targets = Targets(list(config.kinds.values()))
        self.position = nn.Parameter(torch.zeros(1 + POSITIONS, len(config.tasks)))
        self.position_share = nn.Buffer(torch.zeros(1 + POSITIONS))
        self._has_position = bool(config.log.position)
        self.to(device)
        self.optimiser = Adam(self.parameters(), config.training.learning_rate)

    def forward(
        self, embedded: Tensor, numbers: Tensor, position: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Links [n, tasks], the last hidden layer, and the output of the cross layers."""
        crossed = self.body.cross(torch.cat([embedded.flatten(1), numbers], 1))
        hidden = self.body(crossed)
        outputs = torch.addmm(self.head(hidden), numbers, self.wide, alpha=2)
        return self.links(outputs, position), hidden, crossed

    def links(self, outputs: Tensor, position: Tensor) -> Tensor:
        """A head's outputs as links. Position 0, "left out", stands for the log's average one."""
        if self._has_position:
            bias = 4 * self.position
            average = self.position_share @ bias / self.position_share.sum().clamp(min=1)
            bias = torch.cat([torch.zeros_like(bias[:1]), bias[1:] - average])
            outputs = outputs + bias.index_select(0, position)
        return self.targets(outputs)

    def learn(self, batch: Rows, batch_size: int, horizon: float) -> Tensor:
        """One pass over impressions. Returns each row's links from just before it was learned."""
        rows = {name: batch[name] for name in _READS}
        rows["labels"] = np.where(self.built_in, rows["labels"], np.float32("nan"))
        self.targets.centre(rows["labels"], rows["weight"])
        self._count_positions(rows["position"])
        steps = max(1, round(count(rows) / batch_size))
        cuts = np.linspace(0, count(rows), steps + 1).astype(int).tolist()
        with self.optimiser.learning(horizon):
            links = [self._step(take(rows, slice(cuts[n], cuts[n + 1]))) for n in range(steps)]
        return torch.cat(links)

    def _count_positions(self, position: Array) -> None:
        counts = np.bincount(position, minlength=1 + POSITIONS)
        self.position_share.add_(torch.from_numpy(counts).to(self.position_share))

    def _step(self, rows: Rows) -> Tensor:
        numbers, position, labels, weight = (
            torch.from_numpy(rows[name]).to(self.device)
            for name in ("numbers", "position", "labels", "weight")
        )
        embedded = self.table.read(rows, self.device).requires_grad_()
        links = self(embedded, numbers, position)[0]
        slope = self.targets.slope(links, labels, weight)
        self.table.step(rows, *self.optimiser.step(links, slope, [embedded]))
        return links.detach()
