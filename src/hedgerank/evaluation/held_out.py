"""A log that the model has not learned, scored as a server would have scored it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.batches import Batch
from hedgerank.core.columnar import Columnar
from hedgerank.core.parallel import mapped
from hedgerank.core.rows import LoggedRows
from hedgerank.evaluation.runs import in_whole_runs
from hedgerank.evaluation.sampling import UserSample
from hedgerank.evaluation.unlearned import UnlearnedRows
from hedgerank.features.reading import RowSource
from hedgerank.features.strangers import unseen_ids
from hedgerank.scoring.replay import Replay
from hedgerank.scoring.scorer import Scorer

WINDOW = 30 * 60_000  # milliseconds; ordering AUC compares a user's rows within one window

_REPLAYED = 65_536  # rows that are replayed at a time
_BLOCK = 8192  # rows that are scored at a time, so that the work stays in the cache


@dataclass(frozen=True, kw_only=True)
class ScoredLog(Columnar):
    """Rows of a log with what the model made of them."""

    rows: LoggedRows  # of the features, only the ids and those that a signal examines
    columns: Columns  # the signals; a task's prediction allows for the logged position
    unseen: Columns  # for "user" and "item": whether the model has never seen the row's
    popularity: Columns  # by task: how the row's item did in the rows that were learned
    frozen: Columns = field(default_factory=dict)  # a live model's `columns`, had it had no events
    # The tasks' predictions with the position left out, where they differ from `columns`:
    ranking: Columns = field(default_factory=dict)  # as the server would rank by them
    at_window_start: Columns = field(default_factory=dict)  # from the live state at that time
    frozen_ranking: Columns = field(default_factory=dict)  # from the state as it was saved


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
    """Score a log. A live model learns each outcome on the way, when it would have been known.

    Args:
        scorer: The model, which stays as it is.
        sources: The log.
        threads: How many threads score.
        more: Columns to read besides those that the config names.
        features: Those to keep, besides the ids and what the signals examine.
        checked: False if the caller has itself kept these rows from the model.
    """
    config, sample = scorer.config, UserSample[ScoredLog]()
    examined = (name for signal in config.signals.values() for name in signal.examines(config))
    kept = {*config.log.ids.values(), *examined, *features}
    log = UnlearnedRows(scorer, sources, more, checked=checked)
    blocks = _replayed(scorer, log) if config.live else _blocks(scorer, log)
    for part in mapped(partial(_scored, scorer), blocks, threads):
        wanted = {name: column for name, column in part.rows.features.items() if name in kept}
        part = replace(part, rows=replace(part.rows, features=wanted))
        sample.add(part, wanted.get(config.log.user or ""))
    return HeldOut(**vars(sample.table()), scorer=scorer, read=sample.read, warnings=log.warnings)


@dataclass(frozen=True, kw_only=True)
class _Block(Columnar):
    """Complete rows; for a live model, with what the replay of the log read for them."""

    rows: LoggedRows
    live: Batch | None = None
    at_window_start: Batch | None = None


def _blocks(scorer: Scorer, log: Iterable[LoggedRows]) -> Iterator[_Block]:
    for rows in log:
        yield from _Block(rows=scorer.encoder.complete(rows)).blocks(_BLOCK)


def _replayed(scorer: Scorer, log: Iterable[LoggedRows]) -> Iterator[_Block]:
    """The log in the order of time, read once as of each row and once as of its window's start."""
    to_each_row, to_each_window = Replay(scorer), Replay(scorer)
    for rows in map(scorer.encoder.complete, in_whole_runs(log, attrgetter("time"), _REPLAYED)):
        assert rows.time is not None
        starts = rows.time // WINDOW * WINDOW
        live, at_start = to_each_row.encode(rows), to_each_window.encode(rows, starts)
        yield from _Block(rows=rows, live=live, at_window_start=at_start).blocks(_BLOCK)


def _scored(scorer: Scorer, block: _Block) -> ScoredLog:
    config, rows = scorer.config, block.rows

    def without_position(batch: Batch) -> Columns:
        columns = scorer.columns_of(rows, replace(batch, position=np.zeros_like(batch.position)))
        return {task: columns[task] for task in config.tasks}

    frozen = scorer.encoder.encode(rows)
    served, has_position = block.live or frozen, rows.position is not None
    return ScoredLog(
        rows=rows,
        columns=scorer.columns_of(rows, served),
        unseen=unseen_ids(scorer.encoder, rows),
        popularity=scorer.item_rates(rows) if config.log.item else {},
        frozen=scorer.columns_of(rows, frozen) if block.live else {},
        ranking=without_position(served) if has_position else {},
        at_window_start=without_position(block.at_window_start) if block.at_window_start else {},
        frozen_ranking=without_position(frozen) if block.live and has_position else {},
    )
