"""What all routes share: the token, the limit on a body, JSON answers and refusals."""

import hmac
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hedgerank.core.errors import DataError
from hedgerank.server.json_types import Problem
from hedgerank.server.metrics import Metrics

Handler = Callable[[Request], Awaitable[Response]]


class GuardedEndpoint:
    """A handler behind the token, with its calls counted and its errors made into refusals."""

    def __init__(self, path: str, handler: Handler, token: str | None, metrics: Metrics) -> None:
        self._path, self._handler, self._token, self._metrics = path, handler, token, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500
        try:
            self._admit(scope)
            response = await self._handler(Request(scope, receive))
            status = response.status_code
        except (DataError, ClientDisconnect) as error:
            response, status = refusal(HTTPException(400, str(error)[:1000])), 400
        except HTTPException as error:
            response, status = refusal(error), error.status_code
        finally:
            self._metrics.answered(self._path, status, time.perf_counter() - start)
        await response(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self._token.encode()):
                advice = "Send the server's token in the header `Authorization: Bearer TOKEN`."
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        elif scope["method"] == "POST" and b"origin" in headers:
            # Any page that is open in a browser on this machine can post to loopback.
            raise HTTPException(403, "A web page may call this server only if it has a token.")


async def read_body(request: Request, limit: int) -> bytes:
    """The body. Reading stops at the limit, whether or not the client states a length."""
    chunks, size = [], 0
    too_long = int(dict(request.scope["headers"]).get(b"content-length", 0)) > limit
    while not too_long:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        too_long = (size := size + len(chunks[-1])) > limit
        if not (too_long or message.get("more_body")):
            return b"".join(chunks)
    advice = "Send ids in place of known attributes, or raise `max_body_bytes` in [serving]."
    raise HTTPException(413, f"The body is over {limit:,} bytes. {advice}")


def json_response(value: Any, status: int = 200, **options: Any) -> Response:
    """An answer with a JSON body."""
    return Response(msgspec.json.encode(value), status, media_type="application/json", **options)


def refusal(error: HTTPException) -> Response:
    """The answer that says why a request was refused."""
    return json_response(Problem(error.detail), error.status_code, headers=error.headers)
