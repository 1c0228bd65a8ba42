"""The built-in ranker: embeddings, a deep and cross network, and a head for each task."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.features.layout import POSITIONS, Layout
from hedgerank.ranker.cross import DeepCross
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.group import ALONE, ProcessGroup
from hedgerank.ranker.optimiser import Adam
from hedgerank.ranker.targets import Targets
from hedgerank.ranker.whitening import Whitening

_HALVED_FROM = 1024  # rows in a step, from which bfloat16 pays on a processor that has it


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
        self.table = SparseTable(shape.dimension, rate=config.training.embedding_rate, inertia=5)
        self.whitening = Whitening(len(layout.fields), shape.dimension)
        self.body = DeepCross(
            self.width, dormant, shape.cross_layers, shape.cross_rank, shape.hidden
        )
        self.head = nn.Linear(shape.hidden[-1], len(config.tasks))
        self.wide = nn.Parameter(torch.zeros(len(layout.numbers), len(config.tasks)))
        self.targets = Targets(list(config.kinds.values()))
        self.position = nn.Parameter(torch.zeros(1 + POSITIONS, len(config.tasks)))
        self.position_share = nn.Buffer(torch.zeros(1 + POSITIONS))
        self._has_position = bool(config.log.position)
        abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        self._has_bfloat16 = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
        self.to(device)
        self.optimiser = Adam(self.parameters(), config.training.learning_rate)

    def forward(
        self, embedded: Tensor, numbers: Tensor, position: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Links [n, tasks], the last hidden layer, and the output of the cross layers."""
        crossed = self.body.cross(torch.cat([embedded.flatten(1), numbers], 1))
        hidden = self.body(crossed)
        return self._predict(hidden, numbers, position), hidden, crossed

    def _predict(self, hidden: Tensor, numbers: Tensor, position: Tensor) -> Tensor:
        outputs = torch.addmm(self.head(hidden), numbers, self.wide, alpha=2)
        return self.links(outputs, position)

    def links(self, outputs: Tensor, position: Tensor) -> Tensor:
        """A head's outputs as links. Position 0, "left out", stands for the log's average one."""
        if self._has_position:
            bias = 4 * self.position
            average = self.position_share @ bias / self.position_share.sum().clamp(min=1)
            bias = torch.cat([torch.zeros_like(bias[:1]), bias[1:] - average])
            outputs = outputs + bias.index_select(0, position)
        return self.targets(outputs)

    def learn(
        self, batch: LabelledBatch, batch_size: int, horizon: float, group: ProcessGroup = ALONE
    ) -> Tensor:
        """One pass over impressions. Returns each row's links from just before it was learned."""
        rows = replace(batch, labels=np.where(self.built_in, batch.labels, np.float32("nan")))
        self.targets.centre(rows.labels, rows.weight)
        self._count_positions(rows.position)
        starts = range(0, max(1, len(rows) - batch_size // 2), batch_size)
        group = group.for_steps(min(batch_size, len(rows)))
        with self.optimiser.learning(horizon):
            steps = pairwise([*starts, len(rows)])
            links = [self._step(rows.take(group.share(*span)), group) for span in steps]
        return group.assemble(torch.cat(links))

    def _count_positions(self, position: Array) -> None:
        counts = np.bincount(position, minlength=1 + POSITIONS)
        self.position_share.add_(torch.from_numpy(counts).to(self.position_share))

    def _step(self, rows: LabelledBatch, group: ProcessGroup) -> Tensor:
        numbers, position, labels, weight = (
            torch.from_numpy(column).to(self.device)
            for column in (rows.numbers, rows.position, rows.labels, rows.weight)
        )
        embedded = self.table.read(rows, self.device)
        # Each new shape costs a kernel's compilation, so only the usual ones are halved.
        halved = self._has_bfloat16 and len(weight) >= _HALVED_FROM and len(weight).bit_count() == 1
        inputs = numbers.new_empty(
            (len(weight), self.width), dtype=torch.bfloat16 if halved else torch.float32
        )
        split = self.width - numbers.shape[1]
        inputs[:, :split], inputs[:, split:] = embedded.flatten(1), numbers
        with torch.autocast(self.device.type, torch.bfloat16, enabled=halved):
            hidden = self.body(self.body.cross(inputs.requires_grad_()))
        links = self._predict(hidden.float(), numbers, position)
        slope = self.targets.loss_gradient(links, labels, weight)
        (gradient,) = self.optimiser.step(links, slope, [inputs], group=group)
        gradient = embedded.copy_(gradient[:, :split].unflatten(1, embedded.shape[1:]))
        self.table.step(rows, gradient, transform=self.whitening(gradient, group), group=group)
        return links.detach()
