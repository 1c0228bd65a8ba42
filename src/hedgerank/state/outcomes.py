"""What the state reads rows by, what it learns from, and in which order it does the two."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import Keys

NO_CLOCK = np.iinfo(np.int64).min  # as the time of a read: every key is as it was last updated


@dataclass(frozen=True, kw_only=True)
class RowKeys(Columnar):
    """What the state knows of a row. A `Layout` names the columns."""

    keys: Keys  # [n, categorical features and crosses]
    slots: Array  # of those keys
    tags: Keys  # [n, tag features, width], padded with MISSING
    lengths: Array  # [n, binned numbers], scaled


@dataclass(frozen=True, kw_only=True)
class Outcomes(RowKeys):
    """What came of some rows."""

    time: Array  # when it became known, in epoch milliseconds; 0 in a log with no time
    labels: Array  # [n, labelled tasks], NaN where missing
    learned: Array  # likewise: for a label that is being corrected, the value that was learned
    weight: Array
    seen: Array  # whether the user had the item
    counted: Array  # whether it adds a view to the counters

    @classmethod
    def none(cls, keys: int, tags: int, lengths: int, tasks: int) -> Self:
        """No outcomes, with so many columns of each kind."""
        labels, flags = np.zeros((0, tasks), np.float32), np.zeros(0, bool)
        return cls(
            keys=np.zeros((0, keys), np.uint64),
            slots=np.zeros((0, keys), np.int64),
            tags=np.zeros((0, tags, 1), np.uint64),
            lengths=np.zeros((0, lengths), np.float32),
            time=np.zeros(0, np.int64),
            labels=labels,
            learned=labels,
            weight=np.zeros(0, np.float32),
            seen=flags,
            counted=flags,
        )


class Schedule(NamedTuple):
    """How reads and updates take turns. Outcomes that come before no read come after the last."""

    rows: Array  # the indices of the rows to read, in order
    times: Array  # of each read
    released: Array  # for each read, how many of the outcomes come before it

    @classmethod
    def reading(cls, rows: Array, times: Array | int) -> Self:
        """Read some rows before any outcome."""
        clock = np.empty(len(rows), np.int64)
        clock[:] = times
        return cls(rows, clock, np.zeros(len(rows), np.int64))

    @classmethod
    def in_time(cls, as_of: Array, known: Array) -> Self:
        """Read each row after the outcomes that are `known`, a sorted array, by its time."""
        rows = np.argsort(as_of, kind="stable")
        return cls(rows, as_of[rows], np.searchsorted(known, as_of[rows], "right"))


NO_READS = Schedule.reading(np.zeros(0, np.int64), 0)
