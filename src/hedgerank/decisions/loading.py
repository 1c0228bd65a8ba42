"""Reading the payloads that some entries of the log lie in."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hedgerank.decisions import payloads, records
from hedgerank.decisions.framing import RecordKind
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.segments import Segment

CHUNK_BYTES = 16 << 20  # of records at a time

_RECORD = ("segment", "start")
# By the kind of record, and whether it is of format 1.
_DECODERS: Mapping[tuple[RecordKind, bool], Callable[[bytes], Any]] = {
    (RecordKind.DECISIONS, False): payloads.decode_decisions,
    (RecordKind.DECISIONS, True): records.decisions_of_format_1,
    (RecordKind.FEEDBACK, False): payloads.decode_feedback,
    (RecordKind.FEEDBACK, True): records.feedback_of_format_1,
    (RecordKind.EVENTS, False): payloads.decode_events,
}


def in_chunks(entries: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The entries in their order, cut so that the records of each part fit in memory."""
    size = pl.when(pl.struct(_RECORD).is_first_distinct()).then(pl.col("end") - pl.col("start"))
    chunk = size.otherwise(0).cum_sum() // CHUNK_BYTES
    return (part for _, part in entries.group_by(chunk.alias("chunk"), maintain_order=True))


def load(
    segments: Sequence[Segment], entries: pl.DataFrame, kind: RecordKind, skipped: Counter[str]
) -> tuple[list[Any], pl.DataFrame]:
    """The batches that hold some entries, and the entries with their `slot` in those batches.

    Entries in a damaged record are left out, and the record is counted in `skipped`.
    """
    places = entries.select(_RECORD).unique().sort(_RECORD)
    batches, sizes = [], []
    for (number,), part in places.group_by("segment", maintain_order=True):
        segment = segments[number]
        decode = _DECODERS[kind, segment.format_1]
        for payload in segment.payloads(part["start"].to_list()):
            if payload is not None:
                batches.append(decode(payload))
            sizes.append(0 if payload is None else batches[-1].size)
    skipped["damaged"] += len(sizes) - len(batches)
    counts = np.array(sizes, np.int64)
    firsts = places.with_columns(first=np.cumsum(counts) - counts).filter(counts > 0)
    found = entries.join(firsts, on=_RECORD, maintain_order="left")
    return batches, found.with_columns(slot=pl.col("first") + pl.col("row"))


def load_joined(
    segments: Sequence[Segment],
    requests: pl.DataFrame,
    feedback: pl.DataFrame,
    skipped: Counter[str],
) -> Joined | None:
    """Some `attributed` requests with their part of the feedback; None if all are damaged."""
    decisions, requests = load(segments, requests, RecordKind.DECISIONS, skipped)
    if requests.is_empty():
        return None
    rows = requests.select("request", request_row=pl.int_range(pl.len()))
    feedback = feedback.join(rows, on="request", maintain_order="left")
    batches, calls = load(segments, feedback, RecordKind.FEEDBACK, skipped)
    joined = Joined(
        decisions,
        requests.select("slot", "time", "repeated", "answered", "was_answered"),
        batches,
        calls.select("slot", "time", "learned", request="request_row"),
    )
    skipped += joined.skipped
    return joined
