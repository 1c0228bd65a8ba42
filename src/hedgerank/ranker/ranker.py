"""The built-in ranker: embeddings, a deep and cross network, and a head for each task."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.features.layout import POSITIONS, Layout
from hedgerank.ranker.corrections import Corrections
from hedgerank.ranker.cross import DeepCross
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.examples import Examples, ListExamples
from hedgerank.ranker.group import ALONE, ProcessGroup
from hedgerank.ranker.optimiser import Adam
from hedgerank.ranker.pace import Pace
from hedgerank.ranker.shrinkage import Shrinkage
from hedgerank.ranker.softmax import softmax_gradient
from hedgerank.ranker.targets import Targets
from hedgerank.ranker.whitening import Whitening
from hedgerank.retrieval.candidates import CANDIDATES

_TILE_ROWS = 2048  # a step's activations stay in the processor's cache for this many rows
_BFLOAT16_FROM = 256  # rows in a tile, from which bfloat16 pays on a processor that has it
_WIDE_GAIN, _POSITION_GAIN = 2, 4  # these weights learn so many times as fast as the others
_EVENTS_FOR_FULL_STEP = 4  # in a batch, of the task that has most
_LIST_SPEED = 2  # times the learning rate: every list has a positive, so its gradient is clear
_VALIDATION_ROWS, _VALIDATION_EVENTS = 4096, 400  # at least, where a chunk has so many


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
        self.shrinkage = Shrinkage(self.targets.kinds)
        self.corrections = Corrections(config)
        self.position = nn.Parameter(torch.zeros(1 + POSITIONS, len(config.tasks)))
        self.position_share = nn.Buffer(torch.zeros(1 + POSITIONS))
        self._has_position = bool(config.log.position)
        abilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        self._has_bfloat16 = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
        self._tile_rows = _TILE_ROWS if device.type == "cpu" else 1 << 20  # a GPU needs no tiles
        self.to(device)
        self.optimiser = Adam(self.parameters(), config.training.learning_rate)

    def forward(
        self, embedded: Tensor, numbers: Tensor, position: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Links [n, tasks], the last hidden layer, and the output of the cross layers."""
        crossed = self.body.cross(torch.cat([embedded.flatten(1), numbers], 1))
        hidden = self.body(crossed)
        links = self.shrinkage(self.targets(self._outputs(hidden, numbers)))
        return self._at_position(links, position), hidden, crossed

    def links(self, outputs: Tensor, position: Tensor) -> Tensor:
        """Another head's outputs as links, with the effect of position that the ranker's have."""
        return self._at_position(self.targets(outputs), position)

    @torch.no_grad()
    def learn(self, batch: LabelledBatch, pace: Pace, group: ProcessGroup = ALONE) -> Tensor:
        """Learn a chunk's impressions and corrections.

        Args:
            batch: The chunk. Rows with no label and no correction are passed over.
            pace: The size of the steps, and how far back the model remembers.
            group: The processes that share the steps.

        Returns:
            Each impression's links from just before it was learned.
        """
        if batch.log_size is not None:
            lists = ListExamples(**vars(Examples.of(batch, self.built_in)), log_size=batch.log_size)
            return self._learn_lists(lists, pace)[self._tensor(batch.impression)]
        rows, places = self.corrections.examples(batch, self.built_in, pace)
        if not rows:
            return self.wide.new_empty((0, len(self.built_in)))
        self.shrinkage.forget(self.targets.centre(rows.labels, rows.observed, rows.weight))
        counts = np.bincount(rows.position[places], minlength=1 + POSITIONS)
        self.position_share.add_(torch.from_numpy(counts).to(self.position_share))
        # The first chunk is learned in halves, so that even a log of one chunk is validated.
        size = len(rows) if self.optimiser.steps else -(-len(rows) // 2)
        links = torch.cat([self._learn_rows(part, pace, group) for part in rows.blocks(size)])
        return self.shrinkage(links[places])

    @torch.no_grad()
    def backpropagate(self, rows: Examples) -> tuple[Tensor, Tensor]:
        """Add the gradient of the rows' mean loss to each weight's `grad`.

        Returns the rows' unshrunk links, and the gradient of their [n, fields, dimension]
        embeddings.
        """
        embedded = self.table.read(rows, self.device)
        columns = [rows.numbers, rows.position, rows.labels, rows.observed, rows.weight]
        if isinstance(rows, ListExamples):
            columns.append(rows.log_size)
        flat = embedded.view(len(rows), self.width - rows.numbers.shape[1])
        tensors = [flat, *(self._tensor(column) for column in columns)]
        tiles = zip(*(tensor.split(self._tile_rows) for tensor in tensors), strict=True)
        links = [self._backpropagate_tile(len(rows), *tile) for tile in tiles]
        return torch.cat(links), embedded

    def _learn_rows(self, rows: Examples, pace: Pace, group: ProcessGroup) -> Tensor:
        labels = self.targets.winsorised(rows.labels, rows.observed)
        kept = math.exp(-len(rows) / pace.memory)
        self._validate(replace(rows, labels=labels))
        self.shrinkage.count(labels, rows.observed, rows.weight, kept=kept)
        # Adam makes a full step of any gradient, but a batch with few events gives mostly noise.
        events = pace.batch_size * self.shrinkage.event_rate().max()
        speed = min(1, math.sqrt(events / _EVENTS_FOR_FULL_STEP))
        return self._take_steps(rows, pace, speed, group)

    def _learn_lists(self, rows: ListExamples, pace: Pace) -> Tensor:
        """Their links are no estimate of a label's mean, so they are neither centred nor shrunk.

        The user and the item, the first two fields, keep embeddings of zero: the numbers say what
        those would, and do not go stale. A step has few lists, so no group shares it.
        """
        if not rows:
            return self.wide.new_empty((0, len(self.built_in)))
        self.targets.offset.fill_(-math.log(CANDIDATES))
        rows = replace(rows, slots=rows.slots * (np.arange(rows.slots.shape[1]) >= 2))
        return self._take_steps(rows, pace, _LIST_SPEED, ALONE)

    def _take_steps(self, rows: Examples, pace: Pace, speed: float, group: ProcessGroup) -> Tensor:
        starts = range(0, max(1, len(rows) - pace.batch_size // 2), pace.batch_size)
        group = group.for_steps(min(pace.batch_size, len(rows)))
        links = []
        with self.optimiser.learning(max(1, pace.horizon / pace.batch_size)):
            for start, end in list(pairwise([*starts, len(rows)])) * pace.passes:
                share = rows.take(group.share(start, end))
                predicted, gradient = self.backpropagate(share)
                size = (end - start) / pace.batch_size
                self.optimiser.descend(size=size, speed=speed, group=group)
                transform = self.whitening(gradient, group)
                self.table.step(share, gradient, transform=transform, group=group)
                links.append(predicted)
        return group.assemble(torch.cat(links[: len(starts)]))

    def _validate(self, rows: Examples) -> None:
        """Let the shrinkage judge the averaged weights, on enough rows for the rarest task."""
        rates = self.shrinkage.event_rate()
        rarest = rates[rates > 0].min(initial=1)
        sample = rows.take(slice(max(_VALIDATION_ROWS, int(_VALIDATION_EVENTS / rarest))))
        links = []
        for tile in sample.blocks(self._tile_rows):
            numbers, position = self._tensor(tile.numbers), self._tensor(tile.position)
            inputs = self._inputs(self.table.read(tile, self.device).flatten(1), numbers)
            hidden = self.body.differentiated(inputs)[0].float()
            links.append(self._unshrunk_links(hidden, numbers, position))
        predicted = torch.cat(links).cpu().numpy().astype(np.float64)
        self.shrinkage.validate(predicted, sample.labels, sample.observed, sample.weight)

    def _backpropagate_tile(
        self,
        batch_rows: int,
        embedded: Tensor,
        numbers: Tensor,
        position: Tensor,
        labels: Tensor,
        observed: Tensor,
        weight: Tensor,
        log_size: Tensor | None = None,
    ) -> Tensor:
        """Returns the tile's links, and overwrites `embedded` with its gradient."""
        size, split = embedded.shape
        inputs = self._inputs(embedded, numbers)
        hidden, backward = self.body.differentiated(inputs)
        hidden = hidden.float()
        links = self._unshrunk_links(hidden, numbers, position)
        if log_size is None:
            gradient = self.targets.loss_gradient(links, labels, weight, observed)
        else:
            gradient = softmax_gradient(links, labels, observed, weight, log_size)
        gradient.mul_(self.targets.scale * (size / batch_rows))
        self._add_head_gradients(gradient, hidden, numbers, position)
        embedded.copy_(backward((gradient @ self.head.weight).to(inputs.dtype))[:, :split])
        return links

    def _add_head_gradients(
        self, gradient: Tensor, hidden: Tensor, numbers: Tensor, position: Tensor
    ) -> None:
        """The backward pass of `_unshrunk_links`, from the gradient of the heads' outputs."""
        _grad(self.head.weight).addmm_(gradient.T, hidden)
        _grad(self.head.bias).add_(gradient.sum(0))
        _grad(self.wide).addmm_(numbers.T, gradient, alpha=_WIDE_GAIN)
        if self._has_position:
            by_position = torch.zeros_like(self.position).index_add_(0, position, gradient)
            by_position[0] = 0
            by_position.addr_(self._position_shares(), by_position.sum(0), alpha=-1)
            _grad(self.position).add_(by_position, alpha=_POSITION_GAIN)

    def _inputs(self, embedded: Tensor, numbers: Tensor) -> Tensor:
        """A tile's inputs, side by side, in the precision in which it is learned."""
        size, split = embedded.shape
        # Each new shape costs a kernel's compilation, so only the usual ones run in bfloat16.
        in_bfloat16 = self._has_bfloat16 and size >= _BFLOAT16_FROM and size.bit_count() == 1
        precision = torch.bfloat16 if in_bfloat16 else torch.float32
        inputs = numbers.new_empty((size, self.width), dtype=precision)
        inputs[:, :split], inputs[:, split:] = embedded, numbers
        return inputs

    def _outputs(self, hidden: Tensor, numbers: Tensor) -> Tensor:
        return torch.addmm(self.head(hidden), numbers, self.wide, alpha=_WIDE_GAIN)

    def _unshrunk_links(self, hidden: Tensor, numbers: Tensor, position: Tensor) -> Tensor:
        outputs = self._outputs(hidden, numbers)
        if self._has_position:
            outputs += self._position_bias().index_select(0, position)
        return self.targets(outputs)

    def _at_position(self, links: Tensor, position: Tensor) -> Tensor:
        """Add the effect of position. It is shrunk on the link scale, so that it stays additive."""
        if not self._has_position:
            return links
        effects = self._position_bias() * (self.targets.scale * self.shrinkage.trust)
        return links + effects.index_select(0, position)

    def _position_bias(self) -> Tensor:
        """Each position's bias against the log's average one, for which position 0 stands."""
        bias = _POSITION_GAIN * self.position
        return torch.cat([torch.zeros_like(bias[:1]), bias[1:] - self._position_shares() @ bias])

    def _position_shares(self) -> Tensor:
        return self.position_share / self.position_share.sum().clamp(min=1)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _grad(weights: Tensor) -> Tensor:
    assert weights.grad is not None
    return weights.grad
