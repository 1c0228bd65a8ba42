"""A log of any size and order, sorted into parts on disk and read back shuffled."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from hedgerank.core.arrays import Array, Rows, concat, count

_BLOCK = 1024  # rows that are read together; a chunk mixes blocks from all over its part
_PART, _SOURCE, _LAYOUT, _OFFSET, _ROWS = range(5)


class Spool:
    """Holds rows in a temporary file (under TMPDIR), with only an index of blocks in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="hedgerank-")  # noqa: SIM115 (see __exit__)
        self._layouts: list[np.dtype[Any]] = []
        self._pending: list[Array] = []
        self._index = np.zeros((0, 5), np.int64)  # a row for each block, sorted by part

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, rows: Rows, parts: Array, source: int) -> None:
        """Store rows, each under the number of its part."""
        layout = np.dtype([(name, c.dtype, c.shape[1:]) for name, c in rows.items()])
        if layout not in self._layouts:
            self._layouts.append(layout)
        records = np.empty(count(rows), layout)
        for start in range(0, len(records), _BLOCK):  # by block, which stays in the cache
            block = records[start : start + _BLOCK]
            for name, column in rows.items():
                block[name] = column[start : start + _BLOCK]
        if (parts[1:] < parts[:-1]).any():
            order = np.argsort(parts, kind="stable")
            records, parts = _reorder(records, order), parts[order]
        is_start = np.append(True, parts[1:] != parts[:-1])
        is_start[::_BLOCK] = True
        starts = np.flatnonzero(is_start)
        offsets = self._file.tell() + starts * layout.itemsize
        sizes = np.diff(starts, append=len(parts))
        columns = parts[starts], source, self._layouts.index(layout), offsets, sizes
        self._pending.append(np.column_stack(np.broadcast_arrays(*columns)))
        self._file.write(records.view(np.uint8).data)

    def sizes(self) -> dict[int, int]:
        """The number of rows in each part, in the parts' order."""
        sizes: Counter[int] = Counter()
        for part, rows in self._blocks()[:, [_PART, _ROWS]].tolist():
            sizes[part] += rows
        return dict(sizes)

    def discard(self, parts: range, source: int) -> None:
        """Forget what one source gave to some parts."""
        self._blocks()[self._span(parts), _ROWS] *= (
            self._index[self._span(parts), _SOURCE] != source
        )

    def chunks(self, parts: Iterable[int], size: int, rng: np.random.Generator) -> Iterator[Rows]:
        """The rows of some parts in random order, about `size` at a time."""
        blocks = np.concatenate([self._blocks()[self._span(range(p, p + 1))] for p in parts])
        blocks = rng.permutation(blocks[blocks[:, _ROWS] > 0])
        ends = np.cumsum(blocks[:, _ROWS])
        if not len(ends):
            return
        pieces = max(1, round(ends[-1] / size))
        cuts = np.searchsorted(ends, np.arange(1, pieces) * ends[-1] / pieces, side="right")
        for chosen in np.split(blocks, cuts):
            layouts = np.unique(chosen[:, _LAYOUT])
            read = [self._read(chosen[chosen[:, _LAYOUT] == each], rng) for each in layouts]
            if len(read) == 1:
                yield read[0]
            elif read:
                rows = concat(read)
                order = rng.permutation(count(rows))
                yield {name: column[order] for name, column in rows.items()}

    def _blocks(self) -> Array:
        if self._pending:
            self._file.flush()
            index = np.concatenate([self._index, *self._pending])
            self._index = np.asfortranarray(index[np.argsort(index[:, _PART], kind="stable")])
            self._pending = []
        return self._index

    def _span(self, parts: range) -> slice:
        return slice(*np.searchsorted(self._blocks()[:, _PART], [parts.start, parts.stop]))

    def _read(self, blocks: Array, rng: np.random.Generator) -> Rows:
        layout = self._layouts[blocks[0, _LAYOUT]]
        records = np.empty(blocks[:, _ROWS].sum(), layout)
        room = records.view(np.uint8).data
        for offset, rows in blocks[:, [_OFFSET, _ROWS]].tolist():
            os.preadv(self._file.fileno(), [room[: rows * layout.itemsize]], offset)
            room = room[rows * layout.itemsize :]
        order = rng.permutation(len(records))
        names = layout.names or ()
        columns = {name: np.empty(records[name].shape, records[name].dtype) for name in names}
        for start in range(0, len(records), _BLOCK):
            block = _reorder(records, order[start : start + _BLOCK])
            for name, column in columns.items():
                column[start : start + _BLOCK] = block[name]
        return columns


def _reorder(records: Array, order: Array) -> Array:
    """Index records as plain bytes, which NumPy copies far faster than field by field."""
    return records.view(np.uint8).reshape(len(records), -1).take(order, 0).view(records.dtype)[:, 0]
