"""Scoring and ranking whole files and frames."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns, take
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys
from hedgerank.core.parallel import ahead, mapped
from hedgerank.core.rows import Rows
from hedgerank.features.fields import read_fields, require_fields
from hedgerank.features.reading import chunks_of
from hedgerank.features.strangers import UnseenIdCount
from hedgerank.io.chunks import Chunk
from hedgerank.io.header import loose
from hedgerank.io.sources import Source
from hedgerank.io.spool import grouped
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.ranking import Decider
from hedgerank.scoring.scorer import Scored, Scorer


@dataclass(frozen=True, kw_only=True)
class _Unranked(Columnar):
    frame: pl.DataFrame  # as it was read
    inputs: Columns  # of the policy
    request: Keys
    row: Array  # its number in the input


@dataclass(frozen=True, kw_only=True)
class _Ranked(Columnar):
    frame: pl.DataFrame
    first_row: Array  # of its request, in the input


def score_sources(
    scorer: Scorer, sources: Sequence[Source], threads: int
) -> Iterator[pl.DataFrame]:
    """Every input row, in order, with the signal columns; a chunk at a time."""
    empty = True
    for chunk, scored in _scored(scorer, parsed(scorer, sources, (), threads), threads):
        empty = False
        yield joined(chunk.frame, scored.columns)
    if empty:
        yield _no_rows(sources, scorer.columns)


def rank_sources(
    decider: Decider,
    sources: Sequence[Source],
    *,
    top: int | None,
    explain: bool,
    threads: int,
    bounded: bool,
) -> Iterator[pl.DataFrame]:
    """The candidates that the policy keeps: request by request as they first appear, best first.

    If memory is to be `bounded`, a large input goes through the disk twice: to bring the
    candidates of each request together, and to put the requests back in their order.
    """
    scorer, log = decider.scorer, decider.scorer.config.log
    by = _grouping(scorer.config, sources)
    request_column = by if by != log.user else None

    def candidates() -> Iterator[_Unranked]:
        read = 0
        chunks = parsed(scorer, sources, decider.fields, threads, request_column)
        for chunk, scored in _scored(scorer, chunks, threads):
            yield _Unranked(
                frame=chunk.frame,
                inputs=decider.inputs(scored, len(chunk)),
                request=scored.rows.lists(log.user),
                row=np.arange(read, read := read + len(chunk)),
            )

    def ranked(some: _Unranked) -> _Ranked:
        _, first, request = np.unique(some.request, return_index=True, return_inverse=True)
        first_rows = some.row[first]
        ranking = decider.rank(some.inputs, np.argsort(np.argsort(first_rows))[request])
        order, rank = ranking.first(top)
        added = {name: some.inputs[name] for name in scorer.columns} | {"score": ranking.score}
        added = take(added, order) | {"rank": rank} | take(ranking.parts if explain else {}, order)
        return _Ranked(frame=joined(some.frame[order], added), first_row=first_rows[request[order]])

    if bounded:
        whole_requests = grouped(candidates(), lambda some: some.request)
        results = grouped(map(ranked, whole_requests), lambda some: some.first_row)
    else:
        results = iter([ranked(_Unranked.concat(held))] if (held := list(candidates())) else [])
    empty = True
    for result in results:
        empty, frame, first = False, result.frame, result.first_row
        yield frame[np.argsort(first, kind="stable")] if (first[1:] < first[:-1]).any() else frame
    if empty:
        yield _no_rows(sources, [*scorer.columns, "score", "rank"])


def _grouping(config: Config, sources: Sequence[Source]) -> str | None:
    """The column that tells requests apart: the request's, or else the user's."""
    log, features = config.log, set(map(loose, config.feature_names))
    by = next((n for n in (log.request, log.user) if n and any(s.has(n) for s in sources)), None)
    for source in sources if log.request and by != log.request else ():
        for name in source.columns:
            if re.fullmatch(r"req(uest)?_?(id)?", loose(name)) and loose(name) not in features:
                raise DataError(
                    f'{source.name} has a column "{name}", but the model knows requests as '
                    f'"{log.request}". Rename it, or remove it to rank each user\'s rows together.'
                )
    return by


def joined(frame: pl.DataFrame, columns: Mapping[str, Array | pl.Series]) -> pl.DataFrame:
    """The frame with more columns. One of its own with such a name becomes `input.NAME`."""
    names, taken = {}, {*columns, *frame.columns}
    for name in (name for name in frame.columns if name in columns):
        names[name] = name
        while names[name] in taken:
            names[name] = f"input.{names[name]}"
    return frame.rename(names).hstack([_series(name, values) for name, values in columns.items()])


def _series(name: str, values: Array | pl.Series) -> pl.Series:
    if name == "activity" and isinstance(values, np.ndarray):  # NumPy's text converts slowly
        return pl.Series(name, ["low", "high"]).gather((values == "high").astype(np.uint32))
    return pl.Series(name, values)


def _scored(
    scorer: Scorer, chunks: Iterator[tuple[Chunk, Rows]], threads: int
) -> Iterator[tuple[Chunk, Scored[Rows]]]:
    return mapped(lambda each: (each[0], scorer.score(each[1])), chunks, threads)


def parsed(
    scorer: Scorer,
    sources: Sequence[Source],
    fields: Sequence[CandidateField],
    threads: int,
    request_column: str | None = None,
) -> Iterator[tuple[Chunk, Rows]]:
    """Each chunk with its rows to score, which also hold these fields and request ids.

    After the last, it logs a warning if most ids were strangers to the model.
    """
    parser, spellings = scorer.encoder.parser, dict[str, str]()
    unseen_ids = UnseenIdCount(scorer.encoder)
    time = scorer.config.log.time if scorer.config.live else None

    def check(source: Source) -> None:
        parser.require_features(source)
        require_fields(source, fields)
        if request_column:
            source.require(request_column, "the request's id")

    def parse(read: tuple[int, Chunk]) -> tuple[Chunk, Rows]:
        chunk = read[1]
        rows = replace(parser.features(chunk), extra=read_fields(parser, chunk, fields))
        if request_column:
            ids = chunk.keys(request_column, parser.matching(request_column))
            rows = replace(rows, request_id=ids)
        if time and chunk.has(time):
            rows = replace(rows, time=parser.times(chunk))
        unseen_ids.add(rows)
        for name in chunk.frame.columns:  # files that spell a column differently fill one column
            if chunk.source.find(first := spellings.setdefault(loose(name), name)) == name != first:
                chunk.frame = chunk.frame.rename({name: first})
        return chunk, rows

    def chunks() -> Iterator[tuple[Chunk, Rows]]:
        yield from map(parse, chunks_of(sources, check, "Scoring"))
        for note in unseen_ids.notes():
            logging.getLogger("hedgerank").warning(note)

    return ahead(chunks(), threads)


def _no_rows(sources: Sequence[Source], names: Sequence[str]) -> pl.DataFrame:
    frame = pl.DataFrame(schema=dict.fromkeys(sources[0].columns, pl.String))
    return joined(frame, {name: np.zeros(0, str if name == "activity" else "f") for name in names})
