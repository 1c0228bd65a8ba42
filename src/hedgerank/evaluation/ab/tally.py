"""A group-by over a stream of frames, whose memory follows the number of groups."""

from collections.abc import Sequence

import polars as pl

BATCH_ROWS = 1_000_000


class Tally:
    """`merges` must give the same answer on their own output, as sum, min and max do."""

    def __init__(self, keys: Sequence[str], *merges: pl.Expr) -> None:
        self._keys = keys
        self._merges = merges or (pl.exclude(keys).sum(),)
        self._frames: list[pl.DataFrame] = []
        self._groups = self._waiting = 0

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._waiting += frame.height
        if self._waiting > max(BATCH_ROWS, 2 * self._groups):
            self.result()

    def result(self) -> pl.DataFrame:
        if self._waiting or len(self._frames) > 1:
            merged = pl.concat(self._frames, how="diagonal").group_by(self._keys).agg(self._merges)
            self._frames, self._groups, self._waiting = [merged], merged.height, 0
        return self._frames[0]
