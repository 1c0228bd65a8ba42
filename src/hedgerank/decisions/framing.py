"""How records are laid out in a file of the decision log, and how they are found again.

A record is a header, a stamp for each request, feedback or event in it, and a payload. The stamps
are enough to join requests with their feedback, so a reader decodes only the payloads that it
needs. In format 1, a record held one request or feedback, and its stamp was part of the header.
"""

import hashlib
import mmap
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hedgerank.core.arrays import Array

SECOND = 10**6  # the log's times are in microseconds since 1970
HOUR = 3600 * SECOND
DAY = 24 * HOUR

STAMP = np.dtype([("time", "<i8"), ("key", "<i8")])
# Magic, CRC-32 of the rest of the header and the stamps, kind, number of stamps, the payload's
# length and CRC-32, and the `Terms`.
_HEADER = struct.Struct("<4sIIIIIqqq")
_MAGIC = b"\xffhr2"
# Magic, kind, the payload's length and CRC-32, time, wait, and key.
_HEADER_1 = struct.Struct("<4sIIIqqq")
_MAGIC_1 = b"\xffhr1"

Buffer = bytes | mmap.mmap


class RecordKind(IntEnum):
    """What a record holds."""

    DAMAGED = 0  # the bytes between two sound records
    DECISIONS = 1
    FEEDBACK = 2
    EVENTS = 3
    COPY = 4  # another machine's record, for the live state only


class Terms(NamedTuple):
    """What held when a record was written."""

    wait: int = 0  # how long `update` leaves a request for its feedback to come
    limit: int = 0  # how long after a request its feedback still counts
    model_clock: int = 0  # the time of the newest row that the serving model had learned


class Frame(NamedTuple):
    """Where a record lies in its file, and what stands before its payload."""

    start: int
    end: int
    kind: int
    wait: int  # these three are its `Terms`
    limit: int
    model_clock: int
    length: int  # of the payload, which ends the record
    crc: int
    stamps: bytes

    def payload(self, data: Buffer) -> bytes | None:
        """The payload, or None if it is damaged."""
        payload = data[self.end - self.length : self.end]
        return payload if zlib.crc32(payload) == self.crc else None


def key_of(name: str) -> int:
    """64 bits that stand for a request's id, an event's id or a file's name."""
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def stamps_of(times: Sequence[int] | int, keys: Sequence[int] | Array) -> Array:
    """The stamps of what happened at these times, under the keys of these ids."""
    stamps = np.empty(len(keys), STAMP)
    stamps["time"], stamps["key"] = times, keys
    return stamps


def framed(kind: RecordKind, stamps: Array, payload: bytes, terms: Terms) -> bytes:
    """A whole record, ready to be appended to a file."""
    fields = kind, len(stamps), len(payload), zlib.crc32(payload), *terms
    guarded = _HEADER.pack(_MAGIC, 0, *fields)[8:] + stamps.tobytes()
    return b"".join([_MAGIC, struct.pack("<I", zlib.crc32(guarded)), guarded, payload])


def frame_at(data: Buffer, start: int) -> Frame | None:
    """The record that begins here, if its header is sound and all of it has been written."""
    if start + _HEADER.size > len(data):
        return None
    magic, header_crc, kind, count, length, crc, wait, limit, clock = _HEADER.unpack_from(
        data, start
    )
    stamps_end = start + _HEADER.size + count * STAMP.itemsize
    if magic != _MAGIC or stamps_end + length > len(data):
        return None
    guarded = data[start + 8 : stamps_end]
    if zlib.crc32(guarded) != header_crc:
        return None
    stamps = guarded[_HEADER.size - 8 :]
    return Frame(start, stamps_end + length, kind, wait, limit, clock, length, crc, stamps)


def format_1_frame_at(data: Buffer, start: int) -> Frame | None:
    """`frame_at` for format 1, whose feedback counted only within the waiting time."""
    if start + _HEADER_1.size > len(data):
        return None
    magic, kind, length, crc, time, wait, key = _HEADER_1.unpack_from(data, start)
    end = start + _HEADER_1.size + length
    if magic != _MAGIC_1 or end > len(data):
        return None
    if kind not in (RecordKind.DECISIONS, RecordKind.FEEDBACK):
        return None
    return Frame(start, end, kind, wait, wait, 0, length, crc, struct.pack("<qq", time, key))


def frames(
    data: Buffer, start: int = 0, read: Callable[[Buffer, int], Frame | None] = frame_at
) -> Iterator[Frame]:
    """The records from an offset on. A last one that is cut short is left out.

    A payload is not read here if its record ends where another begins, or where the file does.
    """
    magic = _MAGIC if read is frame_at else _MAGIC_1

    def next_sound(start: int) -> int:
        while (start := data.find(magic, start + 1)) >= 0:
            if (frame := read(data, start)) and frame.payload(data) is not None:
                break
        return start

    while start < len(data):
        frame = read(data, start)
        if frame and data[frame.end : frame.end + len(magic)] not in (magic, b""):
            frame = frame if frame.payload(data) is not None else None
        if not frame:
            if (end := next_sound(start)) < 0:
                return
            frame = Frame(start, end, RecordKind.DAMAGED, 0, 0, 0, 0, 0, b"")
        yield frame
        start = frame.end
