"""The one way in for logs, attribute tables, candidates and experiment data."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.io.chunks import Chunk
from hedgerank.io.delimited import DelimitedReader
from hedgerank.io.expressions import columns_needed, expression_columns
from hedgerank.io.files import find_files
from hedgerank.io.frames import is_frame, to_polars
from hedgerank.io.impression_lists import ImpressionListReader
from hedgerank.io.jsonlines import JsonLinesReader
from hedgerank.io.lines import COMPRESSED_SUFFIXES, first_bytes, line_blocks
from hedgerank.io.options import ReadOptions
from hedgerank.io.readers import EmptyFileError, FrameReader, ParquetReader, Part, Reader
from hedgerank.io.tables import CHUNK_ROWS, RawTable, resized

__all__ = ["CHUNK_ROWS", "Source", "listed", "open_sources"]

_HEAD_BYTES = 1 << 16


def listed(data: Any) -> list[Any]:
    """One path or frame, or several, as a list."""
    return list(data) if isinstance(data, list | tuple) else [data]


def open_sources(data: Any, options: ReadOptions | None = None) -> list[Source]:
    """Open files and frames for reading.

    Args:
        data: A path, glob, folder or frame, or a list of these.
        options: How to read them.

    Returns:
        The files in order of name, then the frames.
    """
    options = options or ReadOptions()
    given = listed(data)
    if not given:
        raise DataError("The list of files is empty. Name at least one.")
    paths, frames = [], []
    for each in given:
        if is_frame(each):
            frames.append(each if isinstance(each, pl.LazyFrame) else to_polars(each))
        elif isinstance(each, str | os.PathLike) and each != "":
            paths.append(Path(each).expanduser())
        else:
            raise DataError(
                f"Expected a path or a Polars, pandas or Arrow frame, but got {each!r:.60}."
            )
    sources = _open_files(paths, options)
    for number, frame in enumerate(frames, 1):
        name = f"data frame {number}" if len(frames) > 1 else "the data frame"
        sources.append(_source(name, FrameReader(frame), options))
    return sources


def _open_files(patterns: list[Path], options: ReadOptions) -> list[Source]:
    files: dict[Path, tuple[Path, dict[str, str | None]]] = {}
    for pattern in patterns:
        for path, partitions in find_files(pattern).items():
            files.setdefault(path.resolve(), (path, partitions))
    sources, empty = [], None
    for path, partitions in sorted(files.values(), key=lambda file: file[0]):
        try:
            sources.append(_source(path, _reader(path, options), options, partitions))
        except EmptyFileError as error:
            # Spark and its like write an empty part for each task that had no rows. Another empty
            # file that is asked for by name is more likely a copy that failed.
            if path in patterns and not path.name.startswith("part"):
                raise
            empty = error
    if empty and not sources:
        raise empty
    return sources


def _source(
    name: str | Path,
    reader: Reader,
    options: ReadOptions,
    partitions: Mapping[str, str | None] | None = None,
) -> Source:
    """A source with a row for each impression, even if it stores a row for each list of them."""
    stored = Source(name, reader, options, partitions)
    if options.lists and stored.has(options.lists.shown):
        return Source(name, ImpressionListReader(stored, reader, options.lists), options)
    return stored


def _reader(path: Path, options: ReadOptions) -> Reader:
    if path.suffix == ".decisions":
        raise DataError(f"{path} is part of a decision log. Name the log's whole folder.")
    start = first_bytes(path)
    if start.startswith(b"PAR1") or (start and path.suffix.lower() in (".parquet", ".pq")):
        return ParquetReader(path)
    blocks = islice(line_blocks(path, options.encoding, _HEAD_BYTES), 2)
    head = b"".join(block.data for block in blocks).decode()
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path
    if inner.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', head):
        return JsonLinesReader(path, options.encoding)
    return DelimitedReader(path, head, options)


class Source(RawTable):
    """One file or frame, which can be read in chunks any number of times.

    Attributes:
        progress: The share of it that the latest reading has passed.
    """

    progress = 0.0

    def needs(self, name_or_expression: str) -> list[str]:
        """The column itself if the source has it, else the columns of the expression."""
        return columns_needed(name_or_expression, self.has)

    def chunks(
        self, names: Iterable[str] | None = None, *, rows: int = CHUNK_ROWS
    ) -> Iterator[Chunk]:
        """The rows that the option `where` keeps.

        Args:
            names: The columns to read, of which those that exist are; None for all.
            rows: The size of every chunk but the last.
        """
        self.progress, condition = 0.0, self.options.where
        parts = self._filtered(names, rows, condition) if condition else self.parts(names, rows)
        for part in resized(parts, rows):
            self.progress = part.progress
            yield Chunk(part.frame, self, part.places)
        self.progress = 1.0

    def _filtered(self, names: Iterable[str] | None, rows: int, condition: str) -> Iterator[Part]:
        wanted = self._holders(names)
        tested = [self.require(name, "`where`") for name in expression_columns(condition)]
        for frame, places, progress in resized(self.parts([*wanted, *tested], rows), rows):
            kept = Chunk(frame, self, places).satisfies(condition, "`where`")
            yield Part(frame[wanted or frame.columns].filter(kept), places[kept], progress)
