"""Appending to a decision log from a thread of its own, so that no request waits for the disk."""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from hedgerank.decisions.folder_access import create_segment
from hedgerank.decisions.segments import OF_WORKER

QUEUE_BYTES = 128 << 20
_REMIND = 60  # seconds between messages about one fault

logger = logging.getLogger("hedgerank")


class Appending(NamedTuple):
    """A record on its way to a file."""

    record: bytes
    hour: int
    size: int  # its requests or calls
    durable: Future[None] | None = None  # told once it is on the disk, or else of the OSError


def append(descriptor: int, data: bytes) -> None:
    """Write all of the data in one call, or raise an OSError."""
    if os.write(descriptor, data) < len(data):
        raise OSError("the disk is full")


class Journal:
    """Writes one worker's records in the order given. What cannot be written is lost, loudly.

    Args:
        folder: The log.
        lost: Is told how many requests or calls were not written, or 0 when writing works again.
        queue_bytes: How much may wait for the disk.
    """

    def __init__(
        self, folder: Path, *, lost: Callable[[int], None], queue_bytes: int = QUEUE_BYTES
    ) -> None:
        self._folder, self._lost, self._room = folder, lost, queue_bytes
        self._waiting: list[Appending] = []
        self._changed = threading.Condition()
        self._closed = False
        self._file: int | None = None
        self._hour = 0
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
        self._leave_file()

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
        try:
            file = self._file_for(hour)
            # A reader finds its way past a record that was cut short, so the file can go on.
            append(file, b"".join([each.record for each in batch]))
            if any(each.durable for each in batch):
                os.fsync(file)
        except OSError as error:
            self._fail(batch, error)
            return
        if self._told is not None:
            self._told = None
            self._lost(0)
            logger.warning("Logging to %s works again.", self._folder)
        for each in batch:
            if each.durable and each.durable.set_running_or_notify_cancel():
                each.durable.set_result(None)

    def _file_for(self, hour: int) -> int:
        if self._file is None or hour != self._hour or not os.fstat(self._file).st_nlink:
            self._leave_file()
            _, self._file = create_segment(self._folder, hour, secrets.token_hex(10) + OF_WORKER)
            self._hour = hour
        return self._file

    def _leave_file(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                os.fsync(self._file)  # durable feedback in the next file may need its requests
            os.close(self._file)
        self._file = None

    def _fail(self, batch: list[Appending], error: OSError) -> None:
        self._lost(sum(each.size for each in batch))
        told, now = self._told, time.monotonic()
        if told is None or now - told > _REMIND:
            self._told = now
            logger.error(
                "Cannot log to %s: %s. Ranking goes on, but these requests will teach nothing, and "
                "feedback is refused. Logging resumes by itself once the folder can be written.",
                self._folder,
                error.strerror or error,
            )
        for each in batch:
            if each.durable and each.durable.set_running_or_notify_cancel():
                each.durable.set_exception(error)
