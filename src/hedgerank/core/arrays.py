"""Rows as a dict of equally long arrays: the form in which data moves through hedgerank.

A feature is under its column's name: keys for a category, float64 for a number, a matrix of keys
padded with MISSING for tags. What else is known of a row has a name that begins with "@".
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerank.core.keys import ABSENT, Keys, combine, keys_of_values, mix

Array = NDArray[Any]
Rows = dict[str, Array]

_COPIED = 1 << 13  # rows at a time, when an array grows


def count(rows: Rows) -> int:
    """How many rows there are. A column of one value stands for all rows."""
    return max(map(len, rows.values()), default=0)


def take(rows: Rows, which: Array | slice) -> Rows:
    """The rows picked by a slice, a mask or indices."""
    return {name: column[which] for name, column in rows.items()}


def blocks(rows: Rows, size: int) -> Iterator[Rows]:
    """The rows in order, at most `size` at a time."""
    return (take(rows, slice(start, start + size)) for start in range(0, count(rows), size))


def absent_like(column: Array, size: int) -> Array:
    """Cells that were left out: ABSENT for keys, infinity for numbers."""
    filler = ABSENT if column.dtype == np.uint64 else np.inf
    return np.full((size, *column.shape[1:]), filler, column.dtype)


def is_absent(column: Array) -> Array:
    """Which rows of a column were left out."""
    first = column if column.ndim == 1 else column[:, 0]
    return first == (ABSENT if column.dtype == np.uint64 else np.inf)


def widen(column: Array, shape: Sequence[int]) -> Array:
    """Pad each row of a column with zeros, up to at least the given shape."""
    room = [(0, max(0, want - has)) for want, has in zip(shape, column.shape[1:], strict=True)]
    return np.pad(column, [(0, 0), *room]) if any(after for _, after in room) else column


def concat(parts: Sequence[Rows]) -> Rows:
    """The parts one after another. A column that a part lacks is absent there."""
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        present = [part[name] for part in parts if name in part]
        shape = [max(sizes) for sizes in zip(*(c.shape[1:] for c in present), strict=True)]
        columns = [p[name] if name in p else absent_like(present[0], count(p)) for p in parts]
        joined[name] = np.concatenate([widen(column, shape) for column in columns])
    return joined


def fingerprints(rows: Rows, names: Sequence[str]) -> Keys:
    """A hash of each row's values in the named columns, whatever their order or padding."""
    total = np.zeros(count(rows), np.uint64)
    for name, salt in zip(names, keys_of_values(names), strict=True):
        column = rows[name]
        if column.dtype == np.float64:  # one pattern of bits for all NaNs, and for both zeros
            column = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
            column = column ^ (column >> np.uint64(32))
        elif column.ndim > 1:
            column = mix(column).sum(axis=1)
        total += column.astype(np.uint64, copy=False) * (salt | np.uint64(1))
    return combine(total, total >> np.uint64(32))


def grown(array: Array, size: int) -> Array:
    """The array with at least `size` rows, the new ones zero. Doubles, so growth is amortised."""
    if size <= len(array):
        return array
    larger = np.zeros((max(size, 2 * len(array)), *array.shape[1:]), array.dtype)
    for start in range(0, len(array), _COPIED):
        block = array[start : start + _COPIED]
        if np.count_nonzero(block.reshape(-1).view(np.uint8)):  # unwritten zeros take no memory
            larger[start : start + len(block)] = block
    return larger


def nested(prefix: str, arrays: Rows) -> Rows:
    """The arrays with their names put under a prefix."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Rows) -> Rows:
    """The inverse of `nested`."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def distinct(slots: Array, scratch: Array) -> tuple[Array, Array]:
    """`np.unique(slots, return_inverse=True)` in no order and linear time.

    `scratch` is any int32 array with an entry for every slot.
    """
    positions = np.arange(len(slots), dtype=np.int32)
    scratch[slots] = positions
    unique = slots.compress(scratch.take(slots) == positions)
    scratch[unique] = positions[: len(unique)]
    return unique, scratch.take(slots).astype(np.int64)
