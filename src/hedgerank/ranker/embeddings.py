"""Per-id rows that are learned sparsely and stay outside the scoring graph."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor

from hedgerank.core.arrays import Array, distinct, grown
from hedgerank.core.batches import FieldSlots
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker.group import ALONE, ProcessGroup


class SparseTable:
    """A row for each slot of the vocabulary, starting at zero, with row-wise Adagrad.

    It stays in main memory on any device: a step moves only the rows of its batch.
    """

    def __init__(
        self,
        width: int,
        fields: Sequence[int] | None = None,
        rate: float = 0.05,
        *,
        inertia: float = 0.3,
    ) -> None:
        """`fields` are the indices, ascending, of the fields that read it; None for all.

        `inertia` is where each row's sum of squared gradients starts. It keeps an id's first,
        faint gradient from moving it a whole step.
        """
        self._inertia = np.float32(inertia)
        self.fields, self.rate = None if fields is None else list(fields), rate
        self.rows = np.zeros((1, width), np.float32)
        self._squares = np.zeros(1, np.float32)
        self._scratch = np.zeros(1, np.int32)

    def state(self, size: int) -> SavedArrays:
        """What `restore` needs."""
        return SavedArrays({"rows": self.rows[:size], "squares": self._squares[:size]})

    def restore(self, saved: SavedArrays) -> None:
        """Take on a copy of a saved state, with room for new ids."""
        room = len(saved["rows"]) + 1
        self.rows, self._squares = grown(saved["rows"], room), grown(saved["squares"], room)

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self.rows, self._squares = grown(self.rows, size), grown(self._squares, size)
        self._scratch = grown(self._scratch, size)
        self.rows[evicted] = self._squares[evicted] = 0

    def read(self, batch: FieldSlots, device: torch.device | None = None) -> Tensor:
        """[n, fields, width], as the scorer will gather it."""
        return torch.from_numpy(batch.gather(self.rows, self.fields)).to(device)

    def step(
        self,
        batch: FieldSlots,
        gradient: Tensor,
        *,
        transform: Tensor | None = None,
        group: ProcessGroup = ALONE,
    ) -> None:
        """Descend the gradient of what `read` gave, of a loss that is a mean over the batch.

        Each field's gradients are first multiplied by its matrix in `transform`.
        """
        unique, sums, fields = self._by_slot(batch, gradient.cpu().numpy())
        if transform is not None:
            bounds = np.searchsorted(fields, np.arange(len(transform) + 1)).tolist()
            for matrix, span in zip(transform.cpu().numpy(), pairwise(bounds), strict=True):
                sums[slice(*span)] = sums[slice(*span)] @ matrix
        sums *= len(gradient)
        if group.size > 1:
            slots, pooled = group.pool(unique, sums)
            unique, which = distinct(slots, self._scratch)
            sums = _add_up(pooled, which, len(unique))
        width = self.rows.shape[1]
        squares = self._squares.take(unique) + np.square(sums) @ np.full(width, 1 / width, "f")
        self._squares[unique] = squares
        sums *= (self.rate / np.sqrt(squares + self._inertia))[:, None]
        whole = np.dtype((np.void, 4 * width))  # rows as single items copy much faster
        self.rows.view(whole)[unique, 0] = (self.rows.take(unique, axis=0) - sums).view(whole)[:, 0]
        self.rows[UNKNOWN] = 0

    def _by_slot(self, batch: FieldSlots, gradient: Array) -> tuple[Array, Array, Array]:
        """The batch's distinct slots, field by field; each one's summed gradient; and its field."""
        slots, tags, share = batch.of_fields(self.fields)
        (size, first_tag), listed = slots.shape, slots.T.reshape(-1)
        fields = np.arange(first_tag).repeat(size)
        if tags.size:
            field, row, place = np.nonzero(tags.swapaxes(0, 1))
            listed = np.concatenate([listed, tags[row, field, place]])
            fields = np.concatenate([fields, first_tag + field])
        unique, which = distinct(listed, self._scratch)
        owners = np.empty(len(unique), np.int64)
        owners[which] = fields
        by_row = which[: slots.size].reshape(first_tag, size).T.reshape(-1)
        sums = _add_up(gradient[:, :first_tag].reshape(-1, gradient.shape[2]), by_row, len(unique))
        if tags.size:
            pooled = gradient[row, first_tag + field] * share[row, field]
            sums += _add_up(pooled, which[slots.size :], len(unique))
        return unique, sums, owners


def _add_up(rows: Array, which: Array, size: int) -> Array:
    """The sum of the rows for each value of `which`: a product with a sparse 0/1 matrix."""
    ones, starts = np.ones(len(which), np.float32), np.arange(len(which) + 1)
    return csc_array((ones, which, starts), shape=(size, len(which))) @ rows
