"""A small network with embeddings of its own, and how it is fitted to a window of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.batches import FieldSlots, tag_shares
from hedgerank.core.keys import UNKNOWN
from hedgerank.features.layout import Selection
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.optimiser import Adam

_FEWEST_SIGHTINGS = 20  # a rarer id cannot tell an effect from noise, and keeps a row of zeros
_MOST_IDS = 20_000
_STEPS, _SMALLEST_BATCH, _LARGEST_BATCH = 64, 32, 2048  # steps in a pass, as the batch allows
_CHECKED = 10  # one row in so many decides when to stop
BLOCK = 8192  # rows predicted at a time


class TowerInputs:
    """The features of some rows, with their frequent ids numbered from 1 and all others 0."""

    def __init__(self, rows: Columns, chosen: Selection, device: torch.device) -> None:
        slots, tags = FieldSlots(slots=rows["slots"], tags=rows["tags"]).of_fields(chosen.fields)
        share = tag_shares(tags)
        sightings = np.bincount(np.append(slots, tags), minlength=1)
        sightings[UNKNOWN] = 0
        frequent = np.flatnonzero(sightings >= _FEWEST_SIGHTINGS)
        self.slots = frequent[np.argsort(-sightings[frequent], kind="stable")[:_MOST_IDS]]
        place = np.zeros(len(sightings), np.int64)
        place[self.slots] = np.arange(1, 1 + len(self.slots))
        numbers = rows["numbers"]
        self.rows = len(numbers)
        self.idle = np.flatnonzero(~numbers.any(axis=0))  # such as a flag that was never raised
        self._ids, self._tags, self._share, self._numbers = (
            torch.from_numpy(array).to(device)
            for array in (place[slots], place[tags], share, numbers)
        )

    def read(self, embeddings: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """What a `Tower` is given for these rows."""
        embedded = _look_up(embeddings, self._ids.index_select(0, rows))
        if self._tags.numel():
            pooled = _look_up(embeddings, self._tags[rows]).sum(2) * self._share[rows]
            embedded = torch.cat([embedded, pooled], 1)
        return embedded, self._numbers.index_select(0, rows)


def _look_up(embeddings: Tensor, ids: Tensor) -> Tensor:
    """Row 0 is zeros. Gathering columns has a much faster gradient than gathering rows."""
    columns = functional.pad(embeddings, (1, 0)).index_select(1, ids.flatten())
    return columns.T.reshape(*ids.shape, len(embeddings))


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Make ``mean(output, rows)`` match `target`: the gradient is the weighted error."""

    mean: Callable[[Tensor, Tensor], Tensor]
    target: Tensor  # [n, outputs]
    weight: Tensor  # likewise
    rows: Array  # those to learn from


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The shape of a tower, and how it is fitted."""

    hidden: Sequence[int]
    rate: float
    prior: float = np.inf  # the standard deviation of a normal prior on every weight
    passes: int = 10


class Tower(nn.Module):
    """``linear(x) + MLP(x)``, where x is the embeddings and the numbers of a row."""

    def __init__(
        self, chosen: Selection, dimension: int, outputs: int, recipe: Recipe, device: torch.device
    ) -> None:
        super().__init__()
        self.recipe, self.device = recipe, device
        self.table = SparseTable(dimension, chosen.fields)
        self._embedded = len(chosen.fields) * dimension
        widths = [self._embedded + len(chosen.numbers), *recipe.hidden]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], outputs, bias=False)
        self.linear = nn.Linear(widths[0], outputs)
        self.to(device).clear()

    def forward(self, embedded: Tensor | None, numbers: Tensor) -> Tensor:
        """[n, outputs]."""
        inputs = hidden = (
            numbers if embedded is None else torch.cat([embedded.flatten(1), numbers], 1)
        )
        for layer in self.layers:
            hidden = layer(hidden).relu()
        return torch.addmm(self.linear(inputs), hidden, self.head.weight.T)

    @torch.no_grad()
    def clear(self) -> None:
        """Forget everything: the outputs are 0 again."""
        for layer in self.layers:
            layer.reset_parameters()  # type: ignore[operator]
        for parameter in (self.head.weight, self.linear.weight, self.linear.bias):
            parameter.zero_()
        self.linear.weight[:, : self._embedded].uniform_(-0.5, 0.5)
        self.table.rows = np.zeros(self.table.rows.shape, np.float32)

    def fit(self, inputs: TowerInputs, goal: Goal, rng: np.random.Generator) -> None:
        """Learn on, in passes, for as long as the error falls on some rows that are set aside."""
        rows = torch.from_numpy(rng.permutation(goal.rows)).to(self.device)
        checked, training = rows.tensor_split([len(rows) // _CHECKED])
        size = int(np.clip(len(training) // _STEPS, _SMALLEST_BATCH, _LARGEST_BATCH))
        self._silence(inputs.idle)
        embeddings = nn.Parameter(self._embeddings(inputs))
        weights = [*self.parameters(), embeddings]
        optimiser, pull = (
            Adam(weights, self.recipe.rate),
            0.5 / self.recipe.prior**2 / len(training),
        )
        best: list[Tensor] = []
        least = np.inf
        for _ in range(self.recipe.passes):
            order = training[torch.from_numpy(rng.permutation(len(training)))]
            batches = order.tensor_split(max(1, len(training) // size))
            with optimiser.learning(horizon=np.inf):
                for batch in batches:
                    output = self(*inputs.read(embeddings, batch))
                    error = goal.mean(output.detach(), batch) - goal.target.index_select(0, batch)
                    gradient = error * goal.weight.index_select(0, batch) / len(batch)
                    squares = nn.utils.parameters_to_vector(weights).square().sum()
                    optimiser.step((output * gradient).sum() + pull * squares)
            error = goal.mean(self._outputs(inputs, embeddings, checked), checked)
            error -= goal.target[checked]
            loss = float((goal.weight[checked] * error * error).sum(dtype=torch.float64))
            if best and not loss < least:
                break
            least, best = loss, [weight.detach().clone() for weight in weights]
        for weight, kept in zip(weights, best, strict=True):
            weight.data = kept
        self.table.rows[inputs.slots] = embeddings.detach().T.cpu().numpy()

    def predict(self, inputs: TowerInputs) -> Tensor:
        """The outputs for all the rows."""
        rows = torch.arange(inputs.rows, device=self.device)
        return self._outputs(inputs, self._embeddings(inputs), rows)

    def _embeddings(self, inputs: TowerInputs) -> Tensor:
        return torch.from_numpy(self.table.rows[inputs.slots].T.copy()).to(self.device)

    @torch.no_grad()
    def _outputs(self, inputs: TowerInputs, embeddings: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([self(*inputs.read(embeddings, block)) for block in rows.split(BLOCK)])

    @torch.no_grad()
    def _silence(self, numbers: Array) -> None:
        """Inputs that nothing can be learned about must not act through their initial weights."""
        self.layers[0].weight[:, self._embedded + numbers] = 0  # type: ignore[operator]
