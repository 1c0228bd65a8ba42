"""Recommendations for every user of a file or a frame, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.parallel import mapped
from hedgerank.core.rows import Rows
from hedgerank.features.encoder import Encoder
from hedgerank.features.fields import read_fields, require_fields
from hedgerank.features.reading import chunks_of
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import Source
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.batch import joined
from hedgerank.scoring.ranking import Decider
from hedgerank.scoring.recommending import Recommender

_USERS = 1024  # in each piece of work


@dataclass(frozen=True)
class _Users:
    """Some rows of the input."""

    frame: pl.DataFrame  # as they were given
    rows: Rows  # what each one's candidates share


def recommend_sources(
    decider: Decider, sources: Sequence[Source], *, top: int, time: int | None, threads: int
) -> Iterator[pl.DataFrame]:
    """Each row of the sources `top` times, with an item, its `score` and its `rank`.

    Args:
        decider: The model and the policy.
        sources: A row has a user, the features that describe neither users nor items, and perhaps
            a time.
        top: How many items each row gets.
        time: For the rows that have none, in epoch milliseconds.
        threads: How many threads share the work.
    """
    recommender, scorer = Recommender(decider), decider.scorer
    recommender.check(top)
    item, catalogue = str(scorer.config.log.item), scorer.retriever.catalogue
    fields = recommender.context_fields

    def check(source: Source) -> None:
        if user := scorer.config.log.user:
            source.require(user, "the user's id")
        for name in recommender.context:
            source.require(name, "a feature that describes neither the user nor the item")
        require_fields(source, fields)

    def pages(users: _Users) -> pl.DataFrame:
        items, scores, sizes = [], [], []
        for shared in users.rows.blocks(1):
            answer = recommender.answer_parsed(shared, top)
            order = answer.ranking.order[:top]
            items += [answer.items[index] for index in order.tolist()]
            scores.append(answer.ranking.score[order])
            sizes.append(len(order))
        added: dict[str, Array | pl.Series] = {
            item: pl.Series(items, dtype=catalogue.dtype, strict=False),
            "score": np.concatenate([np.zeros(0), *scores]),
            "rank": np.concatenate([np.arange(1, 1 + size) for size in [0, *sizes]]),
        }
        return joined(users.frame[np.arange(len(sizes)).repeat(sizes)], added)

    chunks = (chunk for _, chunk in chunks_of(sources, check, "Recommending"))
    work = (users for chunk in chunks for users in _read(scorer.encoder, fields, chunk, time))
    nobody = _Users(
        pl.DataFrame(schema=dict.fromkeys(sources[0].columns, pl.String)), Rows(features={})
    )
    return mapped(pages, chain([next(work, nobody)], work), threads)


def _read(
    encoder: Encoder, fields: Sequence[CandidateField], chunk: Chunk, time: int | None
) -> Iterator[_Users]:
    log = encoder.config.log
    parser, times = encoder.parser, None if time is None else np.full(len(chunk), time)
    features = encoder.context_of(Rows(features=parser.attributes(chunk, parser.types)))
    times = parser.times(chunk) if log.time and chunk.has(log.time) else times
    # With no user and no context, only the items' column says how many rows there are.
    features[str(log.item)] = parser.unknown(str(log.item), len(chunk))
    rows = Rows(features=features, extra=read_fields(parser, chunk, fields), time=times)
    for start in range(0, len(chunk), _USERS):
        span = slice(start, start + _USERS)
        yield _Users(chunk.frame[span], rows.take(span))
