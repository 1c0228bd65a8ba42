"""The latest rows of a population, kept with the model."""

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import nn

from hedgerank.core.arrays import Array, Columns, concat, count, take
from hedgerank.core.keys import UNKNOWN

_MOST_BYTES = 1 << 28


class Window(nn.Module):
    """The last `size` rows that were added, or as many as fit in 256 MB, in main memory.

    Adding costs the rows added, however many are held.
    """

    def __init__(self, size: int, types: Mapping[str, type]) -> None:
        """`types` gives each column's name and the type that it is kept in."""
        super().__init__()
        self.size, self._types, self._room = size, types, size
        self._added: deque[Columns] = deque()
        self._added_rows = 0
        self.clear()

    def __len__(self) -> int:
        return min(self._room, count(self._stored()) + self._added_rows)

    def add(self, rows: Columns) -> None:
        """Add rows. They are saved with the model from the next `read` on."""
        if not count(rows):
            return
        part: Columns = {n: rows[n][-self.size :].astype(kind) for n, kind in self._types.items()}
        self._room = min(self.size, _MOST_BYTES // sum(c[:1].nbytes for c in part.values()))
        self._added.append(part)
        self._added_rows += count(part)
        while self._added_rows - count(self._added[0]) >= self._room:
            self._added_rows -= count(self._added.popleft())

    def read(self) -> Columns:
        """The rows, oldest first."""
        if self._added:
            parts = [part for part in self.parts() if count(part)]
            extra = max(0, sum(map(count, parts)) - self._room)
            while extra >= count(parts[0]):
                extra -= count(parts.pop(0))
            self.replace(concat([take(parts[0], slice(extra, None)), *parts[1:]]))
        return self._stored()

    def parts(self) -> Iterator[Columns]:
        """All that is held, for changing in place."""
        yield self._stored()
        yield from self._added

    def replace(self, rows: Columns) -> None:
        """Hold these rows and no others."""
        for name, column in rows.items():
            self.register_buffer(name, torch.from_numpy(column))
        self._added.clear()
        self._added_rows = 0

    def clear(self) -> None:
        """Drop every row."""
        self.replace({name: np.zeros(0, kind) for name, kind in self._types.items()})

    def forget(self, slots: Array) -> None:
        """Make ids unknown whose slots will stand for others."""
        for part in self.parts():
            for name in {"slots", "tags"} & set(part):
                part[name][np.isin(part[name], slots)] = UNKNOWN

    def _stored(self) -> Columns:
        return {name: buffer.numpy() for name, buffer in self.named_buffers()}
