"""More rows than fit in memory: kept on disk, and read back shuffled or in the order of a key."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.io.strings import as_written

GROUPED_ROWS = 262_144  # `grouped` sorts, and gives back, about as many at a time
_HELD = 4  # `grouped` keeps an input of up to so many times that in memory, which is faster
_CACHED_ROWS = 1024  # records are packed and unpacked so many at a time, which stay in the cache
_PART, _SOURCE, _FORMAT, _OFFSET, _ROWS, _FRAME_BYTES, _LOWEST_KEY = range(7)


class Spool[Table: Columnar]:
    """Holds rows in a temporary file (under TMPDIR), with only an index of blocks in memory.

    Args:
        key: Gives the 64-bit integers by which `ordered` sorts.
        block: How many rows are stored, and read, together.
    """

    def __init__(self, key: Callable[[Table], Array] | None = None, block: int = 1024) -> None:
        self._key, self._block = key, block
        self._file = tempfile.TemporaryFile(prefix="hedgerank-")  # noqa: SIM115 (see __exit__)
        self._formats: dict[str, int] = {}
        self._templates: list[Table] = []  # for each format, a table with no rows
        self._added: list[Array] = []
        self._index = np.zeros((0, 7), np.int64)  # a row for each block, sorted by part

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def add(self, rows: Table, parts: Array | int = 0, source: int = 0) -> None:
        """Store rows, each under the number of its part."""
        parts = np.broadcast_to(parts, len(rows))
        keys = self._key(rows).view(np.int64) if self._key else np.zeros(len(rows), np.int64)
        records, frames = _records(rows), _frames(rows)
        if (order := _order_by(parts, keys)) is not None:
            records, parts, keys = _reordered(records, order), parts[order], keys[order]
            frames = [frame[order] for frame in frames]
        is_start = np.append(True, parts[1:] != parts[:-1])
        is_start[:: self._block] = True
        starts = np.flatnonzero(is_start)
        sizes = np.diff(starts, append=len(parts))
        offsets, frame_bytes = self._write(records, frames, starts, sizes)
        columns = parts[starts], source, self._format_of(rows), offsets, sizes, frame_bytes
        self._added.append(np.column_stack(np.broadcast_arrays(*columns, keys[starts])))

    def sizes(self) -> dict[int, int]:
        """The number of rows in each part, in the parts' order."""
        sizes: Counter[int] = Counter()
        for part, rows in self._all_blocks()[:, [_PART, _ROWS]].tolist():
            sizes[part] += rows
        return dict(sizes)

    def discard(self, parts: range, source: int) -> None:
        """Forget what one source gave to some parts."""
        blocks = self._all_blocks()[self._span(parts)]
        blocks[blocks[:, _SOURCE] == source, _ROWS] = 0

    def shuffled(
        self, parts: Iterable[int], size: int, rng: np.random.Generator
    ) -> Iterator[Table]:
        """The rows of some parts in random order, about `size` at a time."""
        for blocks in _in_groups(rng.permutation(self._blocks_of(parts)), size):
            yield self._read(blocks, rng.permutation(blocks[:, _ROWS].sum()))

    def ordered(
        self, parts: Iterable[int], size: int, *, whole_keys: bool = True
    ) -> Iterator[Table]:
        """The rows of some parts by rising key, about `size` at a time.

        With `whole_keys`, rows with one key come in one table, however many they are, and in the
        order in which they were added.
        """
        assert self._key is not None
        blocks = self._blocks_of(parts)
        groups = _in_groups(blocks[np.argsort(blocks[:, _LOWEST_KEY], kind="stable")], size)
        waiting, places = self._templates, np.zeros(0, np.int64)
        for number, group in enumerate(groups, 1):
            group = group[np.lexsort((group[:, _OFFSET], group[:, _FORMAT]))]
            rows = waiting[0].concat([*waiting, self._read(group)])
            places = np.concatenate(
                [places, *(at + np.arange(n) for at, n in group[:, [_OFFSET, _ROWS]].tolist())]
            )
            keys = self._key(rows).view(np.int64)
            if (order := _order_by(keys, places)) is not None:
                rows, keys, places = rows.take(order), keys[order], places[order]
            # No block that is still unread has a key below the lowest of the next group.
            end = len(keys)
            if number < len(groups):
                lowest = groups[number][0, _LOWEST_KEY]
                end = int(np.searchsorted(keys, lowest, "left" if whole_keys else "right"))
            if end:
                yield rows.take(slice(end))
            waiting, places = [rows.take(slice(end, None))], places[end:]

    def _format_of(self, rows: Table) -> int:
        template = rows.map(lambda leaf: leaf[:0].copy() if _is_array(leaf) else leaf.clear())
        number = self._formats.setdefault(_signature(template), len(self._formats))
        if number == len(self._templates):
            self._templates.append(template.map(_storable))
        return number

    def _write(
        self, records: Array, frames: list[pl.DataFrame], starts: Array, sizes: Array
    ) -> tuple[Array, Array | int]:
        """Write each block's records and then its frame. Returns their offsets and frame sizes."""
        if not frames:
            offsets = self._file.tell() + starts * records.itemsize
            self._file.write(records.view(np.uint8).data)
            return offsets, 0
        (frame,), written = frames, []
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            data = frame.slice(start, size).write_ipc_stream(None, compression="lz4").getvalue()
            written.append((self._file.tell(), len(data)))
            self._file.writelines([records[start : start + size].tobytes(), data])
        offsets, frame_bytes = np.array(written).T
        return offsets, frame_bytes

    def _all_blocks(self) -> Array:
        if self._added:
            self._file.flush()
            index = np.concatenate([self._index, *self._added])
            self._index = np.asfortranarray(index[np.argsort(index[:, _PART], kind="stable")])
            self._added = []
        return self._index

    def _span(self, parts: range) -> slice:
        return slice(*np.searchsorted(self._all_blocks()[:, _PART], [parts.start, parts.stop]))

    def _blocks_of(self, parts: Iterable[int]) -> Array:
        blocks = np.concatenate([self._all_blocks()[self._span(range(p, p + 1))] for p in parts])
        return blocks[blocks[:, _ROWS] > 0]

    def _read(self, blocks: Array, order: Array | None = None) -> Table:
        """The rows of some blocks, format by format, and then rearranged by `order`."""
        formats = np.unique(blocks[:, _FORMAT])
        if len(formats) > 1:
            tables = [self._read(blocks[blocks[:, _FORMAT] == each]) for each in formats]
            rows = tables[0].concat(tables)
            return rows if order is None else rows.take(order)
        template = self._templates[formats[0]]
        records, frames = np.empty(blocks[:, _ROWS].sum(), _record_type(template)), []
        room = records.view(np.uint8).data
        for offset, size, frame_bytes in blocks[:, [_OFFSET, _ROWS, _FRAME_BYTES]].tolist():
            data, end = bytearray(frame_bytes), size * records.itemsize
            os.preadv(self._file.fileno(), [room[:end], data], offset)
            room = room[end:]
            if frame_bytes:
                frames.append(pl.read_ipc_stream(bytes(data)))
        columns = iter(_columns(records, order))
        which = slice(None) if order is None else order
        return template.map(
            lambda leaf: next(columns) if _is_array(leaf) else pl.concat(frames)[which]
        )


