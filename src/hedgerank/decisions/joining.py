"""Requests with their feedback, an hour of the log at a time.

Feedback belongs to the latest earlier request with its id, if it came within that request's waiting
time. Once that time is over, what a request teaches no longer depends on when it is read.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import ConfigError
from hedgerank.core.keys import keys_of_columns
from hedgerank.decisions.records import Decision, Fields, decode_decision, decode_feedback
from hedgerank.decisions.segments import (
    DAMAGED,
    DECISION,
    FEEDBACK,
    HOUR,
    SECOND,
    Place,
    Segment,
    segments_of,
)

_IN_FLIGHT = 5 * SECOND  # feedback that came just in time may not be in a file yet
_NOTES = {
    "waiting": "Requests still waiting for feedback, left for later",
    "unanswered": "Requests with no feedback, which teach nothing",
    "unknown": "Feedback skipped, as it is for an unknown request or came after the waiting time",
    "duplicate": "Duplicate feedback, counted once",
    "stray": "Reported items skipped, as the request did not return them",
    "damaged": "Damaged records skipped",
}


@dataclass(kw_only=True)
class Joined:
    """One request. `fields`, the arrays and the keys of `seen` go by its logged candidates."""

    decision: Decision
    time: int  # in milliseconds
    fields: list[Fields]
    choices: Columns
    answered: bool
    repeated: bool  # an earlier request had its id, so the client may have shown that answer
    seen: dict[int, Fields] = field(default_factory=dict)
    page: Fields = field(default_factory=dict)

    def item(self, row: int) -> Any:
        """What the answer called a candidate."""
        index, column = int(self.choices["index"][row]), self.decision.ids.get("item", "")
        return self.fields[row].get(column, index)


class Reading:
    """One pass over the part of a log that lies beyond some bookmarks.

    Several folders are one log, as feedback may reach another machine than its request did.
    `bookmarks` gives for each file's key the offset up to which it was read, and is moved on.
    `wait_minutes` takes requests of that age even if their waiting time is not over.
    """

    def __init__(
        self,
        folders: Place | Sequence[Place],
        bookmarks: dict[int, int] | None = None,
        *,
        wait_minutes: float | None = None,
    ) -> None:
        if wait_minutes is not None and not 0 <= wait_minutes < 1e9:
            raise ConfigError(f"The wait must be 0 minutes or more, not {wait_minutes}.")
        self.bookmarks = {} if bookmarks is None else bookmarks
        self.tally: Counter[str] = Counter()
        listed = [folders] if isinstance(folders, str | os.PathLike) else folders
        self._segments, self._now = segments_of(listed), int(time.time() * SECOND)
        self._wait = None if wait_minutes is None else int(wait_minutes * 60 * SECOND)
        self._indexes: dict[int, pl.DataFrame] = {}  # of the segments around the hour being read

    def notes(self) -> list[str]:
        """What the pass left out, for people to read."""
        return [f"{text}: {self.tally[key]:,}." for key, text in _NOTES.items() if self.tally[key]]

    def requests(self, *, unanswered: bool) -> Iterator[Joined]:
        """The requests whose waiting time is over; those with no feedback only if asked for."""
        for hour, numbered in groupby(enumerate(self._segments), lambda each: each[1].hour):
            due = pl.concat(_frame(self._due(segment), number) for number, segment in numbered)
            if due.is_empty():
                continue
            for number, start, end, when, repeated, places in self._join(hour, due).iter_rows():
                bodies = [self._payload(*place.values()) for place in places or ()]
                self.tally["unanswered"] += not bodies
                if (bodies or unanswered) and (payload := self._payload(number, start, end)):
                    decision = decode_decision(payload)
                    joined = Joined(
                        decision=decision,
                        time=when // 1000,
                        fields=decision.fields(),
                        choices=decision.choices.columns(),
                        answered=bool(bodies),
                        repeated=repeated,
                    )
                    self._merge(joined, [body for body in bodies if body])
                    yield joined

    def _due(self, segment: Segment) -> Array:
        """A file's unread records, up to the first request that is still waiting."""
        index = segment.index(self.bookmarks.get(segment.key, 0))
        wait = index["wait"] + _IN_FLIGHT
        wait = wait if self._wait is None else np.minimum(wait, self._wait)
        waiting = (index["kind"] == DECISION) & (index["time"] + wait > self._now)
        end = int(waiting.argmax()) if waiting.any() else len(index)
        self.tally["waiting"] += int((index["kind"][end:] == DECISION).sum())
        self.tally["damaged"] += int((index["kind"][:end] == DAMAGED).sum())
        if end:
            self.bookmarks[segment.key] = int(index["end"][end - 1])
        return index[:end]

    def _join(self, hour: int, due: pl.DataFrame) -> pl.DataFrame:
        """The due requests, each with the places of its feedback."""
        reach = -(-int(due["wait"].to_numpy().max()) // HOUR)
        self._indexes = {
            number: self._indexes[number]
            if number in self._indexes
            else _frame(segment.index(), number)
            for number, segment in enumerate(self._segments)
            if abs(segment.hour - hour) <= reach
        }
        place, when, kind = ["segment", "start"], pl.col("time"), pl.col("kind")
        near = (
            pl.concat([due, *(i.join(due, "key", how="semi") for i in self._indexes.values())])
            .unique(place)
            .sort("key", "time", "kind", *place)
        )

        def of_request(name: str) -> pl.Expr:
            """For each record, the value that the latest request before it had."""
            return pl.when(kind == DECISION).then(name).forward_fill().shift()

        in_time = (of_request("key") == pl.col("key")) & (
            when - of_request("time") <= of_request("wait")
        )
        near = near.with_columns(
            follows=in_time.fill_null(False),
            of_segment=of_request("segment"),
            of_start=of_request("start"),
        )
        feedback = (
            near.filter(kind == FEEDBACK, "follows")
            .group_by(segment="of_segment", start="of_start")
            .agg(places=pl.struct(*place, "end"))
        )
        near = near.join(due, place, how="semi")
        self.tally["unknown"] += len(near.filter(kind == FEEDBACK, ~pl.col("follows")))
        requests = near.filter(kind == DECISION).join(feedback, place, how="left")
        return requests.sort("time", *place).select(*place, "end", "time", "follows", "places")

    def _payload(self, number: int, start: int, end: int) -> bytes | None:
        payload = self._segments[number].payload(start, end)
        self.tally["damaged"] += payload is None
        return payload

    def _merge(self, joined: Joined, bodies: Sequence[bytes]) -> None:
        """Later feedback adds to earlier feedback, and overrides it field by field."""
        distinct = dict.fromkeys(bodies)
        self.tally["duplicate"] += len(bodies) - len(distinct)
        reports = []
        for feedback in map(decode_feedback, distinct):
            reports += feedback.items
            joined.page |= feedback.page
        if not reports:
            return
        places = joined.choices["returned_at"]
        returned = np.argsort(places)[: np.count_nonzero(places >= 0)].tolist()
        given, reported = keys_of_columns(
            [[joined.item(row) for row in returned], [report.pop("item") for report in reports]]
        )
        rows = defaultdict(list)
        for key, row in zip(given.tolist(), returned, strict=True):
            rows[key].append(row)
        for key, report in zip(reported.tolist(), reports, strict=True):
            if same := rows.get(key):  # an item that was returned twice goes by its position
                row = next((r for r in same if places[r] == report.get("position")), same[0])
                joined.seen.setdefault(row, {}).update(report)
            else:
                self.tally["stray"] += 1


def _frame(index: Array, number: int) -> pl.DataFrame:
    columns: Mapping[str, Array] = {name: index[name] for name in index.dtype.names or ()}
    return pl.DataFrame(columns).with_columns(segment=pl.lit(number, pl.Int64))
