"""The one way in for logs, attribute tables, candidates and experiment data."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import ConfigError, DataError, suggest
from hedgerank.io.chunks import Chunk
from hedgerank.io.delimited import DelimitedReader
from hedgerank.io.expressions import expression_columns
from hedgerank.io.files import decode, find_files, line_blocks, magic
from hedgerank.io.frames import is_frame, to_polars
from hedgerank.io.header import looks_like_data, loose
from hedgerank.io.jsonlines import JsonLinesReader
from hedgerank.io.options import ReadOptions
from hedgerank.io.readers import FrameReader, ParquetReader, Part, Reader

CHUNK_ROWS = 131_072
_HEAD_BYTES = 1 << 16


def listed(data: Any) -> list[Any]:
    """One path or frame, or several, as a list."""
    return list(data) if isinstance(data, list | tuple) else [data]


def open_sources(
    data: Any,
    options: ReadOptions | None = None,
    *,
    separator: str | None = None,
    columns: Sequence[str] | None = None,
) -> list["Source"]:
    """Open a path, glob, folder or frame, or a list of these: files by name, then frames.

    Args:
        data: What to open.
        options: How to read it.
    """
    options = options or ReadOptions(separator=separator, columns=columns)
    given = listed(data)
    if not given:
        raise DataError("The list of files is empty. Name at least one.")
    files: dict[Path, tuple[Path, Mapping[str, str | None]]] = {}
    frames = []
    for each in given:
        if is_frame(each):
            frames.append(each if isinstance(each, pl.LazyFrame) else to_polars(each))
        elif isinstance(each, str | os.PathLike) and each != "":
            for path, partitions in find_files(Path(each)).items():
                files.setdefault(path.resolve(), (path, partitions))
        else:
            raise DataError(
                f"Expected a path or a Polars, pandas or Arrow frame, but got {each!r:.60}."
            )
    sources = [
        Source(path, _reader(path, options.separator, options.columns), partitions)
        for path, partitions in sorted(files.values(), key=lambda file: file[0])
    ]
    for number, frame in enumerate(frames, 1):
        name = f"data frame {number}" if len(frames) > 1 else "the data frame"
        sources.append(Source(name, FrameReader(frame)))
    return sources


def _reader(path: Path, separator: str | None, columns: Sequence[str] | None) -> Reader:
    if path.suffix == ".decisions":
        raise DataError(f"{path} is part of a decision log. Name the log's whole folder.")
    start = magic(path)
    if start == b"PAR1" or (start and path.suffix.lower() in (".parquet", ".pq")):
        return ParquetReader(path)
    blocks = (block for block, _ in line_blocks(path, _HEAD_BYTES))
    head = decode(next(blocks, b"") + next(blocks, b""), path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', head):
        return JsonLinesReader(path)
    return DelimitedReader(path, head, separator=separator, columns=columns)


class Source:
    """One file or frame, which can be read any number of times."""

    def __init__(
        self, name: str | Path, reader: Reader, partitions: Mapping[str, str | None] | None = None
    ) -> None:
        self.name, self.path = str(name), name if isinstance(name, Path) else None
        self.unit = reader.unit
        self.progress = 0.0
        self.decisions: dict[tuple[str, str], Any] = {}  # how each column is spelled
        self._reader = reader
        self._partitions = {k: v for k, v in (partitions or {}).items() if k not in reader.columns}
        self.columns = [*reader.columns, *self._partitions]
        self._exact = set(self.columns)
        text = reader if isinstance(reader, DelimitedReader) else None
        self.separator = text.separator if text else None
        self._repeated = text.repeated if text else {}

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    def find(self, name: str) -> str | None:
        """The source's own spelling of a column's name; None if it has none, or several."""
        if name in self._exact:
            return name
        alike = self._alike.get(loose(name), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for column in self.columns:
            alike.setdefault(loose(column), []).append(column)
        return alike

    def has(self, name: str) -> bool:
        """Whether there is such a column, ignoring case, spaces and hyphens if need be."""
        return self.find(name) is not None

    def twins(self, column: str) -> list[str]:
        """The later columns that the header gives the same name."""
        return [twin for twin, name in self._repeated.items() if name == column]

    def require(self, name: str, purpose: str = "") -> None:
        """Raise a DataError unless there is such a column."""
        if self.has(name):
            return
        wanted = f'"{name}" ({purpose})' if purpose else f'"{name}"'
        if alike := self._alike.get(loose(name)):
            raise DataError(
                f'{self.name}: column {wanted} could be "{alike[0]}" or "{alike[1]}". '
                "Spell it exactly, or rename one."
            )
        remedy = suggest(name, self.columns)
        if self.separator and looks_like_data(self.columns):
            remedy = "Its first line looks like data: if it has no header, set `columns`. " + remedy
        raise DataError(f"{self.name} has no column {wanted}. {remedy}")

    def needs(self, name_or_expression: str) -> list[str]:
        """The column itself if the source has it, else the columns of the expression."""
        if self.has(name_or_expression):
            return [name_or_expression]
        try:
            return expression_columns(name_or_expression)
        except ConfigError:
            if re.fullmatch(r"[\w ]+", name_or_expression):
                return [name_or_expression]  # better reported as a missing column
            raise

    def chunks(
        self, names: Iterable[str] | None = None, *, rows: int = CHUNK_ROWS
    ) -> Iterator[Chunk]:
        """Chunks of `rows` rows (the last may be shorter) with those named columns that exist."""
        self.progress = 0.0
        for part in self._parts(names, rows):
            self.progress = part.progress
            yield Chunk(part.frame, self, part.places)
        self.progress = 1.0

    def frames(
        self, names: Iterable[str] | None, *, rows: int = CHUNK_ROWS
    ) -> Iterator[pl.DataFrame]:
        """The raw rows, for a look ahead that leaves `progress` alone."""
        return (part.frame for part in self._parts(names, rows))

    def _parts(self, names: Iterable[str] | None, rows: int) -> Iterator[Part]:
        wanted = self._exact if names is None else {self.find(name) for name in names}
        stored = [
            n for n in self._reader.columns if n in wanted or self._repeated.get(n, n) in wanted
        ]
        constants = [
            pl.lit(value, pl.String).alias(key)
            for key, value in self._partitions.items()
            if key in wanted
        ]
        for part in _resized(self._reader.read(stored or self._reader.columns[:1], rows), rows):
            yield part._replace(frame=part.frame.with_columns(constants)) if constants else part


def _resized(parts: Iterable[Part], rows: int) -> Iterator[Part]:
    """The same rows in parts of one size, so that no result depends on the format's blocks."""
    held: list[Part] = []
    count, before = 0, 0.0
    for part in parts:
        start, size = 0, len(part.places)
        while start < size:
            end = min(size, start + rows - count)
            frame = part.frame if end - start == size else part.frame.slice(start, end - start)
            progress = before + (part.progress - before) * end / size
            held.append(Part(frame, part.places[start:end], progress))
            count, start = count + end - start, end
            if count == rows:
                yield _joined(held)
                held, count = [], 0
        before = part.progress
    if held:
        yield _joined(held)


def _joined(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    places = np.concatenate([part.places for part in parts])
    return Part(pl.concat([part.frame for part in parts]), places, parts[-1].progress)
