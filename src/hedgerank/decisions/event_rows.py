"""What clients sent to /events as rows of a log."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerank.config.sections import Log
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions.sent_fields import SentFields, inputs_of
from hedgerank.features.log_columns import valid

# What an event that does not say is taken to have. It was no part of a trial.
_USUAL = {"shown": 1.0, "weight": 1.0, "position": 0.0}
_NO_TRIAL = {"propensity": 1.0, "rewards": np.nan, "observed": np.nan}
_MOST_REPEATS = 20  # of one user with one item in an hour
_HOUR = 3_600_000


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


def event_rows(events: SentFields, times: Array, skipped: Counter[str]) -> LoggedRows:
    """The events that teach something.

    In a log of impressions, those are the ones that have a label and are no part of a flood, which
    is counted in `skipped`. The network would take a flood's labels for those of all users.
    """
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
    teaches = rows.impression & np.any([~everyone, *labelled], axis=0)
    flood = teaches & (_repeats(log, rows, times, teaches) > _MOST_REPEATS)
    skipped["flood"] += int(flood.sum())
    return rows.take(teaches & ~flood)


def _repeats(log: Log, rows: LoggedRows, times: Array, counts: Array) -> Array:
    """How many rows that count, up to each, have its user, item and hour. With no user it is 0."""
    if not (log.user and log.item):
        return np.zeros(len(rows))
    cells = {role: rows.features[name] for role, name in log.ids.items()}
    cells["hour"] = times // _HOUR
    frame = pl.DataFrame(cells | {"counts": counts & (cells["user"] != MISSING)})
    return frame.select(pl.col("counts").cum_sum().over(*cells)).to_series().to_numpy()
