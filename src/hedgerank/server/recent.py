"""The ids of recent requests, so that feedback for an unknown one shows in the metrics at once.

A newer id may push an older one out, and a restart forgets them all. So this only counts: whether
feedback is used is decided when the log is read.
"""

import mmap
from pathlib import Path

BYTES = 8 << 20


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
        """Remember the key of a request's id."""
        self._table[key % len(self._table)] = key >> 32 & 0xFFFFFFFF

    def __contains__(self, key: int) -> bool:
        return self._table[key % len(self._table)] == key >> 32 & 0xFFFFFFFF
