"""What a branch knows of a row: the ranker's embeddings, or embeddings of its own."""

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.debias import Debias
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.batches import Batch
from hedgerank.features.layout import FACTS, POSITIONS
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.optimiser import Adam
from hedgerank.signals.base import Context, PeriodContext, View
from hedgerank.signals.debias.branch import Branch

_BLOCK = 4096  # rows rescored at a time
_FEWEST_FOR_SCALE = 500  # rows to tell the level of the scores from
_RATE, _EMBEDDING_RATE = 0.003, 0.1


class BranchInputs(nn.Module):
    """The given features of a branch, and the prediction that it describes."""

    types: dict[str, type]  # of the columns that `rows_to_keep` gives

    def __init__(self, section: Debias, context: Context) -> None:
        super().__init__()
        self.config, self.device = context.config, context.device
        self.selection = context.layout.select(section.given)
        self.task = list(self.config.tasks).index(section.task)
        embedded = len(self.selection.fields) * self.config.ranker.dimension
        self.width = embedded + len(self.selection.numbers)
        self.curved = [  # the numbers that `given` names, as opposed to those of a user or an item
            embedded + place
            for place, index in enumerate(self.selection.numbers)
            if context.layout.numbers[index].name in section.given
        ]
        self.tables: dict[str, SparseTable] = {}
        self._selector = torch.eye(len(context.layout.numbers), device=self.device)
        self._selector = self._selector[:, self.selection.numbers]

    def forward(self, view: View) -> tuple[Tensor, Tensor]:
        """The features [n, width], and the links [n] with the position left out."""
        raise NotImplementedError

    def rows_to_keep(self, period: PeriodContext, batch: Batch, weight: Array) -> Columns:
        """What to keep of a batch, so that `from_kept_rows` can give its rows later."""
        raise NotImplementedError

    def from_kept_rows(self, period: PeriodContext, kept: Columns) -> tuple[Tensor, Tensor]:
        """As `forward`, for kept rows."""
        raise NotImplementedError

    def _joined(self, embedded: Tensor | None, numbers: Tensor) -> Tensor:
        parts = [] if embedded is None else [embedded.flatten(1)]
        if self.selection.numbers:
            parts.append(numbers @ self._selector)  # ONNX Runtime gathers single columns slowly
        return torch.cat(parts, 1)


class RankerInputs(BranchInputs):
    """For a built-in task. Kept rows are scored again, since the ranker moves on."""

    def __init__(self, section: Debias, context: Context) -> None:
        super().__init__(section, context)
        assert context.ranker is not None
        self._ranker_links = context.ranker.links
        self._fields = torch.tensor(self.selection.fields, dtype=torch.int64, device=self.device)
        self.types = {
            "slots": np.int32,
            "tags": np.int32,
            "numbers": np.float16,
            "weight": np.float32,
        }

    def forward(self, view: View) -> tuple[Tensor, Tensor]:
        assert view.embedded is not None
        embedded = view.embedded.index_select(1, self._fields) if self.selection.fields else None
        links = view.links[:, self.task]
        if self.config.log.position:
            links = links - self._position_bias().index_select(0, view.position)
        return self._joined(embedded, view.numbers), links

    def rows_to_keep(self, period: PeriodContext, batch: Batch, weight: Array) -> Columns:
        return {
            "slots": batch.slots,
            "tags": batch.tags,
            "numbers": batch.numbers,
            "weight": weight,
        }

    def from_kept_rows(self, period: PeriodContext, kept: Columns) -> tuple[Tensor, Tensor]:
        blocks = (take(kept, slice(at, at + _BLOCK)) for at in range(0, count(kept), _BLOCK))
        views = (period.view(self._batch(block)) for block in blocks)
        inputs, links = zip(*map(self, views), strict=True)
        return torch.cat(inputs), torch.cat(links)

    def _batch(self, kept: Columns) -> Batch:
        size = count(kept)
        return Batch(
            slots=kept["slots"].astype(np.int64),
            tags=kept["tags"].astype(np.int64),
            numbers=kept["numbers"].astype(np.float32),
            facts=np.zeros((size, len(FACTS)), np.float32),
            given=np.zeros((size, len(self.config.tasks)), np.float32),
            position=np.zeros(size, np.int64),
        )

    def _position_bias(self) -> Tensor:
        outputs = torch.zeros(1 + POSITIONS, len(self.config.tasks), device=self.device)
        links = self._ranker_links(outputs, torch.arange(1 + POSITIONS, device=self.device))
        return links[:, self.task] - links[0, self.task]


class LoggedScoreInputs(BranchInputs):
    """For a logged score. Embeddings learn from every row, through a network used for that alone.

    A row is kept with its embeddings from just before they learned it. Later ones would know the
    row's own score, and make every cohort look narrower than it is.
    """

    def __init__(self, name: str, section: Debias, context: Context) -> None:
        super().__init__(section, context)
        self._key = f"{name}.embeddings"
        self.types = {"inputs": np.float16, "links": np.float32, "weight": np.float32}
        if fields := self.selection.fields:
            table = SparseTable(self.config.ranker.dimension, fields, _EMBEDDING_RATE)
            self.tables = {"embeddings": table}
            self.auxiliary = Branch(self.width, section.hidden).to(self.device)
            self.optimiser = Adam(self.auxiliary.parameters(), _RATE)

    def forward(self, view: View) -> tuple[Tensor, Tensor]:
        return self._joined(view.tables.get(self._key), view.numbers), view.links[:, self.task]

    def rows_to_keep(self, period: PeriodContext, batch: Batch, weight: Array) -> Columns:
        scored = np.isfinite(batch.given[:, self.task])
        batch, weight = batch.take(scored), weight[scored]
        links, inputs = batch.given[:, self.task], batch.numbers[:, self.selection.numbers]
        if self.tables and len(batch):
            if not self.optimiser.steps or len(batch) >= _FEWEST_FOR_SCALE:
                self.auxiliary.set_scale(torch.from_numpy(links))
            # A few rows at another level set no scale, and their ids must not learn the shift.
            if abs(float(self.auxiliary.standardise(self._tensor(links)).median())) > 1:
                embedded = self.tables["embeddings"].read(batch, self.device)
                inputs = self._joined(embedded, self._tensor(batch.numbers)).cpu().numpy()
            else:
                with self.optimiser.learning(horizon=1):
                    inputs = np.concatenate([*map(self._learn, batch.blocks(period.batch_size))])
        return {"inputs": inputs, "links": links, "weight": weight}

    def from_kept_rows(self, period: PeriodContext, kept: Columns) -> tuple[Tensor, Tensor]:
        return self._tensor(kept["inputs"].astype(np.float32)), self._tensor(kept["links"])

    def _learn(self, rows: Batch) -> Array:
        table = self.tables["embeddings"]
        embedded = table.read(rows, self.device).requires_grad_()
        inputs, links = self._joined(embedded, self._tensor(rows.numbers)), rows.given[:, self.task]
        loss = self.auxiliary.loss_gradient(
            self.auxiliary(inputs), self.auxiliary.standardise(self._tensor(links))
        )
        table.step(rows, *self.optimiser.step(*loss, [embedded]))
        return inputs.detach().cpu().numpy()

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)