def grouped[Table: Columnar](
    tables: Iterable[Table], key: Callable[[Table], Array]
) -> Iterator[Table]:
    """The same rows in tables of bounded size. Rows with one key stay together and in their order.

    Keys rise from one table to the next, as signed integers, though a table need not be sorted
    within. All of the input is read before the first table is given.
    """
    tables, held = iter(tables), list[Table]()
    for table in tables:
        held.append(table)
        if sum(map(len, held)) > _HELD * GROUPED_ROWS:
            break
    else:
        if held:
            held = [held[0].concat(held)]  # frees the parts
            yield held.pop()
        return
    with Spool(key, block=max(1, GROUPED_ROWS // 64)) as spool:
        for table in filter(len, chain((held.pop(0) for _ in range(len(held))), tables)):
            spool.add(table)
        yield from spool.ordered([0], GROUPED_ROWS)


def _in_groups(blocks: Array, size: int) -> list[Array]:
    """Consecutive blocks in even groups of about `size` rows."""
    if not len(blocks):
        return []
    ends = np.cumsum(blocks[:, _ROWS])
    groups = max(1, round(ends[-1] / size))
    cuts = np.searchsorted(ends, np.arange(1, groups) * ends[-1] / groups, side="right")
    return [group for group in np.split(blocks, cuts) if len(group)]


def _order_by(first: Array, second: Array) -> Array | None:
    """The stable order by two keys, or None if the rows are in that order already."""
    same = first[1:] == first[:-1]
    if ((first[1:] > first[:-1]) | (same & (second[1:] >= second[:-1]))).all():
        return None
    keys = pl.DataFrame({"first": first, "second": second})
    return keys.select(pl.arg_sort_by("first", "second", maintain_order=True))["first"].to_numpy()


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray)


def _storable(leaf: Any) -> Any:
    """Arrow cannot hold Python objects, so they become the text that a file would get."""
    if _is_array(leaf):
        return leaf
    return leaf.with_columns(as_written(column) for column in leaf if column.dtype == pl.Object)


def _frames(rows: Columnar) -> list[pl.DataFrame]:
    return [_storable(leaf) for leaf in rows.leaves() if not _is_array(leaf)]


def _signature(template: Columnar) -> str:
    """The names, types and widths of a table's columns."""
    return repr(
        template.map(lambda leaf: (leaf.dtype, leaf.shape) if _is_array(leaf) else leaf.schema)  # type: ignore[arg-type,return-value]
    )


def _record_type(rows: Columnar) -> np.dtype[Any]:
    arrays = (leaf for leaf in rows.leaves() if isinstance(leaf, np.ndarray))
    return np.dtype([(f"f{n}", array.dtype, array.shape[1:]) for n, array in enumerate(arrays)])


def _records(rows: Columnar) -> Array:
    records = np.empty(len(rows), _record_type(rows))
    arrays = [leaf for leaf in rows.leaves() if _is_array(leaf)]
    for start in range(0, len(records), _CACHED_ROWS):
        block = records[start : start + _CACHED_ROWS]
        for name, array in zip(records.dtype.names or (), arrays, strict=True):
            block[name] = array[start : start + _CACHED_ROWS]
    return records


def _columns(records: Array, order: Array | None) -> list[Array]:
    names = records.dtype.names or ()
    columns = [np.empty(records[name].shape, records[name].dtype) for name in names]
    for start in range(0, len(records), _CACHED_ROWS):
        span = slice(start, start + _CACHED_ROWS)
        block = records[span] if order is None else _reordered(records, order[span])
        for name, column in zip(names, columns, strict=True):
            column[span] = block[name]
    return columns


def _reordered(records: Array, order: Array) -> Array:
    """Index records as plain bytes, which NumPy copies far faster than field by field."""
    return records.view(np.uint8).reshape(len(records), -1).take(order, 0).view(records.dtype)[:, 0]
