"""The one join of requests with their feedback, over the part of a log that is new to a model.

A request is taken once its waiting time is over, with all the feedback that has come. It is taken
again whenever more feedback has come for it, so that what was learned can be corrected.
"""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import ConfigError
from hedgerank.decisions.attribution import (
    CLOCK_ERROR,
    NO_ID,
    attributed,
    entries_of,
    first_deliveries,
)
from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.framing import HOUR, SECOND, RecordKind
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.json_columns import JsonTable
from hedgerank.decisions.loading import in_chunks, load, load_joined
from hedgerank.decisions.segments import Place, SegmentIndex, segments_of

_SPAN_BYTES = 1 << 30  # of files whose requests are attributed together
_CACHED_BYTES = 256 << 20  # of indexes; any further file is scanned each time that it is needed
_NOTES = {
    "waiting": "Requests still waiting for feedback, left for later",
    "unanswered": "Requests with no feedback, which teach nothing",
    "unknown": "Feedback skipped, as it is for an unknown request or came after `late_days`",
    "duplicate": "Duplicate feedback, counted once",
    "stray": "Reported items skipped, as the request did not return them",
    "retried": "Retried events, counted once",
    "damaged": "Damaged records skipped",
}


class LogJoin:
    """A log as it is at this moment. It can be read any number of times, with the same result.

    Args:
        folders: Several are one log, as feedback may reach another machine than its request did.
        learned: What a model has learned of it already.
        wait_minutes: Take requests of this age even if their waiting time is not over.

    Attributes:
        bookmarks: What a model has learned once it has learned all that this gives.
        skipped: What was left out, by cause. It is complete after the first pass.
        progress: The share of the present pass that is done.
        newest: The time of the newest request that is taken for the first time, in milliseconds.
    """

    def __init__(
        self,
        folders: Place | Sequence[Place],
        learned: Bookmarks | None = None,
        *,
        wait_minutes: float | None = None,
    ) -> None:
        if wait_minutes is not None and not 0 <= wait_minutes < 1e9:
            raise ConfigError(f"The wait must be 0 minutes or more, not {wait_minutes}.")
        self._segments = segments_of(
            [folders] if isinstance(folders, str | os.PathLike) else folders
        )
        self._sizes = [segment.size() for segment in self._segments]
        self._learned = learned = learned or Bookmarks()
        self.bookmarks = replace(
            learned, requests=dict(learned.requests), feedback=dict(learned.feedback)
        )
        self.skipped, self.progress = Counter[str](), 0.0
        self.newest: int | None = None
        self._now = int(time.time() * SECOND)
        self._wait = None if wait_minutes is None else int(wait_minutes * 60 * SECOND)
        self._indexes: dict[int, SegmentIndex] = {}
        self._room, self._counted = _CACHED_BYTES, set[str]()
        self._reach = CLOCK_ERROR  # how far apart a request and its feedback may be
        news = {n: keys for n in range(len(self._segments)) if len(keys := self._advance(n))}
        self._new_keys = np.sort(np.concatenate([np.zeros(0, np.int64), *news.values()]))
        self._new_hours = [self._segments[number].hour for number in news]

    def notes(self) -> list[str]:
        """What was left out, for people to read."""
        return [f"{text}: {n:,}." for key, text in _NOTES.items() if (n := self.skipped[key])]

    def chunks(self, *, unanswered: bool = False, feedback: bool = True) -> Iterator[Joined]:
        """The requests that are due or have new feedback, roughly in the order of their times.

        Args:
            unanswered: Also give those that have no feedback.
            feedback: Read what the feedback says, and not only whether there is any.
        """
        skipped = self._counter("requests") if feedback else Counter()
        for span, entries in self._spans():
            requests, calls = attributed(entries)
            own = pl.col("segment").is_between(span[0], span[-1])
            request_unknown = pl.col("request").is_null()
            skipped["unknown"] += len(calls.filter(own, ~pl.col("learned"), request_unknown))
            calls = _with_requests_learned(calls, requests)
            requests = _with_answers(requests.filter(own, "due"), calls)
            requests = requests.filter(~pl.col("learned") | pl.col("has_news"))
            skipped["unanswered"] += int((~requests["answered"]).sum())
            requests = requests if unanswered else requests.filter("answered")
            calls, done = calls if feedback else calls.clear(), 0
            for part in in_chunks(requests):
                joined, done = load_joined(self._segments, part, calls, skipped), done + len(part)
                self.progress = (span[0] + len(span) * done / len(requests)) / len(self._segments)
                if joined:
                    yield joined

    def events(self) -> Iterator[tuple[JsonTable, Array, Array]]:
        """The new events: the table that holds some, their rows in it, and their times in ms."""
        skipped = self._counter("events")
        for span, entries in self._spans():
            new = pl.col("segment").is_between(span[0], span[-1]) & ~pl.col("learned")
            events = first_deliveries(entries).filter(new)
            skipped["retried"] += len(entries.filter(new, kind=RecordKind.EVENTS)) - len(events)
            for part in in_chunks(events):
                batches, found = load(self._segments, part, RecordKind.EVENTS, skipped)
                if batches:
                    times = found["time"].to_numpy() // 1000
                    yield JsonTable(batches), found["slot"].to_numpy(), times

    def _counter(self, kind_of_pass: str) -> Counter[str]:
        """Only the first pass of each kind counts what it skips."""
        first = kind_of_pass not in self._counted
        self._counted.add(kind_of_pass)
        return self.skipped if first else Counter()

    def _index(self, number: int) -> SegmentIndex:
        if not (index := self._indexes.get(number)):
            index = self._segments[number].index(0, self._sizes[number])
            if (size := 2 * index.records.nbytes + index.stamps.nbytes) <= self._room:
                self._indexes[number], self._room = index, self._room - size
        return index

    def _advance(self, number: int) -> Array:
        """Move a file's bookmarks on, and return the keys of all that is new in it."""
        segment, old, new = self._segments[number], self._learned, self.bookmarks
        start = old.learned_up_to(segment.key)
        index = segment.index(start, self._sizes[number]) if start else self._index(number)
        if not len(records := index.records):
            return np.zeros(0, np.int64)
        unread = records["start"] >= old.feedback.get(segment.key, 0)
        unlearned = records["start"] >= old.requests.get(segment.key, 0)
        requests = unlearned & (records["kind"] == RecordKind.DECISIONS)
        waits = records["wait"] if self._wait is None else np.minimum(records["wait"], self._wait)
        too_recent = index.stamps["time"] + waits.repeat(records["size"]) > self._now
        waiting = np.zeros(len(records), bool)
        waiting[index.records_of(np.flatnonzero(too_recent))] = True
        held = np.logical_or.accumulate(waiting & requests)  # all from the first that waits
        self.skipped["waiting"] += int(records["size"][held & requests].sum())
        damaged = records["kind"] == RecordKind.DAMAGED
        self.skipped["damaged"] += int((unread & unlearned & damaged).sum())
        for offsets, ends in (
            (new.requests, records["end"][~held]),
            (new.feedback, records["end"]),
        ):
            offsets[segment.key] = int(ends.max(initial=offsets.get(segment.key, 0)))
        if len(due := index.stamps_in(requests & ~held)):
            self.newest = max(self.newest or 0, int(due["time"].max()) // 1000)
        self._reach = max(self._reach, int(records["limit"].max()))
        others = unread & np.isin(records["kind"], [RecordKind.FEEDBACK, RecordKind.EVENTS])
        return index.stamps_in((requests & ~held) | others)["key"]

    def _spans(self) -> Iterator[tuple[range, pl.DataFrame]]:
        """Runs of files, each with all entries of the log that share a key with its news."""
        if not self._new_hours:
            return
        hours, reach = np.array([each.hour for each in self._segments]), self._reach // HOUR + 1

        def within_reach(first_hour: int, last_hour: int) -> range:
            return range(*np.searchsorted(hours, [first_hour - reach, last_hour + reach + 1]))

        files = within_reach(self._new_hours[0], self._new_hours[-1])
        numbers = np.cumsum(self._sizes[files.start : files.stop]) // _SPAN_BYTES
        for members in np.split(np.array(files), np.flatnonzero(np.diff(numbers)) + 1):
            span = range(members[0], members[-1] + 1)
            keys = np.concatenate([self._index(number).stamps["key"] for number in span])
            keys = np.sort(keys[_among(keys, self._new_keys)])
            if len(keys):
                near = within_reach(hours[span[0]], hours[span[-1]])
                yield span, pl.concat([self._entries(n, keys, own=n in span) for n in near])

    def _entries(self, number: int, keys: Array, *, own: bool) -> pl.DataFrame:
        segment, index, old = self._segments[number], self._index(number), self._learned
        starts, of_requests = index.records["start"], index.records["kind"] == RecordKind.DECISIONS
        offsets = old.requests.get(segment.key, 0), old.feedback.get(segment.key, 0)
        flags = {
            "learned": starts < np.where(of_requests, *offsets),
            "due": starts < self.bookmarks.requests.get(segment.key, 0),
            "unmarked": np.full(len(starts), segment.format_1 and segment.key not in old.feedback),
        }
        wanted = _among(index.stamps["key"], keys) & (own | (index.stamps["key"] != NO_ID))
        return entries_of(index, number, np.flatnonzero(wanted), flags)


def _among(keys: Array, ordered: Array) -> Array:
    return ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys


def _with_requests_learned(calls: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """Feedback was learned only if its request was, and in format 1 whenever its request was."""
    with_request = requests["learned"].gather(calls["request"]).fill_null(False)
    return calls.with_columns(learned=(pl.col("learned") | pl.col("unmarked")) & with_request)


def _with_answers(requests: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Whether each request has feedback, has some that was learned, and has some that was not."""
    answers = calls.group_by("request").agg(
        answered=pl.len() > 0,
        was_answered=pl.col("learned").any(),
        has_news=~pl.col("learned").all(),
    )
    return requests.join(answers, on="request", how="left", maintain_order="left").with_columns(
        pl.col("answered", "was_answered", "has_news").fill_null(False)
    )
