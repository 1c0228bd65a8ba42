"""HTTP connections that cannot hold a worker's file descriptors for ever."""

import asyncio
import resource
from collections import OrderedDict
from contextlib import suppress
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_RESERVED_FILES = 128  # for the log, the model and the connections that are being accepted
_MOST_FILES = 1 << 16


def allow_more_files() -> None:
    """Raise this process's limit on open files as far as the system lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


class LimitedConnection(HttpToolsProtocol):
    """A connection that is dropped if it goes silent before or within a request.

    uvicorn limits only the silence between requests. When descriptors run short, a new connection
    takes the place of the one that has been silent for longest.
    """

    silence_seconds: ClassVar[float] = 10.0
    _by_activity: ClassVar[OrderedDict[LimitedConnection, None]] = OrderedDict()

    _incomplete = True  # it owes a request, or the rest of one
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(self._by_activity) >= max(files // 2, files - _RESERVED_FILES):
            self._by_activity.popitem(last=False)[0].transport.abort()
        self._note_activity()

    def connection_lost(self, exc: Exception | None) -> None:
        self._by_activity.pop(self, None)
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._incomplete = True
        super().data_received(data)
        self._note_activity()

    def on_message_begin(self) -> None:
        self._incomplete = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._incomplete = False
        super().on_message_complete()

    def _note_activity(self) -> None:
        self._by_activity[self] = None
        self._by_activity.move_to_end(self)
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self._incomplete:
            self._timer = self.loop.call_later(self.silence_seconds, self.transport.abort)
