"""Reading a log to evaluate on, and making sure that the model has not learned it."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from hedgerank.config.signal import LogColumn
from hedgerank.core.errors import DataError
from hedgerank.core.periods import days_of
from hedgerank.core.rows import LoggedRows
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, names, rows_of
from hedgerank.features.strangers import UnseenIdCount
from hedgerank.scoring.scorer import Scorer
from hedgerank.training.learned_rows import LearnedRowsCheck


def also_reading(parser: Parser, more: Sequence[LogColumn]) -> Parser:
    """A copy of a parser that reads more of a log's columns."""
    parser = copy(parser)
    parser.outcomes = [*parser.outcomes, *more]
    return parser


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
        self._reader = also_reading(scorer.encoder.parser, more)
        self._reader.keeps_item_ids = scorer.config.log.of_events  # a replay lists new items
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
