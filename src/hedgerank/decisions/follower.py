"""Keeping a model's live state up with the decision log.

Updates do not commute, so no worker applies what it receives itself. Each appends it to the log,
and follows the log. A restart or a new version follows it again from what it has not learned.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerank.decisions import payloads
from hedgerank.decisions.attribution import CLOCK_ERROR, NO_ID, RETRY_WINDOW
from hedgerank.decisions.framing import RecordKind
from hedgerank.decisions.latest_stamps import CAPACITY, NONE, LatestStamps, Stamp
from hedgerank.decisions.learned_part import LearnedPart
from hedgerank.decisions.live_join import AnsweredRequests, Outcome, calls_in, request_and_calls
from hedgerank.decisions.live_rows import LiveRows
from hedgerank.decisions.payloads import FIRST_PLACE
from hedgerank.decisions.segments import Segment, segments_in_turn
from hedgerank.decisions.tail import LogTail, Record, record_at
from hedgerank.scoring.scorer import Scorer

_MOST_WAITING = 8192  # outcomes that are observed together
_DECODED_RECORDS = 64  # are kept, since feedback for one batch of requests comes at like times


class _Decoded(NamedTuple):
    """An earlier record that feedback refers to."""

    content: Callable[[], Any]  # gives `AnsweredRequests`, or a list of calls
    learned: bool  # by the bookmarks
    files_end: int  # see `LearnedPart`
    limit: int  # how long after a request its feedback counts


class LogFollower:
    """Moves one scorer's state. One thread at a time may use it.

    Events always count. Feedback counts only for a live model of impressions: without [live], a
    model was trained on outcomes that it learned at the end of their period.

    Args:
        scorer: The model, which has observed nothing yet.
        log: The log's folder.
    """

    def __init__(self, scorer: Scorer, log: Path) -> None:
        self.scorer, self._learned = scorer, LearnedPart(scorer)
        self._rows = LiveRows(scorer.encoder.parser)
        self._is_live = bool(scorer.config.live) and not scorer.config.log.of_events
        self._pending_since: int | None = None
        turn = self._learned.first_turn_to_read(segments_in_turn(log), CAPACITY * self._is_live)
        self._tail = LogTail(log, turn)
        self._segments: list[Segment] = []
        self._requests, self._events = LatestStamps(), LatestStamps()
        self._last_starts: dict[int, int] = {}  # by the file of origin
        self._waiting: list[Outcome] = []
        self._decoded: Callable[[int, int], _Decoded | None] = lru_cache(_DECODED_RECORDS)(
            self._decode
        )

    def count_pending(self, since: int) -> None:
        """Also tell `Scorer.pending` of the rankings that it has not passed yet, from a time on."""
        self._pending_since = since

    def catch_up(self) -> None:
        """Let all that has been logged so far count."""
        for segment, start, record in self._tail.records():
            file, origin_start = record.origin
            if origin_start <= self._last_starts.get(file, -1):  # a second copy
                continue
            self._last_starts[file] = origin_start
            if not self._segments or segment is not self._segments[-1]:
                self._segments.append(segment)
            if record.frame.kind == RecordKind.EVENTS:
                self._take_events(record, start)
            elif (is_pending := self._may_be_pending(record)) or self._is_live:
                if is_pending and record.frame.kind == RecordKind.DECISIONS:
                    self._take_first_places(record)
                self._take_requests_or_feedback(record, start)
            if len(self._waiting) >= _MOST_WAITING:
                self._observe()
        self._observe()

    def _may_be_pending(self, record: Record) -> bool:
        return self._pending_since is not None and record.stamps["time"][-1] >= self._pending_since

    def _take_first_places(self, record: Record) -> None:
        if not self._learned.has(record.frame.kind, record.origin) and (
            payload := record.payload()
        ):
            assert self.scorer.pending
            places = np.frombuffer(payloads.decode_decisions(payload).first_places, FIRST_PLACE)
            times = record.stamps["time"][places["request"]] // 1000
            self.scorer.pending.add(places["viewer"], places["item"], times)

    def _take_events(self, record: Record, start: int) -> None:
        stamps, frame = record.stamps, record.frame
        counts = stamps["time"] > self._learned.files_end(frame.model_clock)
        if len(named := np.flatnonzero(stamps["key"] != NO_ID)):
            earlier = self._events.add(stamps[named], frame.kind, len(self._segments) - 1, start)
            waited = stamps["time"][named] - self._events.times(earlier)
            counts[named] &= (earlier == NONE) | (waited > RETRY_WINDOW)
        if self._learned.has(frame.kind, record.origin) or not counts.any():
            return
        if (payload := record.payload()) is not None:
            events = payloads.decode_events(payload).mappings(self._rows.fields)
            listed = zip((stamps["time"] // 1000).tolist(), events, counts.tolist(), strict=True)
            self._waiting += [Outcome(time, each, each) for time, each, new in listed if new]

    def _take_requests_or_feedback(self, record: Record, start: int) -> None:
        stamps, kind, segment = record.stamps, record.frame.kind, len(self._segments) - 1
        earlier = self._requests.add(stamps, kind, segment, start)
        for row in np.flatnonzero(earlier != NONE).tolist():
            time, key = stamps[row].item()
            stamp = Stamp(time, kind, segment, start, row, key)
            request, calls = request_and_calls(
                chain([stamp], self._requests.back_from(int(earlier[row])))
            )
            if not request:
                continue
            calls = [call for call in calls if call.time >= request.time - CLOCK_ERROR]
            # A request brings all the feedback that overtook it to count, and a call only itself.
            for count, call in enumerate(calls, 1):
                if kind == RecordKind.DECISIONS or call is stamp:
                    self._join(request, calls[:count])

    def _join(self, request: Stamp, calls: Sequence[Stamp]) -> None:
        """Let the last of a request's calls count, unless the model has learned it."""
        last = calls[-1]
        asked, told = (self._decoded(each.segment, each.start) for each in (request, last))
        if not (asked and told) or last.time - request.time > asked.limit:
            return
        if (asked.learned and told.learned) or request.time <= told.files_end:
            return
        *earlier, call = (
            found.content()[each.row]
            for each in calls
            if (found := self._decoded(each.segment, each.start))
        )
        outcomes = asked.content().outcomes(request, earlier, call, last.time // 1000)
        if self._is_live:
            self._waiting += outcomes
        elif outcomes and self.scorer.pending:
            self.scorer.pending.keep(*self._rows.pairs(outcomes))

    def _decode(self, segment: int, start: int) -> _Decoded | None:
        record = record_at(self._segments[segment], start)
        if not record or (payload := record.payload()) is None:
            return None
        frame, fields = record.frame, self._rows.fields

        @cache
        def content() -> Any:
            if frame.kind == RecordKind.DECISIONS:
                return AnsweredRequests(payloads.decode_decisions(payload), fields)
            return calls_in(payloads.decode_feedback(payload), fields)

        learned = self._learned.has(frame.kind, record.origin)
        return _Decoded(content, learned, self._learned.files_end(frame.model_clock), frame.limit)

    def _observe(self) -> None:
        waiting, self._waiting = self._waiting, []
        for rows in filter(len, self._rows.of(waiting)):
            self.scorer.observe(rows)
