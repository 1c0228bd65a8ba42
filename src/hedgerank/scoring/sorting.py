"""More rows than fit in memory, brought into the order of a key."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Rows, concat, count, take
from hedgerank.io.strings import as_written

PIECE_ROWS = 262_144  # about as many are sorted, or given back, at a time
_HELD = 4  # an input of no more pieces stays in memory, which is faster
_BLOCKS = 64  # in a sorted run; one is the least that is read back


class Piece(NamedTuple):
    """Some rows: the columns that are passed through, and those that are computed with."""

    frame: pl.DataFrame  # may have no columns
    rows: Rows

    def take(self, which: Array) -> "Piece":
        """The rows at these indices."""
        return Piece(self.frame[which] if self.frame.width else self.frame, take(self.rows, which))


def merged(pieces: list[Piece]) -> Piece:
    """The pieces one after another."""
    frames, rows = zip(*pieces, strict=True)
    return Piece(pl.concat(frames, how="diagonal_relaxed"), concat(rows))


def grouped(pieces: Iterable[Piece], key: str) -> Iterator[Piece]:
    """The same rows in pieces by rising key. Rows with one key stay together and in their order.

    A piece need not be sorted within. All of the input is read before the first piece is given,
    into a temporary file (under TMPDIR) if it is large.
    """
    batches = _batches(pieces)
    held = list(islice(batches, _HELD + 1))
    if len(held) <= _HELD:
        if held:
            held = [merged(held)]  # frees the parts
            yield held.pop()
        return
    with tempfile.TemporaryFile(prefix="hedgerank-") as file:
        runs = _Runs(file, key)
        while held:
            runs.add(held.pop(0))
            held = held or list(islice(batches, 1))
        yield from runs.pieces()


def _batches(pieces: Iterable[Piece]) -> Iterator[Piece]:
    held: list[Piece] = []
    for piece in pieces:
        held.append(piece)
        if sum(count(each.rows) for each in held) >= PIECE_ROWS:
            yield merged(held)
            held = []
    if held:
        yield merged(held)


class _Block(NamedTuple):
    offset: int
    frame_bytes: int
    rows: int
    layout: list[tuple[str, np.dtype[Any], tuple[int, ...]]]


class _Runs:
    """Sorted runs in a file, cut into blocks of which only the ranges of keys stay in memory."""

    def __init__(self, file: IO[bytes], key: str) -> None:
        self._file, self._key = file, key
        self._schema = pl.DataFrame()  # no rows, in types that hold those of every run
        self._ranges: list[Array] = []
        self._marks: list[Array] = []  # keys at even steps, from which the pieces are cut
        self._step = max(1, PIECE_ROWS // 1024)
        self.blocks: list[_Block] = []

    def add(self, piece: Piece) -> None:
        frame, rows = piece.take(np.argsort(piece.rows[self._key], kind="stable"))
        frame = frame.with_columns(as_written(c) for c in frame if c.dtype == pl.Object)
        self._schema = pl.concat([self._schema, frame.clear()], how="diagonal_relaxed")
        self._marks.append(rows[self._key][:: self._step].copy())
        layout = [(name, column.dtype, column.shape[1:]) for name, column in rows.items()]
        size = max(1, PIECE_ROWS // _BLOCKS)
        for start in range(0, count(rows), size):
            block = take(rows, slice(start, start + size))
            data = frame.slice(start, size).write_ipc_stream(None, compression="lz4").getvalue()
            self.blocks.append(_Block(self._file.tell(), len(data), count(block), layout))
            self._ranges.append(block[self._key][[0, -1]])
            self._file.writelines([data, *(column.tobytes() for column in block.values())])

    def pieces(self) -> Iterator[Piece]:
        first, last = np.array(self._ranges).T
        starts = np.unique(np.sort(np.concatenate(self._marks))[:: PIECE_ROWS // self._step])
        for low, beyond in pairwise([*starts.tolist(), int(last.max()) + 1]):
            which = np.flatnonzero((last >= low) & (first < beyond))
            yield self._conformed(merged([self._read(n, low, beyond) for n in which.tolist()]))

    def _conformed(self, piece: Piece) -> Piece:
        return Piece(pl.concat([self._schema, piece.frame], how="diagonal_relaxed"), piece.rows)

    def _read(self, number: int, low: int, beyond: int) -> Piece:
        block, rows = self.blocks[number], {}
        self._file.seek(block.offset)
        frame = pl.read_ipc_stream(io.BytesIO(self._file.read(block.frame_bytes)))
        for name, dtype, shape in block.layout:
            rows[name] = np.empty((block.rows, *shape), dtype)
            self._file.readinto(rows[name].view(np.uint8))  # type: ignore[attr-defined]
        wanted = (rows[self._key] >= low) & (rows[self._key] < beyond)
        piece = Piece(frame, rows)
        return piece if wanted.all() else piece.take(np.flatnonzero(wanted))
