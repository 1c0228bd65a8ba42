"""Rows with equal keys next to each other: the candidates of a request, or the rows of one time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.io.spool import grouped


def in_whole_runs[Table: Columnar](
    tables: Iterable[Table], key: Callable[[Table], Array], size: int
) -> Iterator[Table]:
    """The rows sorted by a key, about `size` at a time, with no run of one key cut in two."""
    for table in grouped(tables, key):
        order = np.argsort(key(table), kind="stable")
        keys = key(table)[order]
        starts = np.unique(keys.searchsorted(keys[::size])).tolist()
        for start, end in pairwise([*starts, len(keys)]):
            yield table.take(order[start:end])


def run_numbers(keys: Array) -> Array:
    """0, 1, 2, … for the runs of equal keys."""
    return np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)
