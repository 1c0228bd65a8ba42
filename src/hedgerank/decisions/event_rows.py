"""What clients sent to /events as rows of a log."""

from dataclasses import replace

import numpy as np

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions.sent_fields import SentFields, inputs_of
from hedgerank.features.log_columns import valid

# What an event that does not say is taken to have. It was no part of a trial.
_USUAL = {"shown": 1.0, "weight": 1.0, "position": 0.0}
_NO_TRIAL = {"propensity": 1.0, "rewards": np.nan, "observed": np.nan}


def stated(events: SentFields, column: LogColumn) -> Array:
    """A column as events state it. It is NaN unless all the fields that it is made of are there."""
    return np.where(events.has_all(inputs_of(column)), events.numbers(column), np.nan)


def event_column(events: SentFields, column: LogColumn) -> Array:
    """The values of one of the parser's `outcomes`."""
    if column.target in _NO_TRIAL:
        return np.full(events.size, _NO_TRIAL[column.target])
    if column.domain == "name":
        return events.names(str(column.source))
    if column.domain == "key":
        return events.keys(str(column.source), MISSING)
    values = stated(events, column)
    return np.where(valid(column, values), values, _USUAL.get(column.target, np.nan))


def event_rows(events: SentFields, times: Array) -> LoggedRows:
    """The events that teach something: in a log of impressions, those that have a label."""
    parser, log = events.parser, events.parser.config.log
    values = {column: event_column(events, column) for column in parser.outcomes}
    requests = events.keys(log.request, MISSING) if log.request else np.full(events.size, MISSING)
    everyone = np.ones(events.size, bool)
    rows = parser.logged_rows(events.rows(times), values, everyone, requests)
    rows = replace(
        rows, served=everyone, item_ids=events.item_ids() if parser.keeps_item_ids else None
    )
    if log.of_events:
        return rows
    labelled = [~np.isnan(labels) for labels in rows.labels.values()]
    return rows.take(rows.impression & np.any([~everyone, *labelled], axis=0))
