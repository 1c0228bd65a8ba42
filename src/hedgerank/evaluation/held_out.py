"""A log that the model has not learned, scored."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import DataError
from hedgerank.core.parallel import mapped
from hedgerank.core.periods import days_of
from hedgerank.core.rows import LoggedRows
from hedgerank.evaluation.sampling import UserSample
from hedgerank.features.reading import RowSource, names, rows_of
from hedgerank.features.strangers import UnseenIdCount, unseen_ids
from hedgerank.scoring.scorer import Scored, Scorer
from hedgerank.training.learned_rows import LearnedRowsCheck

WINDOW = 30 * 60_000  # milliseconds; ordering AUC compares a user's rows within one window


class UnlearnedRows:
    """The rows of a log, chunk by chunk. After the last, it refuses any that the model has learned.

    Args:
        scorer: The model.
        sources: The log.
        more: Columns to read besides those that the config names.
        checked: False if the caller has itself kept these rows from the model.
    """

    def __init__(
        self,
        scorer: Scorer,
        sources: Sequence[RowSource],
        more: Sequence[LogColumn] = (),
        *,
        checked: bool = True,
    ) -> None:
        self._scorer, self._sources, self._checked = scorer, sources, checked
        self._reader = copy(scorer.encoder.parser)
        self._reader.outcomes = [*self._reader.outcomes, *more]
        self.warnings: list[str] = []  # complete once all rows have been read

    def __iter__(self) -> Iterator[LoggedRows]:
        scorer, sources = self._scorer, self._sources
        check = LearnedRowsCheck(self._reader, scorer.snapshot.arrays, sources)
        unseen_ids, is_empty = UnseenIdCount(scorer.encoder), True
        for source, rows in rows_of(sources, lambda each: each.logged(self._reader), "Scoring"):
            if self._checked:
                check.add(source, rows)
            unseen_ids.add(rows)
            is_empty = False
            yield rows
        if is_empty:
            raise DataError(f"{names(sources)} has no rows to evaluate on.")
        check.refuse_learned()
        self.warnings = [*unseen_ids.notes(), *(self._doubts(check) if self._checked else ())]

    def _doubts(self, check: LearnedRowsCheck) -> Iterator[str]:
        """Why the rows may flatter the model, though it has learned none of them."""
        log, sizes = self._scorer.config.log, check.rows_by_period()
        today = self._scorer.encoder.notes.get("today", -np.inf)
        late = sum(
            rows
            for period, rows in sizes.items()
            if check.was_learned(period) or days_of(period, log.period)[1] < today
        )
        if not log.time:
            yield "With no time column, learned rows that look like others go unnoticed."
        elif late:
            yield (
                f"{late:,} of {sizes.total():,} rows lie in or before periods that the model has "
                "learned, so they are easier than the future."
            )


@dataclass(frozen=True, kw_only=True)
class ScoredLog(Columnar):
    """Rows of a log with what the model made of them."""

    rows: LoggedRows  # of the features, only the ids and those that a signal examines
    columns: Columns  # the signals; a task's prediction allows for the logged position
    unseen: Columns  # for "user" and "item": whether the model has never seen the row's
    popularity: Columns  # by task: how the row's item did in the rows that were learned
    # The tasks' predictions with the position left out, where they differ from `columns`:
    ranking: Columns = field(default_factory=dict)  # as the server would rank by them
    at_window_start: Columns = field(default_factory=dict)  # from the live state at that time
    frozen: Columns = field(default_factory=dict)  # from the state that a live model saved


@dataclass(frozen=True, kw_only=True)
class HeldOut(ScoredLog):
    """What every part of an evaluation works from."""

    scorer: Scorer
    read: int  # rows in the log, of which these may be a sample
    warnings: list[str]

    def __len__(self) -> int:
        return len(self.rows)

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
    more: Sequence[LogColumn] = (),
    *,
    features: Iterable[str] = (),
    checked: bool = True,
) -> HeldOut:
    """Score a log, keeping these `features`. `UnlearnedRows` explains the other arguments."""
    config = scorer.config
    examined = (name for signal in config.signals.values() for name in signal.examines(config))
    kept = {*config.log.ids.values(), *examined, *features}
    log, sample = UnlearnedRows(scorer, sources, more, checked=checked), UserSample[ScoredLog]()
    for part in mapped(lambda rows: _frozen(scorer, rows), log, threads):
        wanted = {name: column for name, column in part.rows.features.items() if name in kept}
        part = replace(part, rows=replace(part.rows, features=wanted))
        sample.add(part, wanted.get(config.log.user or ""))
    return HeldOut(**vars(sample.table()), scorer=scorer, read=sample.read, warnings=log.warnings)


def _frozen(scorer: Scorer, rows: LoggedRows) -> ScoredLog:
    part = _described(scorer, scorer.score(rows))
    if rows.position is None:
        return part
    return replace(part, ranking=_tasks(scorer, scorer.score(replace(part.rows, position=None))))


def _described(scorer: Scorer, scored: Scored[LoggedRows]) -> ScoredLog:
    return ScoredLog(
        rows=scored.rows,
        columns=scored.columns,
        unseen=unseen_ids(scorer.encoder, scored.rows),
        popularity={},
    )


def _tasks(scorer: Scorer, scored: Scored[LoggedRows]) -> Columns:
    return {name: scored.columns[name] for name in scorer.config.tasks}
