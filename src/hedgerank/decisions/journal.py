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
from typing import BinaryIO

from hedgerank.decisions.segments import HOUR, MARKER, SUFFIX, Entry, hour_name
from hedgerank.scoring.snapshot import sync

QUEUE_BYTES = 128 << 20
_PAUSE = 0.005  # seconds between writes, so that a busy server makes few and large ones
_REMIND = 60  # seconds between messages about one fault
_MOST_BUFFERS = 1024  # in one call of writev

logger = logging.getLogger("hedgerank")

Waiting = tuple[Entry, "Future[Path] | None"]


def prepare(folder: Path) -> None:
    """Make a folder a decision log, if it is not one yet."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARKER).exists():
        (folder / MARKER).write_text('{"format": 1}\n')


class Journal:
    """Writes entries in the order given. What cannot be queued or written is lost, loudly."""

    def __init__(
        self, folder: Path, *, lost: Callable[[int], None], queue_bytes: int = QUEUE_BYTES
    ) -> None:
        """`lost` is told how many entries were not written, or 0 when writing works again."""
        self._folder, self._lost, self._room = folder, lost, queue_bytes
        self._waiting: list[Waiting] = []
        self._changed = threading.Condition()
        self._closed = False
        self._file: BinaryIO | None = None
        self._hour = 0
        self._told: float | None = None  # when the present fault was last reported
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def add(self, entry: Entry, written: Future[Path] | None = None) -> None:
        """Queue an entry. `written` gets its file once the system has it, or else an OSError."""
        with self._changed:
            if len(entry.payload) <= self._room:
                self._room -= len(entry.payload)
                self._waiting.append((entry, written))
                self._changed.notify()
                return
        self._fail([(entry, written)], OSError("the disk does not keep up"))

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
            for hour, some in groupby(batch, lambda each: each[0].time // HOUR):
                self._write(hour, list(some))
            with self._changed:
                self._room += sum(len(entry.payload) for entry, _ in batch)
            if not any(written for _, written in batch):
                time.sleep(_PAUSE)

    def _write(self, hour: int, batch: list[Waiting]) -> None:
        buffers = [part for entry, _ in batch for part in (entry.header(), entry.payload)]
        begun = False
        try:
            file = self._file_for(hour)
            for start in range(0, len(buffers), _MOST_BUFFERS):
                some = buffers[start : start + _MOST_BUFFERS]
                size, begun = os.writev(file.fileno(), some), True
                if size < sum(map(len, some)):
                    raise OSError("the disk is full")
        except OSError as error:
            if begun:  # nothing may follow a record that was cut short
                self._leave_file()
            self._fail(batch, error)
            return
        if self._told is not None:
            self._told = None
            self._lost(0)
            logger.warning("Logging to %s works again.", self._folder)
        for _, written in batch:
            if written and written.set_running_or_notify_cancel():
                written.set_result(Path(file.name))

    def _file_for(self, hour: int) -> BinaryIO:
        if self._file is None or hour != self._hour or not os.fstat(self._file.fileno()).st_nlink:
            self._leave_file()
            folder = self._folder / hour_name(hour)
            folder.mkdir(parents=True, exist_ok=True)
            self._file = (folder / f"{secrets.token_hex(10)}{SUFFIX}").open("xb", buffering=0)
            self._hour = hour
            sync(folder)
            sync(self._folder)
        return self._file

    def _leave_file(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None

    def _fail(self, batch: list[Waiting], error: OSError) -> None:
        self._lost(len(batch))
        told, now = self._told, time.monotonic()
        if told is None or now - told > _REMIND:
            self._told = now
            logger.error(
                "Cannot log to %s: %s. Ranking goes on, but these requests will teach nothing, and "
                "feedback is refused. Logging resumes by itself once the folder can be written.",
                self._folder,
                error.strerror or error,
            )
        for _, written in batch:
            if written and written.set_running_or_notify_cancel():
                written.set_exception(error)
