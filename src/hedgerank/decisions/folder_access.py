"""Making the folders and files of a decision log, which other accounts must not read."""

import json
import os
import stat
from pathlib import Path

from hedgerank.decisions.segments import MARKER, hour_name
from hedgerank.scoring.snapshot import sync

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


def create_segment(log: Path, hour: int, name: str) -> tuple[Path, int]:
    """A new file in the folder of an hour, and a descriptor that appends to it."""
    if not log.exists():
        prepare(log)
    folder = log / hour_name(hour)
    folder.mkdir(mode=log.stat().st_mode & 0o770, exist_ok=True)
    descriptor = open_private(log, folder / name, os.O_WRONLY | os.O_APPEND | os.O_EXCL)
    sync(folder)
    sync(log)
    return folder / name, descriptor
