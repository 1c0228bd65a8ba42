"""The files of a decision log: `HOUR/NAME.decisions`, each appended to by one process.

A file is a run of records, each a `HEADER` and a payload. The header alone is enough to join
requests with their feedback, so a reader decodes only the records that it needs.
"""

import hashlib
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError

DECISION, FEEDBACK = 1, 2
DAMAGED = 0  # in an index, the bytes between two records
SECOND, HOUR = 10**6, 3600 * 10**6  # times are in microseconds since 1970
MARKER, SUFFIX = "decisions.json", ".decisions"
IN_MODEL = "decisions"  # the log's usual place, inside the model folder

MAGIC = b"\xffhr1"
HEADER = struct.Struct("<4sIIIqqq")  # magic, kind, length, CRC-32, time, wait, key
INDEX = np.dtype([(name, np.int64) for name in ("start", "end", "kind", "time", "wait", "key")])
_HOUR_NAME = "%Y-%m-%dT%H"

Place = str | os.PathLike[str]


class Entry(NamedTuple):
    """A record on its way to a file."""

    kind: int
    time: int
    wait: int  # for how long feedback counts
    key: int  # of the request's id
    payload: bytes

    def header(self) -> bytes:
        """The bytes that stand before the payload."""
        crc = zlib.crc32(self.payload)
        return HEADER.pack(MAGIC, self.kind, len(self.payload), crc, self.time, self.wait, self.key)


def key_of(name: str) -> int:
    """64 bits that stand for a request's id or a file's name."""
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def hour_name(hour: int) -> str:
    """The folder of an hour, counted from 1970 in UTC."""
    return datetime.fromtimestamp(hour * 3600, UTC).strftime(_HOUR_NAME)


def is_decision_log(data: Any) -> bool:
    """Whether this is the path of a folder that the server has logged to."""
    if not isinstance(data, str | os.PathLike) or not (path := Path(data).expanduser()).is_dir():
        return False
    return (path / MARKER).is_file() or any(path.glob(f"*/*{SUFFIX}"))


@dataclass(frozen=True)
class Segment:
    """One file. Its name is random, so it stays itself when a log is moved or merged."""

    path: Path
    hour: int

    @cached_property
    def key(self) -> int:
        """What a model's bookmark calls this file."""
        return key_of(self.path.name)

    def index(self, start: int = 0) -> Array:
        """The whole records from an offset on. A last one that is cut short is left out."""
        records = []
        if (size := self.path.stat().st_size) > start:
            with (
                self.path.open("rb") as f,
                mmap.mmap(f.fileno(), size, prot=mmap.PROT_READ) as data,
            ):
                while start < size:
                    if not (record := _record_at(data, start, checked=False)):
                        if (end := _next_sound(data, start)) < 0:
                            break
                        record = (start, end, DAMAGED, 0, 0, 0)
                    records.append(record)
                    start = record[1]
        return np.array(records, INDEX)

    def payload(self, start: int, end: int) -> bytes | None:
        """The payload of a record, or None if it is damaged."""
        with self.path.open("rb", buffering=0) as file:
            record = os.pread(file.fileno(), end - start, start)
        payload = record[HEADER.size :]
        return payload if zlib.crc32(payload) == HEADER.unpack_from(record)[3] else None


def _record_at(data: mmap.mmap, start: int, *, checked: bool) -> tuple[int, ...] | None:
    """A row of the index. A length that leads to another record or the end needs no checksum."""
    if start + HEADER.size > len(data):
        return None
    magic, kind, length, crc, *rest = HEADER.unpack_from(data, start)
    if magic != MAGIC or (end := start + HEADER.size + length) > len(data):
        return None
    trusted = not checked and data[end : end + len(MAGIC)] in (MAGIC, b"")
    sound = trusted or zlib.crc32(data[start + HEADER.size : end]) == crc
    return (start, end, kind, *rest) if sound else None


def _next_sound(data: mmap.mmap, start: int) -> int:
    """Where the first sound record after this offset begins, or -1."""
    while (start := data.find(MAGIC, start + 1)) >= 0 and not _record_at(data, start, checked=True):
        pass
    return start


def segments_of(folders: Sequence[Place]) -> list[Segment]:
    """The files in these folders, oldest first. Of several copies of one, the longest counts."""
    found = [segment for folder in folders for segment in _segments_in(folder)]
    longest = {each.key: each for each in sorted(found, key=lambda each: each.path.stat().st_size)}
    return sorted(longest.values(), key=lambda each: (each.hour, each.path.name))


def _segments_in(folder: Place) -> Iterator[Segment]:
    if not is_decision_log(folder):
        raise DataError(f"{folder} is not a decision log. Name the folder that `serve` logs to.")
    for path in Path(folder).expanduser().glob(f"*/*{SUFFIX}"):
        try:
            start = datetime.strptime(path.parent.name, _HOUR_NAME).replace(tzinfo=UTC)
        except ValueError:
            raise DataError(
                f"{path.parent} is not named after an hour. Give it back its name, or move it away."
            ) from None
        yield Segment(path, int(start.timestamp()) // 3600)
