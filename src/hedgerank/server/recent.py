"""The ids of recent requests, so that feedback for an unknown one shows in the metrics at once.

A newer id may push an older one out, and a restart forgets them all. So this only counts: whether
feedback is used is decided when the log is read.
"""

import mmap
from pathlib import Path

BYTES = 8 << 20


class RecentRequests:
    """A table of fingerprints, in a file of `BYTES` zeros if workers are to share it."""

    def __init__(self, path: Path | None) -> None:
        if path:
            with path.open("r+b") as file:
                self._table = memoryview(mmap.mmap(file.fileno(), BYTES)).cast("I")
        else:
            self._table = memoryview(bytearray(b"\1") * BYTES).cast("I")

    def add(self, key: int) -> None:
        """Remember the key of a request's id."""
        self._table[key % len(self._table)] = key >> 32 & 0xFFFFFFFF

    def __contains__(self, key: int) -> bool:
        return self._table[key % len(self._table)] == key >> 32 & 0xFFFFFFFF
