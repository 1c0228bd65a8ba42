"""Events and feedback as the rows that move a model's live state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import Keys
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.decisions.event_rows import event_column
from hedgerank.decisions.live_join import Outcome
from hedgerank.decisions.sent_fields import SentFields, inputs_of
from hedgerank.features.log_columns import valid
from hedgerank.features.parsing import Parser


class LiveRows:
    """Reads outcomes for one model.

    Attributes:
        fields: The names of all the fields that it reads.
    """

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._keyed = [name for name, t in parser.types.items() if t in ("key", "number", "tags")]
        self._tasks = [column for column in parser.outcomes if column.target == "labels"]
        self._others = {c.target: c for c in parser.outcomes if c.target in ("weight", "shown")}
        self.fields = set(self._keyed)
        for column in (*self._tasks, *self._others.values()):
            self.fields |= {str(column.source), *inputs_of(column)}

    def of(self, outcomes: Sequence[Outcome]) -> Iterator[LoggedRows]:
        """The outcomes in their order, as `Scorer.observe` takes them."""
        for reported, run in groupby(outcomes, lambda each: each.request is not None):
            yield (self._of_feedback if reported else self._of_events)(list(run))

    def pairs(self, outcomes: Sequence[Outcome]) -> tuple[Keys, Keys]:
        """The keys of who saw each row of some feedback, and of its item."""
        log = self._parser.config.log
        given = SentFields.of_mappings(self._parser, [each.given for each in outcomes])
        rows = Rows(features=given.features(log.ids.values()), request_id=_request_keys(outcomes))
        return rows.viewers(log.user), rows.features[str(log.item)]

    def _of_events(self, outcomes: Sequence[Outcome]) -> LoggedRows:
        events = SentFields.of_mappings(self._parser, [each.known for each in outcomes])
        others = {target: event_column(events, column) for target, column in self._others.items()}
        labels = {column.name: event_column(events, column) for column in self._tasks}
        rows = self._rows(outcomes, labels, others.get("weight"))
        return replace(rows, impression=others["shown"] == 1) if "shown" in others else rows

    def _of_feedback(self, outcomes: Sequence[Outcome]) -> LoggedRows:
        known = SentFields.of_mappings(self._parser, [each.known for each in outcomes])
        weight = None
        if column := self._others.get("weight"):
            weight = np.nan_to_num(_reported(known, column), nan=1.0)
        rows = self._rows(outcomes, self._labels(known), weight)
        rows = replace(rows, request_id=_request_keys(outcomes))
        corrected = any(each.before is not None for each in outcomes)
        return self._with_corrections(rows, outcomes) if corrected else rows

    def _with_corrections(self, rows: LoggedRows, outcomes: Sequence[Outcome]) -> LoggedRows:
        """A row that has counted with some labels is no new view. One taken back stays."""
        earlier = SentFields.of_mappings(self._parser, [each.before or {} for each in outcomes])
        before = self._labels(earlier)
        corrects = np.array([each.before is not None for each in outcomes])
        corrects &= ~np.isnan([*before.values()]).all(axis=0)
        return replace(
            rows,
            impression=~corrects,
            labels={
                name: np.where(np.isnan(now) & corrects, before[name], now)
                for name, now in rows.labels.items()
            },
            learned_labels={name: np.where(corrects, old, np.inf) for name, old in before.items()},
        )

    def _labels(self, fields: SentFields) -> Columns:
        return {column.name: _reported(fields, column) for column in self._tasks}

    def _rows(
        self, outcomes: Sequence[Outcome], labels: Columns, weight: Array | None
    ) -> LoggedRows:
        parser, size = self._parser, len(outcomes)
        given = SentFields.of_mappings(parser, [each.given for each in outcomes])
        features = given.features(self._keyed)
        for name in parser.types.keys() - features.keys() - parser.described:
            features[name] = parser.unknown(name, size)
        return LoggedRows(
            features=features,
            time=np.array([each.time for each in outcomes]) if parser.config.log.time else None,
            impression=np.ones(size, bool),
            labels=labels,
            weight=weight,
            item_ids=given.item_ids(),
        )


def _request_keys(outcomes: Sequence[Outcome]) -> Keys:
    return np.array([each.request for each in outcomes], np.int64).view(np.uint64)


def _reported(fields: SentFields, column: LogColumn) -> Array:
    values = fields.numbers(column)
    return np.where(valid(column, values), values, np.nan)
