"""Per-id rows that are learned sparsely and stay outside the scoring graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hedgerank.features.layout import field_slots, gather
from hedgerank.features.vocabulary import UNKNOWN, distinct
from hedgerank.logs.rows import Array, Rows, grown


class SparseTable:
    """A row for each slot of the vocabulary, starting at zero, with row-wise Adagrad.

    It stays in main memory on any device: a step moves only the rows of its batch.
    """

    def __init__(self, width: int, fields: Sequence[int] | None = None, rate: float = 0.05) -> None:
        """`fields` are the indices, ascending, of the fields that read it; None for all."""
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

    def step(self, batch: Rows, gradient: Tensor) -> None:
        """Descend the gradient of what `read` gave, of a loss that is a mean over the batch."""
        slots, tags, share = field_slots(batch, self.fields)
        width, flat = self.rows.shape[1], slots.reshape(-1)
        slopes = gradient.cpu()[:, : slots.shape[1]].reshape(-1, width)
        if tags.size:
            real = np.flatnonzero(tags)
            pooled = (gradient.cpu()[:, slots.shape[1] :] * torch.from_numpy(share)).reshape(
                -1, width
            )
            flat = np.concatenate([flat, tags.reshape(-1)[real]])
            slopes = torch.cat([slopes, pooled[torch.from_numpy(real // tags.shape[2])]])
        unique, which = distinct(flat, self._scratch)
        sums = _add_up(slopes, torch.from_numpy(which), len(unique)).numpy()
        sums *= len(slots)
        squares = self._squares.take(unique) + np.square(sums) @ np.full(width, 1 / width, "f")
        self._squares[unique] = squares
        sums *= (self.rate / np.sqrt(squares + _INERTIA))[:, None]
        whole = np.dtype((np.void, 4 * width))  # rows as single items copy much faster
        self.rows.view(whole)[unique, 0] = (self.rows.take(unique, axis=0) - sums).view(whole)[:, 0]
        self.rows[UNKNOWN] = 0


_INERTIA = np.float32(0.3)  # keeps an id's first, faint gradient from moving it a whole step


def _add_up(rows: Tensor, which: Tensor, size: int) -> Tensor:
    columns = torch.zeros(rows.shape[1], size).index_add_(1, which, rows.T)
    return columns.T.contiguous()
