"""Opening what a config points at, and reading it chunk by chunk."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Rows, count
from hedgerank.core.errors import DataError
from hedgerank.core.periods import periods_of
from hedgerank.core.progress import progress
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import Source, open_sources


def open_log(config: Config, data: Any) -> list[Source]:
    """Files or frames laid out as the config says its log is."""
    return open_sources(data, separator=config.log.separator, columns=config.log.columns)


def open_rows(config: Config, data: Any) -> list[Source]:
    """Rows to score. They may have a header of their own even if the log has none."""
    if config.log.separator or config.log.columns:
        try:
            plain = open_sources(data)
            if all(any(map(source.has, config.feature_names)) for source in plain):
                return plain
        except DataError:
            pass
    return open_log(config, data)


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


def row_periods(config: Config, rows: Rows) -> Array:
    """The period of each row; 0 for rows with no time."""
    if "@time" not in rows:
        return np.zeros(count(rows), np.int64)
    return periods_of(rows["@time"], config.log.period, config.log.timezone)


def names(sources: Sequence[Source]) -> str:
    """How to refer to some sources in a message."""
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return sources[0].name + more
