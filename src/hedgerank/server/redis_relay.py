"""Sharing the records of a decision log with other machines, through a Redis stream.

The log stays the source of truth. The relay sends what this machine has logged, and logs a copy of
what the others have sent, which workers then follow like any record. So an outage only delays.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag

import msgspec

from hedgerank.core.errors import ConfigError
from hedgerank.decisions.appender import Appender
from hedgerank.decisions.folder_access import locked
from hedgerank.decisions.segments import Segment, segments_in_turn
from hedgerank.decisions.tail import LogTail, Origin, copy_of, from_portable

_STREAM = "hedgerank:log"
_RECORD = b"record"
_PROGRESS, _LISTENING = "relay", "relay-listening"  # files in the log
_PROGRESS_BYTES = 256
_TIMEOUT_SECONDS, _LISTEN_SECONDS, _RETRY_SECONDS = 1.0, 0.5, 1.0
_SENT_BYTES, _RECEIVED_RECORDS = 4 << 20, 200  # in one call

logger = logging.getLogger("hedgerank")


class _Progress(msgspec.Struct):
    """How far the workers of one machine have come. They all share it."""

    turn: int = 0  # of the log's file, and the offset in it, before which all has been sent
    offset: int = 0
    mark: str | None = None  # the id of an entry after the last that was sent
    received: str = "0-0"  # the id of the last entry that was read


def connect(url: str) -> tuple[Any, str]:
    """A client that has not connected yet, and the stream that the URL's fragment names."""
    try:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise ConfigError('--events needs an extra: pip install "hedgerank[redis]".') from None
    address, name = urldefrag(url)
    try:
        client = redis.Redis.from_url(
            address,
            protocol=2,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:  # the message must not repeat a password
        raise ConfigError("--events takes a URL such as redis://HOST:6379/0.") from None
    return client, f"{_STREAM}:{name}" if name else _STREAM


class RedisRelay:
    """One worker's part in it. Threads may share it.

    Args:
        url: Of the Redis server.
        log: The log's folder.
        clock: Gives the epoch seconds that the log records.
        minutes: Gives for how long Redis is to keep a record.
        down: Is told whether the last attempt failed.
    """

    def __init__(
        self,
        url: str,
        log: Path,
        *,
        clock: Callable[[], float],
        minutes: Callable[[], float],
        down: Callable[[bool], None],
    ) -> None:
        self._redis, self._stream = connect(url)
        self._log, self._clock, self._minutes, self._tell_down = log, clock, minutes, down
        self._appender, self._tail = Appender(log), LogTail(log)
        self._own_files: dict[int, Segment | None] = {}
        self._down, self._received = False, "0-0"
        self._stopped = threading.Event()
        self._listener = threading.Thread(target=self._listen, name="relay", daemon=True)

    def exchange(self) -> None:
        """Send and receive all that is new. While Redis is down, only the listener tries."""
        if not self._down:
            self._attempt(self._exchange)

    def start(self) -> None:
        """Receive records as they come, in a thread."""
        self._listener.start()

    def close(self) -> None:
        """Stop. What is still unsent stays in the log, for the next worker to send."""
        self._stopped.set()
        self._listener.join(2 * _TIMEOUT_SECONDS)

    def _listen(self) -> None:
        while not self._stopped.is_set():
            if not self._down:
                self._attempt(self._await_news)
            elif not self._stopped.wait(_RETRY_SECONDS):
                self._attempt(self._exchange)
        self._appender.close()
        self._redis.close()

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:  # whatever it is, the journal must go on writing
            if not self._down:
                logger.error(
                    "Cannot share events through Redis: %s Ranking goes on with this machine's "
                    "events, which the others get once it works again.",
                    f"{error}".rstrip(".") + ".",
                )
            self._down = True
        else:
            if self._down:
                logger.warning("Sharing events through Redis works again.")
            self._down = False
        self._tell_down(self._down)

    def _await_news(self) -> None:
        """Workers take turns, so that an entry wakes only one on each machine."""
        with locked(self._log, _LISTENING):
            self._exchange()
            milliseconds = round(1000 * _LISTEN_SECONDS)
            self._redis.xread({self._stream: self._received}, count=1, block=milliseconds)

    def _exchange(self) -> None:
        with locked(self._log, _PROGRESS) as file:
            try:
                progress = msgspec.json.decode(os.pread(file, _PROGRESS_BYTES, 0), type=_Progress)
            except msgspec.DecodeError:  # the file is new
                progress = self._from_recent(_Progress())
            try:
                self._send(progress)
                self._receive(progress)
            finally:
                os.pwrite(file, msgspec.json.encode(progress).ljust(_PROGRESS_BYTES), 0)
            self._received = progress.received

    def _from_recent(self, progress: _Progress) -> _Progress:
        """Go back to the first file with a record that the stream should still have."""
        segments, oldest = segments_in_turn(self._log), (self._clock() / 60 - self._minutes()) // 60
        after_all = segments[-1].turn + 1 if segments else 0
        progress.turn = next((each.turn for each in segments if each.hour >= oldest), after_all)
        progress.offset, progress.mark = 0, None
        return progress

    def _send(self, progress: _Progress) -> None:
        mark = progress.mark or "0-1"
        asked = self._redis.pipeline(transaction=False).time().xrange(self._stream, mark, mark)
        (now, _), marked = asked.execute()
        if progress.mark and not marked:  # Redis has lost what was sent, or has let it expire
            self._from_recent(progress)
        oldest = max(0, round(1000 * (now - 60 * self._minutes())))
        if self._down:  # a Redis that is full refuses the very command that would make room
            self._redis.xtrim(self._stream, minid=oldest, approximate=False)
        for records in self._unsent(progress):
            if records:
                sending = self._redis.pipeline(transaction=True)
                for record in records:
                    sending.xadd(self._stream, {_RECORD: record})
                sending.xadd(self._stream, {"mark": ""}, minid=oldest)
                progress.mark = sending.execute()[-1].decode()
            progress.turn, progress.offset = self._tail.turn, self._tail.offset

    def _unsent(self, progress: _Progress) -> Iterator[list[bytes]]:
        """This machine's records, some at a time. After each, the tail stands behind them."""
        self._tail = self._tail.moved_to(progress.turn, progress.offset)
        records, size = [], 0
        for segment, _, record in self._tail.records():
            if record.origin.file == segment.key:
                records.append(record.portable())
                if (size := size + len(records[-1])) >= _SENT_BYTES:
                    yield records
                    records, size = [], 0
        yield records

    def _receive(self, progress: _Progress) -> None:
        while True:
            entries = self._redis.xrange(
                self._stream, f"({progress.received}", count=_RECEIVED_RECORDS
            )
            records = filter(
                None, [from_portable(fields.get(_RECORD, b"")) for _, fields in entries]
            )
            if copies := [copy_of(each) for each in records if not self._is_own(each.origin)]:
                self._appender.append(b"".join(copies), int(self._clock() // 3600), durable=False)
            if entries:
                progress.received = entries[-1][0].decode()
            if len(entries) < _RECEIVED_RECORDS:
                return

    def _is_own(self, origin: Origin) -> bool:
        file, start = origin
        if file not in self._own_files:
            self._own_files |= {file: None} | {s.key: s for s in segments_in_turn(self._log)}
        return bool((segment := self._own_files[file]) and start < segment.size())
