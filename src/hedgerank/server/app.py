"""The routes of one worker."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from hedgerank.core.errors import RefusedError
from hedgerank.decisions.framing import SECOND, key_of
from hedgerank.decisions.journal import Journal
from hedgerank.server import housekeeping
from hedgerank.server.deployment import Deployment
from hedgerank.server.endpoints import GuardedEndpoint, Handler, json_response, read_body, refusal
from hedgerank.server.metrics import Metrics
from hedgerank.server.openapi import document
from hedgerank.server.options import Options
from hedgerank.server.outcome_protocol import EventsReceipt, Receipt
from hedgerank.server.rank_call import RankCall
from hedgerank.server.recent import RecentRequests
from hedgerank.server.recorder import Recorder
from hedgerank.server.redis_relay import RedisRelay
from hedgerank.server.scoring_queue import ScoringQueue
from hedgerank.server.watcher import Watcher

_FOLLOW_SECONDS = 0.1
_GATHER_SECONDS = 0.01  # after an outcome, so that those that come with it count at one fixed cost

logger = logging.getLogger("hedgerank")


class Worker:
    """Ranking is short and needs the processor throughout, so it runs on the event loop."""

    def __init__(self, options: Options) -> None:
        self._options, self._metrics = options, Metrics(options.shared)
        log, metrics = options.log, self._metrics
        self.watcher = Watcher(options, metrics.loaded)
        self._relay = self._journal = None
        if log and options.events:
            self._relay = RedisRelay(
                options.events,
                log,
                clock=options.clock,
                minutes=lambda: self.watcher.deployment.serving.stream_minutes,
                down=metrics.get("redis_down").set,
            )
            self._relay.exchange()
        if log:
            exchange = self._relay.exchange if self._relay else lambda: None
            self._journal = Journal(log, lost=metrics.lost, exchange=exchange)
        self._rng = np.random.default_rng() if log else None
        self._recent = RecentRequests(options.shared)
        self._recorder = Recorder(self._journal, metrics, self._recent)
        self._queue = ScoringQueue(self._decide)
        self._housekeeper = (
            housekeeping.Housekeeper(log, options.model, metrics, options.clock) if log else None
        )
        self._stopped, self._follow_failed = threading.Event(), False
        self._next_follow: asyncio.TimerHandle | None = None
        self.app = Starlette(
            routes=[
                self._route("POST", "/rank", self._rank),
                self._route("POST", "/recommend", self._recommend),
                self._route("POST", "/feedback", self._feedback),
                self._route("POST", "/events", self._events),
                self._route("GET", "/metrics", self._scrape),
                self._route("GET", "/openapi.json", self._describe),
                Route("/healthz", self._alive),
                Route("/readyz", self._ready),
            ],
            exception_handlers={HTTPException: lambda _, error: refusal(error)},
            lifespan=self._running,
        )

    def tidy(self) -> None:
        """Remove the hours of the log that `keep_days` lets go, and check the disk's space."""
        if self._housekeeper:
            self._housekeeper.tidy(self.watcher.deployment.serving.keep_days)

    @asynccontextmanager
    async def _running(self, _: Starlette) -> AsyncIterator[None]:
        seconds = self._options.poll_seconds
        self._repeat("look for a new model or policy", self.watcher.look, seconds)
        self._repeat("tidy the log", self.tidy, housekeeping.EVERY_SECONDS, first=seconds)
        if self._options.supervisor:
            self._repeat("look for the parent process", self._stop_if_orphaned, 0.5)
        if self._relay:
            self._relay.start()
        self._follow_while_idle()
        yield
        self._stopped.set()
        self._recorder.flush_answers()
        if self._journal:
            self._journal.close()
        if self._relay:
            self._relay.close()

    def _repeat(
        self, what: str, task: Callable[[], None], seconds: float, first: float | None = None
    ) -> None:
        """Run a task every so often, in a thread of its own, until the worker stops."""

        def run() -> None:
            pause = seconds if first is None else first
            while not self._stopped.wait(pause):
                pause = seconds
                try:
                    task()
                except Exception:  # such as a folder that cannot be listed just now
                    logger.exception("Cannot %s. Serving goes on.", what)

        threading.Thread(target=run, name=what, daemon=True).start()

    def _follow_within(self, seconds: float) -> None:
        """Follow the log between requests too, so that the next need not pay for all its news."""
        loop, timer = asyncio.get_running_loop(), self._next_follow
        if not timer or timer.when() > loop.time() + seconds:
            if timer:
                timer.cancel()
            self._next_follow = loop.call_later(seconds, self._follow_while_idle)

    def _follow_while_idle(self) -> None:
        self._next_follow = None
        self._follow(self.watcher.deployment)
        if not self._stopped.is_set():
            self._follow_within(_FOLLOW_SECONDS)

    def _follow(self, deployment: Deployment) -> None:
        """Let all that any worker has acknowledged count."""
        try:
            if deployment.follower:
                deployment.follower.catch_up()
        except Exception:  # ranking matters more than the freshness of its state
            self._metrics.get("follow_errors").inc()
            if not self._follow_failed:
                logger.exception("Cannot follow the log. Ranking goes on without those events.")
            self._follow_failed = True

    def _stop_if_orphaned(self) -> None:
        """A supervisor that was killed cannot stop its workers, which would keep the port."""
        if os.getppid() != self._options.supervisor:
            logger.error("The parent process is gone, so this worker stops.")
            self._stopped.set()
            os.kill(os.getpid(), signal.SIGTERM)

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        endpoint = GuardedEndpoint(path, handler, self._options.token, self._metrics)
        return Route(path, endpoint, methods=[method])

    def _now(self) -> int:
        return round(self._options.clock() * SECOND)

    async def _read(self, request: Request) -> tuple[Deployment, bytes]:
        """A request's body, and what serves by the time that it has come."""
        body = await read_body(request, self.watcher.deployment.serving.max_body_bytes)
        return self.watcher.deployment, body

    async def _rank(self, request: Request) -> Response:
        deployment, body = await self._read(request)
        call = deployment.parse(body, self._now())
        await self._queue.answer(deployment, call)
        self._recorder.answered(deployment, call)
        return json_response(deployment.reply(call))

    async def _recommend(self, request: Request) -> Response:
        deployment, body = await self._read(request)
        self._follow(deployment)
        try:
            call = deployment.recommend(body, self._now(), self._rng)
        except RefusedError as error:
            raise HTTPException(409, str(error)) from None
        self._recorder.answered(deployment, call)
        return json_response(deployment.reply(call))

    def _decide(self, deployment: Deployment, calls: Sequence[RankCall]) -> None:
        self._follow(deployment)
        deployment.decide(calls, self._rng)

    async def _feedback(self, request: Request) -> Response:
        deployment, body = await self._read(request)
        key = key_of(str(name := deployment.outcomes.feedback_id(body)))
        with self._logging("feedback"):
            await self._recorder.feedback(deployment, self._now(), key, body)
        self._metrics.get("feedback", "known" if key in self._recent else "unknown").inc()
        return json_response(Receipt(name))

    async def _events(self, request: Request) -> Response:
        deployment, body = await self._read(request)
        keys, rows = deployment.outcomes.events(body)
        with self._logging("events"):
            if rows:
                await self._recorder.events(deployment, self._now(), keys, rows)
        self._metrics.get("events").inc(len(rows))
        return json_response(EventsReceipt(len(rows)))

    @contextmanager
    def _logging(self, what: str) -> Iterator[None]:
        """Refuse what cannot be logged, and follow what has been."""
        if not self._journal:
            raise HTTPException(409, "This server keeps no log. Start it without --no-log.")
        try:
            yield
        except OSError as error:
            cause = f"The {what} cannot be logged: {error.strerror or error}. Try again later."
            raise HTTPException(503, cause, {"Retry-After": "60"}) from None
        self._follow_within(_GATHER_SECONDS)

    async def _scrape(self, _: Request) -> Response:
        self._recorder.flush_answers()
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def _describe(self, _: Request) -> Response:
        return json_response(document(self.watcher.deployment, secured=bool(self._options.token)))

    async def _alive(self, _: Request) -> Response:
        return json_response({"status": "alive"})

    async def _ready(self, _: Request) -> Response:
        """A worker accepts no connection until it has compiled, and answered trial requests."""
        return json_response({"status": "ready", "model_version": self.watcher.deployment.version})
