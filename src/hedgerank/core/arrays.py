"""Small operations on NumPy arrays, and on equally long columns of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerank.core.keys import ABSENT, Keys, combine, keys_of_values, mix

Array = NDArray[Any]
Columns = dict[str, Array]  # by the name that the user knows: a feature's, a task's or a signal's

_LARGE = 1 << 20  # rows
_COPIED = 1 << 13  # rows at a time, when an array grows


def count(columns: Columns) -> int:
    """How many rows there are. A column of one value stands for all rows."""
    return max(map(len, columns.values()), default=0)


def take(columns: Columns, which: Array | slice) -> Columns:
    """The rows picked by a slice, a mask or indices."""
    return {name: column[which] for name, column in columns.items()}


def concat(parts: Sequence[Columns], sizes: Sequence[int] | None = None) -> Columns:
    """The parts one after another. A column that a part lacks is absent in its rows."""
    if len(parts) == 1:
        return parts[0]
    sizes, joined = sizes or [count(part) for part in parts], {}
    for name in dict.fromkeys(name for part in parts for name in part):
        example = next(part[name] for part in parts if name in part)
        joined[name] = stacked(
            [
                part[name] if name in part else absent_like(example, size)
                for part, size in zip(parts, sizes, strict=True)
            ]
        )
    return joined


def stacked(arrays: Sequence[Array]) -> Array:
    """The arrays one after another, with narrower rows padded by zeros."""
    shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
    return np.concatenate([widen(array, shape) for array in arrays])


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


def fingerprints(columns: Columns, size: int | None = None) -> Keys:
    """A hash of each row's values, whatever the order of the columns or the padding of tags."""
    total = np.zeros(count(columns) if size is None else size, np.uint64)
    for column, salt in zip(columns.values(), keys_of_values(list(columns)), strict=True):
        if column.dtype == np.float64:  # one pattern of bits for all NaNs, and for both zeros
            column = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
            column = column ^ (column >> np.uint64(32))
        elif column.ndim > 1:
            column = mix(column).sum(axis=1)
        total += column.astype(np.uint64, copy=False) * (salt | np.uint64(1))
    return combine(total, total >> np.uint64(32))


def grown(array: Array, size: int) -> Array:
    """The array with at least `size` rows, the new ones zero.

    It doubles, so that growth is amortised. A large one grows by a quarter, to reserve less.
    """
    if size <= len(array):
        return array
    spare = len(array) if len(array) < _LARGE else len(array) // 4
    return copied(array, max(size, len(array) + spare))


def copied(array: Array, length: int) -> Array:
    """A copy with `length` rows, no fewer than the array has. The further ones are zero."""
    larger = np.zeros((length, *array.shape[1:]), array.dtype)
    for start in range(0, len(array), _COPIED):
        block = array[start : start + _COPIED]
        if np.count_nonzero(block.reshape(-1).view(np.uint8)):  # unwritten zeros take no memory
            larger[start : start + len(block)] = block
    return larger


def distinct(slots: Array, scratch: Array) -> tuple[Array, Array]:
    """`np.unique(slots, return_inverse=True)` in no order and linear time.

    `scratch` is any int32 array with an entry for every slot.
    """
    positions = np.arange(len(slots), dtype=np.int32)
    scratch[slots] = positions
    unique = slots.compress(scratch.take(slots) == positions)
    scratch[unique] = positions[: len(unique)]
    return unique, scratch.take(slots).astype(np.int64)
