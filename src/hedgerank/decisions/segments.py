"""The files of a decision log, in a folder for each hour, and the index of each file."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.decisions.framing import (
    HOUR,
    STAMP,
    Buffer,
    format_1_frame_at,
    frame_at,
    frames,
    key_of,
)

MARKER = "decisions.json"
IN_MODEL = "decisions"  # the log's usual place, inside the model folder
SUFFIX = ".decisions"  # of every file; one of format 1 has no other
FORMAT_2_SUFFIX = f".2{SUFFIX}"

_HOUR_NAME = "%Y-%m-%dT%H"
_RECORD = np.dtype([(name, np.int64) for name in ("start", "end", "kind", "wait", "limit", "size")])

Place = str | os.PathLike[str]


def hour_name(hour: int) -> str:
    """The folder of an hour, counted from 1970 in UTC."""
    return datetime.fromtimestamp(hour * 3600, UTC).strftime(_HOUR_NAME)


def is_decision_log(data: Any) -> bool:
    """Whether this is the path of a folder that the server has logged to."""
    if not isinstance(data, str | os.PathLike) or not (path := Path(data).expanduser()).is_dir():
        return False
    return (path / MARKER).is_file() or any(path.glob(f"*/*{SUFFIX}"))


@dataclass(frozen=True)
class SegmentIndex:
    """The records of one file, and the stamps of all of them in a row."""

    records: Array  # start, end, kind, wait, limit, and size: the number of its stamps
    stamps: Array  # time and key

    @cached_property
    def firsts(self) -> Array:
        """Where each record's stamps begin."""
        return np.cumsum(self.records["size"]) - self.records["size"]

    def records_of(self, stamps: Array) -> Array:
        """The number of the record that holds each of these stamps."""
        return np.searchsorted(self.firsts, stamps, side="right") - 1

    def stamps_in(self, records: Array) -> Array:
        """The stamps of the records that a mask picks."""
        return self.stamps[records.repeat(self.records["size"])]


@dataclass(frozen=True)
class Segment:
    """One file. Its name is partly random, so it stays itself when a log is moved or merged."""

    path: Path
    hour: int

    @classmethod
    def at(cls, path: Path) -> Segment:
        """The file at this path, whose folder names its hour."""
        try:
            start = datetime.strptime(path.parent.name, _HOUR_NAME).replace(tzinfo=UTC)
        except ValueError:
            raise DataError(
                f"{path.parent} is not named after an hour. Give it back its name, or move it away."
            ) from None
        return cls(path, int(start.timestamp()) // 3600)

    @cached_property
    def key(self) -> int:
        """What a model's bookmarks call this file."""
        return key_of(self.path.name)

    @cached_property
    def format_1(self) -> bool:
        """Whether it was written in format 1."""
        return not self.path.name.endswith(FORMAT_2_SUFFIX)

    @cached_property
    def turn(self) -> int:
        """Its number in the order in which its log's files were begun; 0 in format 1."""
        number = self.path.name.partition("-")[0]
        return int(number) if number.isdecimal() else 0

    def size(self) -> int:
        """Its length in bytes, which is 0 once it has been removed."""
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    @contextmanager
    def mapped(self, end: int | None = None) -> Iterator[Buffer]:
        """Its bytes as they are now, or those before an offset."""
        if not (size := self.size() if end is None else min(end, self.size())):
            yield b""
            return
        with self.path.open("rb") as f, mmap.mmap(f.fileno(), size, prot=mmap.PROT_READ) as data:
            yield data

    def index(self, start: int = 0, end: int | None = None) -> SegmentIndex:
        """The whole records between two offsets."""
        with self.mapped(end) as data:
            found = list(frames(data, start, format_1_frame_at if self.format_1 else frame_at))
        records = np.array([(*f[:5], len(f.stamps) // STAMP.itemsize) for f in found], _RECORD)
        stamps = np.frombuffer(bytearray().join([frame.stamps for frame in found]), STAMP)
        if self.format_1 and len(stamps):
            self._repair_headers(records, stamps)
        return SegmentIndex(records, stamps)

    def payloads(self, starts: Sequence[int]) -> list[bytes | None]:
        """The payloads of the records at these offsets, with None for a damaged one."""
        read = format_1_frame_at if self.format_1 else frame_at
        with self.mapped() as data:
            return [frame.payload(data) if (frame := read(data, at)) else None for at in starts]

    def _repair_headers(self, records: Array, stamps: Array) -> None:
        """Format 1 has no checksum for a time or a wait, so a lone odd one follows its neighbours.

        Otherwise one request that seems to wait for years would hold back the rest of the file.
        """
        outside = stamps["time"] // HOUR != self.hour
        before = np.maximum.accumulate(np.where(outside, self.hour * HOUR, stamps["time"]))
        stamps["time"][outside] = before[outside]
        sound = records["size"] > 0
        if len(waits := records["wait"][sound]) >= 3:
            triples = np.lib.stride_tricks.sliding_window_view(waits, 3)
            medians = np.pad(np.sort(triples, axis=1)[:, 1], 1, mode="edge")
            records["wait"][sound] = records["limit"][sound] = medians


def segments_of(folders: Sequence[Place]) -> list[Segment]:
    """The files in these folders, oldest first. Of several copies of one, the longest counts."""
    found: list[Segment] = []
    for folder in folders:
        if not is_decision_log(folder):
            raise DataError(
                f"{folder} is not a decision log. Name the folder that `serve` logs to."
            )
        found += map(Segment.at, Path(folder).expanduser().glob(f"*/*{SUFFIX}"))
    longest = {each.key: each for each in sorted(found, key=Segment.size)}
    return sorted(longest.values(), key=lambda each: (each.hour, each.path.name))


def segments_in_turn(log: Path) -> list[Segment]:
    """The files of format 2 in one folder, in the order in which they were written."""
    paths = log.glob(f"????-??-??T??/*{FORMAT_2_SUFFIX}")
    return sorted(map(Segment.at, paths), key=lambda each: (each.turn, each.path.name))
