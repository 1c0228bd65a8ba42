"""The error critic and the prior head of one task."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.batches import FieldSlots
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.optimiser import Adam
from hedgerank.signals.uncertainty.priors import PaperPrior, RepeatsPrior, Targets

_UNITS = 8  # hidden, for each of the two heads
_RATE, _DECAY = 0.005, 0.1
_STEPS, _SMALLEST_BATCH = 48, 256  # for each period
_REACH = 30.0
_LEVELS, _LEVEL_ROWS = torch.linspace(-9, 9, 37), 16_384


class Heads(nn.Module):
    """Two small networks on [x, h, p], side by side so that they share their matrix products.

    The critic (Zou et al., 2026) is q exp(f(x, h, p)), fitted by squared error to prequential
    squared errors. It starts at the label's own noise q, and learns where they depart from that.
    """

    def __init__(
        self, widths: Sequence[int], prior: RepeatsPrior | PaperPrior, device: torch.device
    ) -> None:
        super().__init__()
        self.prior = prior
        scales = [(3 * len(widths) * max(1, width)) ** -0.5 for width in widths]
        self.first = nn.ParameterList(
            scale * torch.randn(width, 2 * _UNITS)
            for width, scale in zip(widths, scales, strict=True)
        )
        self.first_bias = nn.Parameter(torch.zeros(2 * _UNITS))
        self.last = nn.Parameter(torch.zeros(1 + prior.outputs, 2 * _UNITS))
        self.last_bias = nn.Parameter(torch.tensor([[0.0]] + [[prior.start]] * prior.outputs))
        self.wiring = nn.Buffer(
            torch.block_diag(torch.ones(1, _UNITS), torch.ones(prior.outputs, _UNITS))
        )
        self.level = nn.Buffer(torch.zeros_like(self.last_bias))
        self.moments = nn.Buffer(torch.zeros(2, dtype=torch.float64))
        self.profile = nn.Buffer(torch.zeros(len(_LEVELS), dtype=torch.float64))
        self.to(device)
        self.optimiser = Adam(self.parameters(), _RATE, decay=_DECAY)

    def forward(
        self, inputs: Sequence[Tensor], mean: Tensor, information: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The expected squared error and the prior's variance, in the task's unit."""
        outputs = self._outputs(inputs)
        return information * outputs[0].exp(), self.prior.variance(outputs[1:], mean, information)

    def learn(
        self,
        inputs: Sequence[Tensor],
        rows: Targets,
        embeddings: tuple[SparseTable, FieldSlots] | None,
    ) -> None:
        """One pass. With `embeddings` (a table and these rows' slots), it gives the first input."""
        size = len(rows.weight)
        steps = min(_STEPS, -(-size // _SMALLEST_BATCH))
        cuts = np.linspace(0, size, steps + 1).astype(int).tolist()
        with self.optimiser.learning(horizon=_STEPS):
            for part in map(slice, cuts, cuts[1:], strict=False):
                some, batch = [x[part] for x in inputs], rows.take(part)
                if embeddings is None:
                    self.optimiser.step(self._loss(some, batch))
                    continue
                table, slots = embeddings[0], embeddings[1].take(part)
                read = table.read(slots, self.last.device).requires_grad_()
                loss = self._loss([read.flatten(1), *some[1:]], batch)
                table.step(slots, *self.optimiser.step(loss, inputs=[read]))

    @torch.no_grad()
    def settle(self, inputs: Sequence[Tensor], rows: Targets, kept: float) -> None:
        """Set each head's overall level to its best value. Older rows keep a share `kept`."""
        part = slice(-_LEVEL_ROWS, None)
        rows = rows.take(part)
        outputs = self._outputs([x[part] for x in inputs]) - self.level
        expected, weight = (
            (rows.information * outputs[0].exp()).double(),
            rows.weight.double(),
        )
        terms = torch.stack([expected * rows.score.square(), expected.square()])
        if self.moments.mul_(kept).add_(terms @ weight).all():
            self.level[0] = (self.moments[0] / self.moments[1]).log()
        if isinstance(self.prior, RepeatsPrior):
            self._concentrate(outputs[1], rows, kept)

    def _concentrate(self, outputs: Tensor, rows: Targets, kept: float) -> None:
        """The likelihood flattens as the concentration grows, so gradient steps alone stall near
        their start. Its profile over a grid of levels is added up instead."""
        levels = _LEVELS.to(outputs)
        losses = self.prior.loss((outputs + levels[:, None])[None], rows) @ rows.weight
        if self.profile.mul_(kept).add_(losses).any():
            best = int(self.profile.argmin().clamp(1, len(levels) - 2))
            left, middle, right = self.profile[best - 1 : best + 2].tolist()
            bend = left - 2 * middle + right
            vertex = np.clip((left - right) / (2 * bend), -1, 1) if bend > 0 else 0
            self.level[1] = levels[best] + float(vertex) * (levels[1] - levels[0])

    def _outputs(self, inputs: Sequence[Tensor]) -> Tensor:
        hidden: Tensor = self.first_bias
        for values, weights in zip(inputs, self.first, strict=True):
            hidden = torch.addmm(hidden, values, weights)
        outputs = torch.addmm(self.last_bias + self.level, self.last * self.wiring, hidden.tanh().T)
        return outputs.clamp(-_REACH, _REACH)

    def _loss(self, inputs: Sequence[Tensor], rows: Targets) -> Tensor:
        outputs = self._outputs(inputs)
        critic = (rows.information * outputs[0].exp() - rows.score.square()).square()
        return (critic + self.prior.loss(outputs[1:], rows)) @ rows.weight / len(critic)
