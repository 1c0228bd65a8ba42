"""The rows of each period, in the order in which they are learned."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import numpy as np

from hedgerank.config import Config
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.io.spool import Spool
from hedgerank.training.schedule import Period

_CHUNK_ROWS = 65_536


# Given a period and its number: the chunks of its log, and then a sample of its candidates.
Feed = Callable[[int, Period], Iterable[LoggedRows | Rows]]


def log_spool(config: Config) -> Spool[LoggedRows]:
    """A spool from which `spooled` can feed the log."""
    return Spool(attrgetter("time") if config.live else None)


def spooled(config: Config, log: Spool[LoggedRows], candidates: Spool[Rows]) -> Feed:
    """Spooled rows, shuffled by the seed and the period's number alone.

    For a live model the chunks come in the order of time, and are shuffled only within. The
    events of one time stay together.
    """
    training = config.training
    size = max(_CHUNK_ROWS, training.sample_rows)

    def feed(number: int, period: Period) -> Iterator[LoggedRows | Rows]:
        rng = np.random.default_rng([training.seed, number])
        if period.rows and config.live and config.log.of_events:
            yield from log.ordered(period.parts, size)
        elif period.rows and config.live:
            for rows in log.ordered(period.parts, size, whole_keys=False):
                yield rows.take(rng.permutation(len(rows)))
        elif period.rows:
            yield from log.shuffled(period.parts, size, rng)
        if period.candidates:
            sample = next(candidates.shuffled(period.candidates, size, rng))
            yield sample.take(slice(training.sample_rows))

    return feed
