"""Appending to a decision log from a thread of its own, so that no request waits for the disk."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from hedgerank.decisions.appender import Appender

QUEUE_BYTES = 128 << 20
_REMIND = 60  # seconds between messages about one fault

logger = logging.getLogger("hedgerank")


class Appending(NamedTuple):
    """A record on its way to a file."""

    record: bytes
    hour: int
    size: int  # its requests or calls
    durable: Future[None] | None = None  # told once it is on the disk, or else of the OSError
    left_queue: Callable[[], None] | None = None  # called once it is written, or lost


class Journal:
    """Writes one worker's records in the order given. What cannot be written is lost, loudly.

    Args:
        folder: The log.
        lost: Is told how many requests or calls were not written, or 0 when writing works again.
        exchange: Trades records with other machines. It is called before durable records are
            written and after, so that all machines order what one acknowledged before what
            another was sent later.
        queue_bytes: How much may wait for the disk.
    """

    def __init__(
        self,
        folder: Path,
        *,
        lost: Callable[[int], None],
        exchange: Callable[[], None] = lambda: None,
        queue_bytes: int = QUEUE_BYTES,
    ) -> None:
        self._folder, self._lost, self._room = folder, lost, queue_bytes
        self._waiting: list[Appending] = []
        self._changed = threading.Condition()
        self._closed = False
        self._appender, self._exchange = Appender(folder), exchange
        self._told: float | None = None  # when the present fault was last reported
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def add(self, appending: Appending) -> None:
        """Queue a record."""
        with self._changed:
            if len(appending.record) <= self._room:
                self._room -= len(appending.record)
                self._waiting.append(appending)
                self._changed.notify()
                return
        self._fail([appending], OSError("the disk does not keep up"))

    def close(self) -> None:
        """Write what is queued, and stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        self._appender.close()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                batch, self._waiting = self._waiting, []
            if not batch:
                return
            for hour, some in groupby(batch, lambda each: each.hour):
                self._write(hour, list(some))
            with self._changed:
                self._room += sum(len(each.record) for each in batch)

    def _write(self, hour: int, batch: list[Appending]) -> None:
        if durable := any(each.durable for each in batch):
            self._exchange()
        try:
            self._appender.append(b"".join([each.record for each in batch]), hour, durable=durable)
        except Exception as error:  # if this thread ended, feedback would wait for ever
            self._fail(batch, error if isinstance(error, OSError) else OSError(str(error)))
            return
        self._exchange()
        if self._told is not None:
            self._told = None
            self._lost(0)
            logger.warning("Logging to %s works again.", self._folder)
        _settle(batch, None)

    def _fail(self, batch: list[Appending], error: OSError) -> None:
        self._lost(sum(each.size for each in batch))
        told, now = self._told, time.monotonic()
        if told is None or now - told > _REMIND:
            self._told = now
            logger.error(
                "Cannot log to %s: %s. Ranking goes on, but these requests will teach nothing, and "
                "feedback and events are refused. Logging resumes by itself once the folder can "
                "be written.",
                self._folder,
                error.strerror or error,
            )
        _settle(batch, error)


def _settle(batch: list[Appending], error: OSError | None) -> None:
    for each in batch:
        if each.left_queue:
            each.left_queue()
        if each.durable and each.durable.set_running_or_notify_cancel():
            if error:
                each.durable.set_exception(error)
            else:
                each.durable.set_result(None)
