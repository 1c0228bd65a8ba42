"""Reading a decision log in its one order while workers append to it."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.decisions.appender import HEAD, HEAD_BYTES
from hedgerank.decisions.framing import (
    STAMP,
    Buffer,
    Frame,
    RecordKind,
    Terms,
    frame_at,
    framed,
    frames,
    stamps_of,
)
from hedgerank.decisions.segments import Segment, segments_in_turn

_ORIGIN = struct.Struct("<qq")


class Origin(NamedTuple):
    """Where a record was first written, which is what a model's bookmarks refer to."""

    file: int  # the key of its segment
    start: int


class Record(NamedTuple):
    """A record of this machine's, or what a copy of another's holds.

    One that a `LogTail` gave can be read only until the tail is asked for the next.
    """

    origin: Origin
    frame: Frame
    data: Buffer  # in which the frame lies

    @property
    def stamps(self) -> Array:
        """The time and key of each request, feedback or event."""
        return np.frombuffer(self.frame.stamps, STAMP)

    def payload(self) -> bytes | None:
        """The payload, or None if it is damaged."""
        return self.frame.payload(self.data)

    def portable(self) -> bytes:
        """The record with its origin, to send to another machine."""
        return _ORIGIN.pack(*self.origin) + self.data[self.frame.start : self.frame.end]


def from_portable(portable: bytes) -> Record | None:
    """What `Record.portable` was called on, or None if this is nothing of the kind."""
    frame = frame_at(portable, _ORIGIN.size)
    return Record(Origin(*_ORIGIN.unpack_from(portable)), frame, portable) if frame else None


def copy_of(record: Record) -> bytes:
    """A record that holds another machine's. It has no stamps, so only the live state reads it."""
    terms = Terms(limit=record.frame.limit)
    return framed(RecordKind.COPY, stamps_of(0, []), record.portable(), terms)


def record_at(segment: Segment, start: int) -> Record | None:
    """The record at an offset, or None if it is damaged or gone."""
    with segment.mapped() as data:
        whole = data[start : frame.end] if (frame := frame_at(data, start)) else b""
    frame = frame_at(whole, 0)
    return _unwrapped(Origin(segment.key, start), frame, whole) if frame else None


def _unwrapped(place: Origin, frame: Frame, data: Buffer) -> Record | None:
    if frame.kind != RecordKind.COPY:
        return None if frame.kind == RecordKind.DAMAGED else Record(place, frame, data)
    return from_portable(frame.payload(data) or b"")


class LogTail:
    """A place in a log, which moves on as records are read. Nothing new costs a few system calls.

    Args:
        log: The log's folder.
        turn: That of the file to begin with.
        offset: Where to begin in that file.
    """

    def __init__(self, log: Path, turn: int = 0, offset: int = 0) -> None:
        self._log, self._head_path = log, os.fspath(log / HEAD)
        self.turn, self.offset = turn, offset
        self._segment: Segment | None = None
        self._head: bytes | None = None
        self._size = 0  # of the file, when it was last read to its end

    def moved_to(self, turn: int, offset: int) -> LogTail:
        """A tail at another place: this one, if that is further on in its present file."""
        if turn != self.turn or offset < self.offset:
            return LogTail(self._log, turn, offset)
        self.offset = offset
        return self

    def records(self) -> Iterator[tuple[Segment, int, Record]]:
        """Each new record, with the file and offset at which this log has it."""
        head = self._read_head()  # first, so that every file before the one it names is complete
        if self._segment:
            yield from self._rest_of(self._segment)
        if head == self._head:
            return
        for segment in self._files_up_to(head):
            if segment.turn > self.turn or self._segment:
                self.turn, self.offset = segment.turn, 0
            self._segment, self._size = segment, 0
            yield from self._rest_of(segment)
        self._head = head

    def _read_head(self) -> bytes:
        try:
            descriptor = os.open(self._head_path, os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            return os.read(descriptor, HEAD_BYTES)
        finally:
            os.close(descriptor)

    def _files_up_to(self, head: bytes) -> list[Segment]:
        segments = segments_in_turn(self._log)
        names = [segment.path.name for segment in segments]
        if (last := head.decode(errors="replace").strip().partition("/")[2]) in names:
            del segments[names.index(last) + 1 :]
        if not (present := self._segment):
            return [each for each in segments if each.turn >= self.turn]
        if present.path.name in names:
            return segments[names.index(present.path.name) + 1 :]
        # It has been removed. If the whole log was, the turns have begun again.
        later = [each for each in segments if each.turn > self.turn]
        return later or [each for each in segments if each.hour >= present.hour]

    def _rest_of(self, segment: Segment) -> Iterator[tuple[Segment, int, Record]]:
        if (size := segment.size()) <= self._size:
            return
        with segment.mapped(size) as data:
            for frame in frames(data, self.offset):
                self.offset = frame.end
                if record := _unwrapped(Origin(segment.key, frame.start), frame, data):
                    yield segment, frame.start, record
        self._size = size
