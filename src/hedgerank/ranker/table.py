"""Per-id rows that are learned sparsely and stay outside the scoring graph."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor

from hedgerank.features.layout import field_slots, gather
from hedgerank.features.vocabulary import UNKNOWN, distinct
from hedgerank.logs.rows import Array, Rows, grown
from hedgerank.ranker.team import ALONE, Team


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

    def state(self, size: int) -> Rows:
        """What `restore` needs."""
        return {"rows": self.rows[:size], "squares": self._squares[:size]}

    def restore(self, saved: Rows) -> None:
        """Take on a saved state."""
        self.rows, self._squares = saved["rows"].copy(), saved["squares"].copy()

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self.rows, self._squares = grown(self.rows, size), grown(self._squares, size)
        self._scratch = grown(self._scratch, size)
        self.rows[evicted] = self._squares[evicted] = 0

    def read(self, batch: Rows, device: torch.device | None = None) -> Tensor:
        """[n, fields, width], as the scorer will gather it."""
        return torch.from_numpy(gather(self.rows, batch, self.fields)).to(device)

    def step(self, batch: Rows, gradient: Tensor, *, team: Team = ALONE) -> None:
        """Descend the gradient of what `read` gave, of a loss that is a mean over the batch."""
        slots, tags, share = field_slots(batch, self.fields)
        width, flat = self.rows.shape[1], slots.T.reshape(-1)
        by_field = gradient.cpu().numpy().swapaxes(0, 1)
        slopes = by_field[: slots.shape[1]].reshape(-1, width)
        if tags.size:
            row, field, _ = real = np.nonzero(tags)
            pooled = by_field[slots.shape[1] + field, row] * share[row, field]
            flat, slopes = np.concatenate([flat, tags[real]]), np.concatenate([slopes, pooled])
        unique, sums = self._by_slot(flat, slopes)
        sums *= len(slots)
        if team.size > 1:
            unique, sums = self._by_slot(*team.pool(unique, sums))
        squares = self._squares.take(unique) + np.square(sums) @ np.full(width, 1 / width, "f")
        self._squares[unique] = squares
        sums *= (self.rate / np.sqrt(squares + self._inertia))[:, None]
        whole = np.dtype((np.void, 4 * width))  # rows as single items copy much faster
        self.rows.view(whole)[unique, 0] = (self.rows.take(unique, axis=0) - sums).view(whole)[:, 0]
        self.rows[UNKNOWN] = 0

    def _by_slot(self, slots: Array, slopes: Array) -> tuple[Array, Array]:
        unique, which = distinct(slots, self._scratch)
        return unique, _add_up(slopes, which, len(unique))


def _add_up(rows: Array, which: Array, size: int) -> Array:
    """The sum of the rows for each value of `which`: a product with a sparse 0/1 matrix."""
    ones, starts = np.ones(len(which), np.float32), np.arange(len(which) + 1)
    return csc_array((ones, which, starts), shape=(size, len(which))) @ rows
