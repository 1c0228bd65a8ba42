"""Gathering answers, feedback and events into batches for the log, between requests."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hedgerank.decisions.framing import (
    DAY,
    HOUR,
    SECOND,
    RecordKind,
    Terms,
    framed,
    key_of,
    stamps_of,
)
from hedgerank.decisions.journal import Appending, Journal
from hedgerank.decisions.json_columns import JsonColumns
from hedgerank.decisions.payloads import FeedbackBatch, encode
from hedgerank.server.decision_batches import decision_batch
from hedgerank.server.deployment import Deployment
from hedgerank.server.metrics import Metrics
from hedgerank.server.rank_call import RankCall
from hedgerank.server.recent import RecentRequests

FLUSH_SECONDS = 0.05  # for so long an answer may wait to be logged
_MOST_CANDIDATES = 4096  # in a batch, so that logging it delays no request for long
_PATIENCE_SECONDS, _POLL_SECONDS = 0.5, 0.002  # of feedback whose request another worker still has
_PAYLOADS: dict[RecordKind, Callable[[list[Any]], Any]] = {
    RecordKind.FEEDBACK: FeedbackBatch.of,
    RecordKind.EVENTS: JsonColumns.of_mappings,
}


@dataclass(kw_only=True)
class _Batch:
    """What one deployment took of one kind within one hour, which becomes one record."""

    kind: RecordKind
    deployment: Deployment
    hour: int
    times: list[int] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    entries: list[Any] = field(
        default_factory=list
    )  # calls to /rank, bodies of feedback, or events
    durable: Future[None] | None = None

    def takes(self, kind: RecordKind, deployment: Deployment, time: int) -> bool:
        return kind == self.kind and deployment is self.deployment and time // HOUR == self.hour

    def extend(self, time: int, keys: Sequence[int], entries: Sequence[Any]) -> None:
        self.times += [time] * len(keys)
        self.keys += keys
        self.entries += entries

    def record(self, payload: Any) -> bytes:
        serving = self.deployment.serving
        wait = round(serving.wait_minutes * 60 * SECOND)
        limit = max(wait, round(serving.late_days * DAY))
        terms = Terms(wait, limit, model_clock=1000 * self.deployment.scorer.newest)
        return framed(self.kind, stamps_of(self.times, self.keys), encode(payload), terms)


class Recorder:
    """Runs on a worker's event loop.

    Args:
        journal: Writes the log, if there is one.
        metrics: Is told of each batch of answers.
        recent: Is told of each request's id at once.
    """

    def __init__(self, journal: Journal | None, metrics: Metrics, recent: RecentRequests) -> None:
        self._journal, self._metrics, self._recent = journal, metrics, recent
        self._answers: _Batch | None = None
        self._outcomes: _Batch | None = None
        self._candidates, self._rng = 0, np.random.default_rng()

    def answered(self, deployment: Deployment, call: RankCall) -> None:
        """Note a call to /rank whose answer is about to be sent."""
        kind, loop = RecordKind.DECISIONS, asyncio.get_running_loop()
        if self._answers and not self._answers.takes(kind, deployment, call.time):
            self.flush_answers()
        if not self._answers:
            self._answers = _Batch(kind=kind, deployment=deployment, hour=call.time // HOUR)
            self._timer, self._candidates = loop.call_later(FLUSH_SECONDS, self.flush_answers), 0
        self._recent.add(key := key_of(str(call.id)))
        self._answers.extend(call.time, [key], [call])
        self._candidates += len(call.candidates)
        if self._candidates >= _MOST_CANDIDATES:
            loop.call_soon(self.flush_answers)

    async def feedback(self, deployment: Deployment, time: int, key: int, body: bytes) -> None:
        """Return once a call to /feedback is on the disk after its request, or raise an OSError."""
        if self._answers and key in self._answers.keys:
            self.flush_answers()
        else:
            loop = asyncio.get_running_loop()
            deadline = loop.time() + _PATIENCE_SECONDS
            while self._recent.is_queued(key) and loop.time() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        await self._durably(RecordKind.FEEDBACK, deployment, time, [key], [body])

    async def events(
        self, deployment: Deployment, time: int, keys: Sequence[int], events: Sequence[Any]
    ) -> None:
        """Return once some events are on the disk, or raise an OSError."""
        await self._durably(RecordKind.EVENTS, deployment, time, keys, events)

    def flush_answers(self) -> None:
        """Log and count the answers that are waiting."""
        batch, self._answers = self._answers, None
        if batch:
            self._timer.cancel()
            if self._journal:
                record = batch.record(decision_batch(batch.deployment, batch.entries, self._rng))
                dequeue = partial(self._recent.dequeue, batch.keys)
                self._journal.add(Appending(record, batch.hour, len(batch.keys), None, dequeue))
            self._metrics.ranked(batch.deployment.scorer, batch.entries)

    async def _durably(
        self,
        kind: RecordKind,
        deployment: Deployment,
        time: int,
        keys: Sequence[int],
        entries: Sequence[Any],
    ) -> None:
        if self._outcomes and not self._outcomes.takes(kind, deployment, time):
            self._flush_outcomes()
        if not (batch := self._outcomes):
            batch = _Batch(kind=kind, deployment=deployment, hour=time // HOUR, durable=Future())
            self._outcomes = batch
            asyncio.get_running_loop().call_soon(self._flush_outcomes)
        batch.extend(time, keys, entries)
        assert batch.durable
        await asyncio.shield(asyncio.wrap_future(batch.durable))

    def _flush_outcomes(self) -> None:
        batch, self._outcomes = self._outcomes, None
        if batch and self._journal:
            record = batch.record(_PAYLOADS[batch.kind](batch.entries))
            self._journal.add(Appending(record, batch.hour, len(batch.keys), batch.durable))
