"""A log that the model has not learned, scored."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import UNKNOWN, uniform
from hedgerank.core.parallel import mapped
from hedgerank.core.periods import days_of, name_of
from hedgerank.core.rows import LoggedRows
from hedgerank.features.reading import RowSource, names, row_periods, rows_of
from hedgerank.scoring.scorer import Scorer
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries

MOST_ROWS = 5_000_000  # a larger log is sampled by user, so that memory stays bounded


@dataclass(frozen=True, kw_only=True)
class ScoredLog(Columnar):
    """Rows of a log with what the model made of them."""

    rows: LoggedRows  # of the features, only the ids and those that were asked for
    columns: Columns  # the signals; a task's prediction allows for the logged position
    unseen: Columns  # for "user" and "item": whether the model has never seen the row's
    draw: Array  # uniform in [0, 1), and the same for all of a user's rows


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """What every part of an evaluation works from. The first four fields are a `ScoredLog`'s."""

    rows: LoggedRows
    columns: Columns
    unseen: Columns
    draw: Array
    scorer: Scorer
    read: int  # rows in the log, of which these may be a sample
    late: int = 0  # of those read, the rows that are no later than some that were learned

    @property
    def config(self) -> Config:
        return self.scorer.config

    @cached_property
    def weight(self) -> Array:
        """Each row's weight."""
        return np.ones(len(self.rows)) if self.rows.weight is None else self.rows.weight

    def labelled(self, task: str) -> Array:
        """Which rows are impressions with a label and a prediction for a task."""
        labels = self.rows.labels.get(task, np.nan)
        return self.rows.impression & ~np.isnan(labels) & ~np.isnan(self.columns[task])


def score_held_out(
    scorer: Scorer,
    sources: Sequence[RowSource],
    threads: int,
    features: Sequence[str] = (),
    more: Sequence[LogColumn] = (),
) -> HeldOut:
    """Score a log, keeping these features and `more`. Refuses rows that the model has learned."""
    config, parser = scorer.config, scorer.encoder.parser
    reader = copy(parser)
    reader.outcomes = [*parser.outcomes, *more]
    examined = (name for signal in config.signals.values() for name in signal.examines(config))
    kept = {*config.log.ids.values(), *examined, *features}
    found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)

    def score(
        parsed: tuple[int, LoggedRows],
    ) -> tuple[int, list[tuple[int, Delivery]], LoggedRows, Columns]:
        source, rows = parsed
        summary = list(deliveries(parser, rows, row_periods(config, rows)))
        scored = scorer.score(rows)
        wanted = {name: column for name, column in scored.rows.features.items() if name in kept}
        return source, summary, replace(rows, features=wanted), scored.columns

    parsed = rows_of(sources, lambda source: source.logged(reader), "Scoring")
    sample = UserSample(config)
    for source, summary, rows, columns in mapped(score, parsed, threads):
        for period, delivery in summary:
            found[source, period] += delivery
        sample.add(rows, columns, _unseen(scorer, rows))
    if not sample.read:
        raise DataError(f"{names(sources)} has no rows to evaluate on.")
    ledger = IngestionIndex(scorer.snapshot.arrays.under("ledger"))
    _refuse_learned(config, ledger, sources, found)
    today = scorer.encoder.notes.get("today", -np.inf)
    late = sum(
        delivery.rows
        for (_, period), delivery in found.items()
        if period in ledger or days_of(period, config.log.period)[1] < today
    )
    kept_rows = vars(ScoredLog.concat(sample.parts))
    return HeldOut(**kept_rows, scorer=scorer, read=sample.read, late=late)


class UserSample:
    """Keeps all rows of a share of the users, and lowers the share as rows pile up."""

    def __init__(self, config: Config) -> None:
        self._user, self._share = config.log.user, 1.0
        self.parts: list[ScoredLog] = []
        self.read = 0

    def add(self, rows: LoggedRows, columns: Columns, unseen: Columns) -> None:
        units = np.arange(self.read, self.read + len(rows), dtype=np.uint64)
        if self._user:
            units = np.where(rows.features[self._user], rows.features[self._user], units)
        self.read += len(rows)
        part = ScoredLog(rows=rows, columns=columns, unseen=unseen, draw=uniform(units))
        self.parts.append(self._thinned(part))
        while sum(map(len, self.parts)) > MOST_ROWS:
            self._share *= 0.75
            self.parts = [self._thinned(part) for part in self.parts]

    def _thinned(self, part: ScoredLog) -> ScoredLog:
        return part.take(part.draw < self._share) if self._share < 1 else part


def _unseen(scorer: Scorer, rows: LoggedRows) -> Columns:
    vocabulary = scorer.encoder.vocabulary
    return {
        role: vocabulary.find(rows.features[name] + vocabulary.salts[field]) == UNKNOWN
        for field, (role, name) in enumerate(scorer.config.log.ids.items())
    }


def _refuse_learned(
    config: Config,
    ledger: IngestionIndex,
    sources: Sequence[RowSource],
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
