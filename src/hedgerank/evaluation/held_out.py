"""A log that the model has not learned, scored."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Rows, concat, count, take, under
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import UNKNOWN, uniform
from hedgerank.core.parallel import mapped
from hedgerank.core.periods import days_of, name_of
from hedgerank.features.reading import chunks_of, names, row_periods
from hedgerank.io.sources import Source
from hedgerank.scoring.scorer import Scorer
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries

MOST_ROWS = 5_000_000  # a larger log is sampled by user, so that memory stays bounded


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """What every part of an evaluation works from."""

    scorer: Scorer
    rows: Rows  # the "@" columns, ids, "@new.user", "@new.item", and the features asked for
    columns: Rows  # the signals; a task's prediction allows for the logged position
    read: int  # rows in the log, of which these may be a sample
    late: int = 0  # of those read, the rows that are no later than some that were learned

    @property
    def config(self) -> Config:
        return self.scorer.config

    @cached_property
    def weight(self) -> Array:
        """Each row's weight."""
        return self.rows.get("@weight", np.ones(count(self.rows)))

    def labelled(self, task: str) -> Array:
        """Which rows are impressions with a label and a prediction for a task."""
        labels = self.rows.get(f"@label.{task}", np.nan)
        return self.rows["@impression"] & ~np.isnan(labels) & ~np.isnan(self.columns[task])


def score_held_out(
    scorer: Scorer,
    sources: Sequence[Source],
    threads: int,
    features: Sequence[str] = (),
    more: Sequence[LogColumn] = (),
) -> HeldOut:
    """Score a log, keeping these features and `more`. Refuses rows that the model has learned."""
    config, parser = scorer.config, scorer.encoder.parser
    reader = copy(parser)
    reader.logged = [*parser.logged, *more]
    examined = (name for signal in config.signals.values() for name in signal.examines(config))
    kept = {*config.log.ids.values(), *examined, *features}
    found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)

    def score(parsed: tuple[int, Rows]) -> tuple[int, list[tuple[int, Delivery]], Rows, Rows]:
        source, rows = parsed
        summary = list(deliveries(parser, rows, row_periods(config, rows)))
        scored = scorer.score(rows)
        rows = {
            name: column for name, column in scored.rows.items() if name in kept or name[0] == "@"
        }
        return source, summary, rows | _newness(scorer, rows), scored.columns

    parsed = (
        (n, reader.log(chunk)) for n, chunk in chunks_of(sources, reader.require_log, "Scoring")
    )
    sample = UserSample(config)
    for source, summary, rows, columns in mapped(score, parsed, threads):
        for period, delivery in summary:
            found[source, period] += delivery
        sample.add(rows, columns)
    if not sample.read:
        raise DataError(f"{names(sources)} has no rows to evaluate on.")
    ledger = IngestionIndex(under("ledger", scorer.snapshot.arrays))
    _refuse_learned(config, ledger, sources, found)
    today = scorer.encoder.notes.get("today", -np.inf)
    late = sum(
        delivery.rows
        for (_, period), delivery in found.items()
        if period in ledger or days_of(period, config.log.period)[1] < today
    )
    rows, columns = (concat(parts) for parts in zip(*sample.parts, strict=True))
    return HeldOut(scorer=scorer, rows=rows, columns=columns, read=sample.read, late=late)


class UserSample:
    """Keeps all rows of a share of the users, and lowers the share as rows pile up."""

    def __init__(self, config: Config) -> None:
        self._user, self._share = config.log.user, 1.0
        self.parts: list[tuple[Rows, Rows]] = []
        self.read = 0

    def add(self, rows: Rows, columns: Rows) -> None:
        numbers = np.arange(self.read, self.read + count(rows), dtype=np.uint64)
        units = np.where(rows[self._user], rows[self._user], numbers) if self._user else numbers
        self.read += count(rows)
        self.parts.append(self._thinned(rows | {"@draw": uniform(units)}, columns))
        while sum(count(rows) for rows, _ in self.parts) > MOST_ROWS:
            self._share *= 0.75
            self.parts = [self._thinned(*part) for part in self.parts]

    def _thinned(self, rows: Rows, columns: Rows) -> tuple[Rows, Rows]:
        which = rows["@draw"] < self._share if self._share < 1 else slice(None)
        return take(rows, which), take(columns, which)


def _newness(scorer: Scorer, rows: Rows) -> Rows:
    vocabulary = scorer.encoder.vocabulary
    return {
        f"@new.{role}": vocabulary.find(rows[name] + vocabulary.salts[field]) == UNKNOWN
        for field, (role, name) in enumerate(scorer.config.log.ids.items())
    }


def _refuse_learned(
    config: Config,
    ledger: IngestionIndex,
    sources: Sequence[Source],
    found: dict[tuple[int, int], Delivery],
) -> None:
    log = config.log
    for (source, period), delivery in found.items():
        if ledger.has(period, delivery) or ledger.overlap(period, delivery):
            what = f"rows for {name_of(period, log.period)}" if log.time else "rows"
            raise RefusedError(
                f"{sources[source].name} has {what} that the model has already learned, so they "
                "are no test. Evaluate on later rows. `hedgerank inspect` shows how the model did "
                "on each period before it learned it."
            )
