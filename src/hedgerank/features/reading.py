"""Opening what a config points at, and reading it chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.core.periods import periods_of
from hedgerank.core.progress import progress
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.features.parsing import Parser
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import Source, open_sources


def open_log(config: Config, data: Any) -> list[Source]:
    """Files or frames laid out as the config says its log is."""
    return open_sources(data, config.log.read_options)


def open_rows(config: Config, data: Any) -> list[Source]:
    """Rows to score. They may have a header of their own even if the log has none."""
    options = config.log.unfiltered_options
    if options.separator or options.columns:
        try:
            plain = open_sources(data, replace(options, separator=None, columns=None))
            if all(any(map(source.has, config.feature_names)) for source in plain):
                return plain
        except DataError:
            pass
    return open_sources(data, options)


def chunks_of(
    sources: Sequence[Source], columns: Callable[[Source], list[str] | None], description: str
) -> Iterator[tuple[int, Chunk]]:
    """Each chunk with the index of its source. `columns` checks every source before any is read."""
    wanted = [columns(source) for source in sources]
    with progress(description) as advance:
        for index, source in enumerate(sources):
            for chunk in source.chunks(wanted[index]):
                yield index, chunk
                advance((index + source.progress) / len(sources))


class RowSource(Protocol):
    """Where logged rows come from: a file, a frame, or the server's log."""

    name: str
    unlearned: bool  # it vouches that the model has learned none of its rows
    progress: float  # the share that has been read

    @property
    def source(self) -> Source | None:
        """The file or frame, if it is one."""

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        """Its rows with their outcomes. Raises at once if it lacks a column that is needed."""

    def candidates(self, parser: Parser) -> Iterator[Rows]:
        """Its rows without outcomes. Raises at once if it lacks a column that is needed."""


class TableRows:
    """The rows of a file or a frame."""

    unlearned = False

    def __init__(self, source: Source) -> None:
        self.source, self.name, self.progress = source, source.name, 0.0

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        """See `RowSource`."""
        return map(parser.log, self._chunks(parser.require_log(self.source)))

    def candidates(self, parser: Parser) -> Iterator[Rows]:
        """See `RowSource`."""
        columns = [*parser.require_features(self.source), *filter(None, [parser.config.log.time])]
        return map(parser.candidates, self._chunks(columns))

    def _chunks(self, columns: list[str]) -> Iterator[Chunk]:
        for chunk in self.source.chunks(columns):
            self.progress = self.source.progress
            yield chunk


def rows_of[Parsed: Rows](
    sources: Sequence[RowSource], read: Callable[[RowSource], Iterator[Parsed]], description: str
) -> Iterator[tuple[int, Parsed]]:
    """What `read` gives, with the index of its source. All are checked before any is read."""
    streams = [read(source) for source in sources]
    with progress(description) as advance:
        for index, (source, stream) in enumerate(zip(sources, streams, strict=True)):
            for rows in stream:
                yield index, rows
                advance((index + source.progress) / len(sources))


def row_periods(config: Config, rows: Rows) -> Array:
    """The period of each row; 0 for rows with no time."""
    if rows.time is None:
        return np.zeros(len(rows), np.int64)
    return periods_of(rows.time, config.log.period, config.log.timezone)


def names(sources: Sequence[Source | RowSource]) -> str:
    """How to refer to some sources in a message."""
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return sources[0].name + more
