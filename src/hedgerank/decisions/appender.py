"""Appending to the one file of a decision log that all workers write in turn.

So the log has one total order: that of its files by their turns, and of the records within each.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from hedgerank.decisions.folder_access import locked, open_private
from hedgerank.decisions.segments import FORMAT_2_SUFFIX, Segment, hour_name, segments_in_turn
from hedgerank.scoring.snapshot import sync

HEAD = "head"  # the file that names the one being written, and whose lock gives a writer its turn
HEAD_BYTES = 128


def write_whole(descriptor: int, data: bytes) -> None:
    """Write all of the data in one call, or raise an OSError."""
    if os.write(descriptor, data) < len(data):
        raise OSError("the disk is full")


class Appender:
    """One thread's way to append to a log."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._head, self._hour = b"", 0
        self._file: int | None = None

    def append(self, records: bytes, hour: int, *, durable: bool) -> None:
        """Append whole records, or raise an OSError.

        Args:
            records: One after another. A reader finds its way past one that was cut short.
            hour: When they happened, counted from 1970.
            durable: Return only once they are on the disk, with all that stands before them.
        """
        with locked(self._log, HEAD) as head:
            if not self._reach(os.pread(head, HEAD_BYTES, 0), hour):
                self._begin_file(head, hour)
            assert self._file is not None
            write_whole(self._file, records)
        if durable:
            os.fsync(self._file)

    def close(self) -> None:
        """Leave the file."""
        if self._file is not None:
            with suppress(OSError):
                os.fsync(self._file)  # durable feedback in the next file may need its requests
            os.close(self._file)
        self._file = None

    def _reach(self, head: bytes, hour: int) -> bool:
        """Open the file that the head names, and say whether this hour's records belong in it."""
        if not self._head:  # the log may be a copy, whose last file goes on elsewhere
            return False
        if head != self._head or self._file is None:
            self.close()
            try:
                path = self._log / head.decode().strip()
                self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
            except OSError, ValueError:
                return False
            self._head, self._hour = head, Segment.at(path).hour
        # Another worker may have begun the next hour while these records were on their way.
        return self._hour - 1 <= hour <= self._hour and os.fstat(self._file).st_nlink > 0

    def _begin_file(self, head: int, hour: int) -> None:
        self.close()
        log, folder = self._log, self._log / hour_name(hour)
        folder.mkdir(mode=log.stat().st_mode & 0o770, exist_ok=True)
        last = os.pread(head, HEAD_BYTES, 0).partition(b"/")[2].partition(b"-")[0]
        turns = [int(last) if last.isdigit() else 0]  # its file may have been removed
        turns += [each.turn for each in segments_in_turn(log)]
        name = f"{max(turns) + 1:08}-{secrets.token_hex(8)}{FORMAT_2_SUFFIX}"
        self._file = open_private(log, folder / name, os.O_WRONLY | os.O_APPEND | os.O_EXCL)
        text = f"{folder.name}/{name}".encode().ljust(HEAD_BYTES)
        os.pwrite(head, text, 0)
        self._head, self._hour = text, hour
        sync(folder)
        sync(log)
