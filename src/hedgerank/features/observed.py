"""What `Model.observe` is given, as rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.rows import LoggedRows
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import chunks_of, open_rows
from hedgerank.io.chunks import Chunk
from hedgerank.io.expressions import expression_columns
from hedgerank.io.jsonlines import frame_of_records
from hedgerank.io.sources import Source, listed

_NEWEST = np.iinfo(np.int64).max  # a time in the future counts as the newest so far


def observed_rows(parser: Parser, data: Any) -> list[LoggedRows]:
    """All the rows of some dicts, frames or files, so that none counts if one is malformed."""
    if all(isinstance(each, Mapping) for each in listed(data)):
        return _of_dicts(parser, listed(data))
    chunks = chunks_of(_opened(parser.config, data), lambda _: None, "Reading")
    return [parser.events(chunk) for _, chunk in chunks]


def _of_dicts(parser: Parser, dicts: Sequence[Mapping[str, Any]]) -> list[LoggedRows]:
    """A key that a dict leaves out is not a null, so only dicts with like keys share a table."""
    by_keys = defaultdict[frozenset[str], list[int]](list)
    for place, each in enumerate(dicts, 1):
        by_keys[frozenset(each)].append(place)
    chunks = []
    for places in map(np.array, by_keys.values()):
        (source,) = _opened(parser.config, frame_of_records([dicts[n - 1] for n in places]))
        chunks += [Chunk(c.frame, source, places[c.places - 1]) for c in source.chunks()]
    parts = list(map(parser.events, chunks))
    if len(parts) < 2:
        return parts
    if any(part.time is not None for part in parts):
        parts = [replace(p, time=np.full(len(p), _NEWEST)) if p.time is None else p for p in parts]
    order = np.argsort(np.concatenate([chunk.places for chunk in chunks]), kind="stable")
    return [LoggedRows.concat(parts).take(order)]


def _opened(config: Config, data: Any) -> list[Source]:
    """The log's `where` applies to the sources that have its columns."""
    sources, where = open_rows(config, data), config.log.where
    for source in sources:
        if where and all(map(source.has, expression_columns(where))):
            source.options = replace(source.options, where=where)
    return sources
