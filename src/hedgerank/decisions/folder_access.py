"""Making the folders and files of a decision log, which other accounts must not read."""

import fcntl
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hedgerank.decisions.segments import MARKER

FORMAT = 2


def prepare(folder: Path) -> None:
    """Make a folder a decision log of this format, if it is not one yet."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker, text = folder / MARKER, json.dumps({"format": FORMAT}) + "\n"
    if not marker.exists():
        marker.write_text(text)
    elif marker.read_text() != text:  # format 1 left its files open to every account
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~stat.S_IRWXO)
        marker.write_text(text)


def open_private(log: Path, path: Path, flags: int) -> int:
    """The descriptor of a file. A new one is open to the group only if the log's folder is."""
    return os.open(path, flags | os.O_CREAT, log.stat().st_mode & 0o660)


@contextmanager
def locked(log: Path, name: str) -> Iterator[int]:
    """The descriptor of a small file in the log, which no other thread or process has meanwhile."""
    if not log.exists():
        prepare(log)
    descriptor = open_private(log, log / name, os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
