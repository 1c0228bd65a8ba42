"""Which request each feedback belongs to, and which events are retries, from the stamps alone."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.decisions.framing import HOUR, RecordKind
from hedgerank.decisions.segments import SegmentIndex

CLOCK_ERROR = HOUR  # by this much, feedback may seem to have come before its request
RETRY_WINDOW = HOUR  # for this long, an event with an earlier one's id is a retry
NO_ID = 0  # the key of an event that has no id

PLACE = ("segment", "start", "row")  # a file's number, a record's offset, and a stamp within it


def entries_of(
    index: SegmentIndex, segment: int, stamps: Array, of_records: Mapping[str, Array]
) -> pl.DataFrame:
    """A row for each of some stamps of a file: a request, a feedback or an event.

    Args:
        index: The file's index.
        segment: The number by which the caller knows the file.
        stamps: The numbers of the stamps that are wanted, in ascending order.
        of_records: Further columns, with a value for each record.
    """
    numbers = index.records_of(stamps)
    records, times = index.records[numbers], index.stamps["time"][stamps]
    of_feedback = np.where(records["kind"] == RecordKind.FEEDBACK, times, 0)
    columns = {
        "segment": np.full(len(stamps), segment),
        "row": stamps - index.firsts[numbers],
        "time": times,
        "key": index.stamps["key"][stamps],
        # Feedback keeps the order in which it was written, even if the clock stepped back.
        "arrival": np.maximum.accumulate(of_feedback),
    }
    columns |= {name: records[name] for name in ("start", "end", "kind", "wait", "limit")}
    return pl.DataFrame(columns | {name: each[numbers] for name, each in of_records.items()})


def attributed(entries: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The requests among some entries, and the feedback with the request that it belongs to.

    That is the latest earlier request with its id, within that request's limit. If there is none,
    a clock has stepped back or differs between machines, and it is the next such request.

    Returns:
        The requests by time, numbered in `request`, and `repeated` if an earlier one that was
        still waiting had the same id; and the feedback in the order of its arrival, whose
        `request` is null if it has none.
    """
    time, kind = pl.col("time"), pl.col("kind")
    entries = entries.sort("time", *PLACE)
    requests = entries.filter(kind == RecordKind.DECISIONS).with_row_index("request")
    requests = requests.with_columns(repeated=_follows_its_key(pl.col("wait")))
    earlier = requests.select("key", "time", earlier="request", until=time + pl.col("limit"))
    later = requests.select("key", "time", later="request")
    feedback = (
        entries.filter(kind == RecordKind.FEEDBACK)
        .join_asof(earlier, on="time", by="key", check_sortedness=False)
        .join_asof(
            later,
            on="time",
            by="key",
            strategy="forward",
            tolerance=CLOCK_ERROR,
            check_sortedness=False,
        )
        .with_columns(request=pl.when(time <= pl.col("until")).then("earlier").otherwise("later"))
    )
    return requests, feedback.drop("earlier", "later", "until").sort("arrival", *PLACE)


def first_deliveries(entries: pl.DataFrame) -> pl.DataFrame:
    """The events among some entries by time, less the retries."""
    events = entries.filter(kind=RecordKind.EVENTS).sort("time", *PLACE)
    return events.filter((pl.col("key") == NO_ID) | ~_follows_its_key(pl.lit(RETRY_WINDOW)))


def _follows_its_key(within: pl.Expr) -> pl.Expr:
    return (pl.col("time").diff().over("key") <= within).fill_null(False)
