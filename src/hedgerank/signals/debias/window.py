"""The latest rows of a population, kept with the model."""

from collections import deque
from collections.abc import Iterator

import torch
from torch import nn

from hedgerank.logs.rows import Rows, concat, count, take


class Window(nn.Module):
    """The last `size` rows that were added. Adding costs the rows added, however many are held."""

    def __init__(self, size: int, blank: Rows) -> None:
        """`blank` has no rows, and gives each column's name and the type that it is kept in."""
        super().__init__()
        self.size, self._blank = size, blank
        self._added: deque[Rows] = deque()
        self._added_rows = 0
        self._store(blank)

    def __len__(self) -> int:
        return min(self.size, count(self._stored()) + self._added_rows)

    def add(self, rows: Rows) -> None:
        """Add rows. They are saved with the model from the next `read` on."""
        last = slice(-self.size, None)
        self._added.append({n: rows[n][last].astype(c.dtype) for n, c in self._blank.items()})
        self._added_rows += count(self._added[-1])
        while self._added_rows - count(self._added[0]) >= self.size:
            self._added_rows -= count(self._added.popleft())

    def read(self) -> Rows:
        """The rows, oldest first."""
        if parts := [part for part in self.parts() if count(part)]:
            self._store(take(concat(parts), slice(-self.size, None)))
        return self._stored()

    def parts(self) -> Iterator[Rows]:
        """All that is held, for changing in place."""
        yield self._stored()
        yield from self._added

    def clear(self) -> None:
        """Drop every row."""
        self._store(self._blank)

    def _stored(self) -> Rows:
        return {name: buffer.numpy() for name, buffer in self.named_buffers()}

    def _store(self, rows: Rows) -> None:
        for name, column in rows.items():
            self.register_buffer(name, torch.tensor(column))
        self._added.clear()
        self._added_rows = 0
