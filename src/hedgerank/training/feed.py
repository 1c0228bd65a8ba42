"""The rows of each period, in the order in which they are learned."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Rows, take
from hedgerank.io.spool import Spool
from hedgerank.training.schedule import Stretch

_CHUNK_ROWS = 65_536


class Portion(NamedTuple):
    """A chunk of a period's log or, after the last, a sample of its candidates."""

    rows: Rows
    are_candidates: bool = False


Feed = Callable[[int, Stretch], Iterable[Portion]]  # given the period's number


def spooled(config: Config, log: Spool, candidates: Spool) -> Feed:
    """Spooled rows, shuffled by the seed and the period's number alone."""
    training = config.training
    size = max(_CHUNK_ROWS, training.sample_rows)

    def feed(number: int, stretch: Stretch) -> Iterator[Portion]:
        rng = np.random.default_rng([training.seed, number])
        if stretch.rows:
            yield from map(Portion, log.chunks(stretch.parts, size, rng))
        if stretch.candidates:
            rows = next(candidates.chunks(stretch.candidates, size, rng))
            yield Portion(take(rows, slice(training.sample_rows)), are_candidates=True)

    return feed
