"""The routes of one worker."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from hedgerank.core.errors import DataError
from hedgerank.decisions.journal import Journal
from hedgerank.decisions.segments import DECISION, FEEDBACK, SECOND, Entry, key_of
from hedgerank.scoring.snapshot import sync
from hedgerank.server.deployment import Deployment, Served
from hedgerank.server.metrics import Metrics
from hedgerank.server.openapi import document
from hedgerank.server.options import Options
from hedgerank.server.protocol import Problem, Receipt
from hedgerank.server.randomisation import record
from hedgerank.server.recent import RecentRequests
from hedgerank.server.watcher import Watcher

Handler = Callable[[Request], Awaitable[Response]]


class Worker:
    """Ranking is short and needs the processor throughout, so it runs on the event loop."""

    def __init__(self, options: Options) -> None:
        self._options, self._metrics = options, Metrics()
        self.watcher = Watcher(
            options.model, options.policy, options.settings, self._metrics.loaded
        )
        self._journal = Journal(options.log, lost=self._metrics.lost) if options.log else None
        self._rng = np.random.default_rng() if options.log else None
        self._recent = RecentRequests(options.recent)
        self.app = Starlette(
            routes=[
                self._route("POST", "/rank", self._rank),
                self._route("POST", "/feedback", self._feedback),
                self._route("GET", "/metrics", self._scrape),
                self._route("GET", "/openapi.json", self._describe),
                Route("/healthz", self._alive),
                Route("/readyz", self._ready),
            ],
            exception_handlers={HTTPException: lambda _, error: _refusal(error)},
            lifespan=self._running,
        )

    @asynccontextmanager
    async def _running(self, _: Starlette) -> AsyncIterator[None]:
        self.watcher.start(self._options.poll_seconds)
        yield
        self.watcher.stop()
        if self._journal:
            self._journal.close()

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            start, status = time.perf_counter(), 500
            try:
                try:
                    self._admit(request)
                    response = await handler(request)
                except (DataError, ClientDisconnect) as error:
                    response = _refusal(HTTPException(400, str(error)[:1000]))
                except HTTPException as error:
                    response = _refusal(error)
                status = response.status_code
                return response
            finally:
                self._metrics.answered(path, status, time.perf_counter() - start)

        return Route(path, endpoint, methods=[method])

    def _admit(self, request: Request) -> None:
        if token := self._options.token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode(), token.encode()
            ):
                advice = "Send the server's token in the header `Authorization: Bearer TOKEN`."
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        elif request.method == "POST" and "origin" in request.headers:
            # Any page that is open in a browser on this machine can post to loopback.
            raise HTTPException(403, "A web page may call this server only if it has a token.")

    async def _rank(self, request: Request) -> Response:
        body = await _body(request, self.watcher.live.serving.max_body_bytes)
        live, now = self.watcher.live, self._options.clock()
        served = live.rank(body, self._rng)
        return _json(served.reply, background=BackgroundTask(self._note, live, served, now))

    async def _note(self, live: Deployment, served: Served, now: float) -> None:
        """Once the answer is on its way."""
        if self._journal:
            entry = _entry(DECISION, now, live, served.reply.id, record(live, served).encoded())
            self._recent.add(entry.key)
            self._journal.add(entry)
        self._metrics.ranked(live, served)

    async def _feedback(self, request: Request) -> Response:
        live = self.watcher.live
        body = await _body(request, live.serving.max_body_bytes)
        name = live.protocol.feedback_id(body)
        if not self._journal:
            raise HTTPException(409, "This server keeps no log. Start it without --no-log.")
        entry, written = _entry(FEEDBACK, self._options.clock(), live, name, body), Future[Path]()
        self._journal.add(entry, written)
        try:
            await asyncio.to_thread(sync, await asyncio.wrap_future(written))
        except OSError as error:
            cause = (
                f"The feedback cannot be logged: {error.strerror or error}. Send it again later."
            )
            raise HTTPException(503, cause, {"Retry-After": "60"}) from None
        self._metrics.get("feedback", "known" if entry.key in self._recent else "unknown").inc()
        return _json(Receipt(name))

    async def _scrape(self, _: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def _describe(self, _: Request) -> Response:
        return _json(document(self.watcher.live, secured=bool(self._options.token)))

    async def _alive(self, _: Request) -> Response:
        return _json({"status": "alive"})

    async def _ready(self, _: Request) -> Response:
        """A worker accepts no connection until its model has answered a trial request."""
        return _json({"status": "ready", "model_version": self.watcher.live.version})


async def _body(request: Request, limit: int) -> bytes:
    """Stops reading at the limit, whether or not the client states a length."""
    chunks, size = [], 0
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                break
            if chunk:
                chunks.append(chunk)
        else:
            return b"".join(chunks)
    advice = "Send ids in place of known attributes, or raise `max_body_bytes` in [serving]."
    raise HTTPException(413, f"The body is over {limit:,} bytes. {advice}")


def _entry(kind: int, now: float, live: Deployment, name: str | int, payload: bytes) -> Entry:
    wait = round(live.serving.wait_minutes * 60 * SECOND)
    return Entry(kind, int(now * SECOND), wait, key_of(str(name)), payload)


def _json(value: Any, status: int = 200, **options: Any) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json", **options)


def _refusal(error: HTTPException) -> Response:
    return _json(Problem(error.detail), error.status_code, headers=error.headers)
