"""A group-by over a stream of frames, whose memory follows the number of groups."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

BATCH_ROWS = 1_000_000


class StreamingGroupBy:
    """Groups the rows of all added frames by `keys`, and aggregates them with `merges`.

    `merges` must give the same answer on their own output, as sum (the default) and min do.
    With no keys, every row is a group of its own.
    """

    def __init__(self, keys: Sequence[str], *merges: pl.Expr) -> None:
        self._keys = keys
        self._merges = merges or (pl.exclude(keys).sum(),)
        # Days are merged apart: the hash tables stay small, and a finished day is left alone.
        self._merged: dict[object, pl.DataFrame] = {}
        self._waiting: dict[object, list[pl.DataFrame]] = defaultdict(list)
        self._room = BATCH_ROWS

    def add(self, frame: pl.DataFrame) -> None:
        """Take in more rows."""
        by_day = "day" in self._keys and frame.height
        for day, part in (
            frame.partition_by("day", as_dict=True) if by_day else {0: frame}
        ).items():
            self._waiting[day].append(part)
        self._room -= frame.height
        if self._room < 0:
            self._merge()

    def result(self) -> pl.DataFrame:
        """A row for each group so far."""
        self._merge()
        return pl.concat(self._merged.values(), how="diagonal")

    def _merge(self) -> None:
        while self._waiting:
            day, parts = self._waiting.popitem()
            earlier = [self._merged[day]] if day in self._merged else []
            rows = pl.concat([*earlier, *parts], how="diagonal")
            self._merged[day] = rows.group_by(self._keys).agg(self._merges) if self._keys else rows
        self._room = max(BATCH_ROWS, 2 * sum(part.height for part in self._merged.values()))
