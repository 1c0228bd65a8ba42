"""The ids of recent requests, so that feedback for an unknown one shows in the metrics at once.

A newer id may push an older one out, and a restart forgets them all. So this only counts and
times: whether feedback is used is decided when the log is read.
"""

import mmap
from collections.abc import Iterable
from pathlib import Path

BYTES = 8 << 20
_QUEUED = 1  # the lowest bit of an entry: its request is still on its way to the log


class RecentRequests:
    """A table of fingerprints, in a file in the `shared` folder if there are several workers."""

    def __init__(self, shared: Path | None) -> None:
        if shared:
            with (shared / "recent").open("a+b") as file:
                file.truncate(BYTES)
                self._table = memoryview(mmap.mmap(file.fileno(), BYTES)).cast("I")
        else:
            self._table = memoryview(bytearray(BYTES)).cast("I")

    def add(self, key: int) -> None:
        """Remember the key of a request's id, as queued."""
        self._table[key % len(self._table)] = _fingerprint(key) | _QUEUED

    def dequeue(self, keys: Iterable[int]) -> None:
        """Note that some requests have been written to the log, or never will be."""
        for key in keys:
            self._table[key % len(self._table)] = _fingerprint(key)

    def is_queued(self, key: int) -> bool:
        """Whether some worker has answered this request and is about to log it."""
        return self._table[key % len(self._table)] == _fingerprint(key) | _QUEUED

    def __contains__(self, key: int) -> bool:
        return self._table[key % len(self._table)] & ~_QUEUED == _fingerprint(key)


def _fingerprint(key: int) -> int:
    return key >> 32 & 0xFFFFFFFE
