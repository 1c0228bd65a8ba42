"""Gathering answers and feedback into batches for the log and the metrics, between requests."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from hedgerank.config.serving import Serving
from hedgerank.decisions.framing import DAY, HOUR, SECOND, RecordKind, framed, key_of, stamps_of
from hedgerank.decisions.journal import Appending, Journal
from hedgerank.decisions.payloads import DecisionBatch, FeedbackBatch, encode
from hedgerank.server.decision_batches import decision_batch
from hedgerank.server.deployment import Deployment
from hedgerank.server.metrics import Metrics
from hedgerank.server.rank_call import RankCall
from hedgerank.server.recent import RecentRequests

FLUSH_SECONDS = 0.02  # for so long an answer may wait to be logged
_MOST_CANDIDATES = 4096  # in a batch, so that logging it delays no request for long


@dataclass(kw_only=True)
class _Pending:
    """Calls that one deployment took within one hour, which become one record."""

    deployment: Deployment
    hour: int
    times: list[int] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    calls: list[RankCall] = field(default_factory=list)  # if they are calls to /rank
    candidates: int = 0
    bodies: list[bytes] = field(default_factory=list)  # if they are calls to /feedback
    durable: Future[None] | None = None

    def takes(self, deployment: Deployment, time: int) -> bool:
        return deployment is self.deployment and time // HOUR == self.hour


class Recorder:
    """Runs on a worker's event loop.

    Args:
        journal: Writes the log, if there is one.
        metrics: Is told of each batch of answers.
        recent: Is told of each request's id at once.
    """

    def __init__(self, journal: Journal | None, metrics: Metrics, recent: RecentRequests) -> None:
        self._journal, self._metrics, self._recent = journal, metrics, recent
        self._answers: _Pending | None = None
        self._feedback: _Pending | None = None
        self._rng = np.random.default_rng()

    def answered(self, deployment: Deployment, call: RankCall) -> None:
        """Note a call to /rank whose answer is about to be sent."""
        if self._answers and not self._answers.takes(deployment, call.time):
            self.flush_answers()
        loop = asyncio.get_running_loop()
        if not (pending := self._answers):
            pending = self._answers = _Pending(deployment=deployment, hour=call.time // HOUR)
            self._timer = loop.call_later(FLUSH_SECONDS, self.flush_answers)
        self._recent.add(key := key_of(str(call.id)))
        pending.times.append(call.time)
        pending.keys.append(key)
        pending.calls.append(call)
        pending.candidates += len(call.body.candidates)
        if pending.candidates >= _MOST_CANDIDATES:
            loop.call_soon(self.flush_answers)

    async def feedback(self, deployment: Deployment, key: int, time: int, body: bytes) -> None:
        """Return once a call to /feedback is on the disk, or raise an OSError."""
        if self._answers and key in self._answers.keys:  # it is of no use without its request
            self.flush_answers()
        if self._feedback and not self._feedback.takes(deployment, time):
            self._flush_feedback()
        if not (pending := self._feedback):
            pending = _Pending(deployment=deployment, hour=time // HOUR, durable=Future())
            self._feedback = pending
            asyncio.get_running_loop().call_soon(self._flush_feedback)
        pending.times.append(time)
        pending.keys.append(key)
        pending.bodies.append(body)
        assert pending.durable
        await asyncio.shield(asyncio.wrap_future(pending.durable))

    def flush_answers(self) -> None:
        """Log and count the answers that are waiting."""
        pending, self._answers = self._answers, None
        if pending:
            self._timer.cancel()
            if self._journal:
                batch = decision_batch(pending.deployment, pending.calls, self._rng)
                self._append(RecordKind.DECISIONS, pending, batch)
            self._metrics.ranked(pending.deployment.scorer, pending.calls)

    def _flush_feedback(self) -> None:
        pending, self._feedback = self._feedback, None
        if pending:
            self._append(RecordKind.FEEDBACK, pending, FeedbackBatch.of(pending.bodies))

    def _append(
        self, kind: RecordKind, pending: _Pending, batch: DecisionBatch | FeedbackBatch
    ) -> None:
        assert self._journal
        stamps, terms = stamps_of(pending.times, pending.keys), _terms(pending.deployment.serving)
        record = framed(kind, stamps, encode(batch), *terms)
        self._journal.add(Appending(record, pending.hour, len(stamps), pending.durable))


def _terms(serving: Serving) -> tuple[int, int]:
    """How long a request waits to be learned, and how long its feedback counts."""
    wait = round(serving.wait_minutes * 60 * SECOND)
    return wait, max(wait, round(serving.late_days * DAY))
