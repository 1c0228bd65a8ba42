"""Any column as vectors of numbers."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.io.columns import Column, present
from hedgerank.io.limits import MAX_VECTOR_WIDTH
from hedgerank.io.lists import to_lists

_BLOCK_ROWS = 2048
_DECIMAL_COMMA = r"\d,\d+(?:[eE][-+]?\d+)?[ ;|]+[-+]?\d"


class Vectors(NamedTuple):
    """The rows of a chunk that have a vector, and those vectors as the rows of a matrix."""

    rows: NDArray[np.int64]
    matrix: NDArray[np.float64]


def to_vectors(column: Column, width: int | None) -> Iterator[Vectors]:
    """The vectors in a column, a few thousand rows at a time.

    Args:
        column: Lists of numbers, or text such as ``[0.1, 0.2]`` or ``0.1 0.2``. A row has no
            vector if its value is missing or empty, or if all its numbers are missing or 0.
        width: How many numbers each must have. None takes that from the first.
    """
    for start in range(0, len(column.values), _BLOCK_ROWS):
        block = replace(
            column,
            values=column.values.slice(start, _BLOCK_ROWS),
            where=lambda row, start=start: column.where(start + row),  # type: ignore[misc]
        )
        rows, matrix = _block_of_vectors(block, width)
        if len(rows):
            width = matrix.shape[1]
            yield Vectors(start + rows, matrix)


def vectors_of_values(values: Sequence[Any], width: int) -> Vectors:
    """The vectors among Python or JSON values, by the same rules. Raises a ValueError for others.

    Args:
        values: Lists or arrays of numbers, and None for a missing one.
        width: How many numbers each must have.
    """
    matrix, pack = np.zeros((len(values), width)), struct.Struct(f"{width}d").pack_into
    for row, value in enumerate(values):
        if not isinstance(value, list | tuple | np.ndarray):
            if value is not None and value == value:  # pandas has NaN for a missing list
                raise ValueError(f"expected a list of {width:,} numbers, but got {value!r:.60}.")
        elif len(value) not in (0, width):
            raise ValueError(f"expected a list of {width:,} numbers, but got {len(value):,}.")
        elif isinstance(value, np.ndarray) and len(value):
            matrix[row] = value
        elif len(value):
            try:  # packing is several times as fast as assigning a list
                pack(matrix, row * 8 * width, *value)
            except struct.error:
                matrix[row] = value
    given, broken = _sorted_out(matrix)
    if broken.any():
        raise ValueError("expected finite numbers. Give null for a whole vector that is unknown.")
    return Vectors(np.flatnonzero(given), matrix[given])


def _sorted_out(matrix: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows hold a vector, and which of those have something else than finite numbers."""
    given = ~np.isnan(matrix).all(axis=1) & matrix.any(axis=1)
    return given, given & ~np.isfinite(matrix).all(axis=1)


def _block_of_vectors(column: Column, width: int | None) -> Vectors:
    if column.values.dtype == pl.String:
        for row in column.values.str.contains(_DECIMAL_COMMA).arg_true().head(1):
            raise column.fault(row, "vectors with decimal points", "Write 0.5, not 0,5.")
    lists = to_lists(column, spaces_part=True)
    rows = np.flatnonzero(lists.lengths)
    if not len(rows):
        return Vectors(rows, np.zeros((0, 0)))
    width = width or int(lists.lengths[rows[0]])
    if width > MAX_VECTOR_WIDTH:
        limit = f"vectors within the limit of {MAX_VECTOR_WIDTH:,} numbers"
        raise column.fault(int(rows[0]), limit, f"It has {width:,}.")
    for row in rows[lists.lengths[rows] != width][:1].tolist():
        remedy = f"It has {lists.lengths[row]:,}. Make all its vectors in the same way."
        raise column.fault(row, f"vectors of {width:,} numbers", remedy)
    matrix = _numbers(lists.values).reshape(-1, width)
    given, broken = _sorted_out(matrix)
    for row in rows[broken][:1].tolist():
        remedy = "Correct it, or leave the whole vector blank if it is unknown."
        raise column.fault(row, "vectors of finite numbers", remedy)
    return Vectors(rows, matrix) if given.all() else Vectors(rows[given], matrix[given])


def _numbers(values: pl.Series) -> NDArray[np.float64]:
    """Floats, with NaN for a missing value and infinity for anything that is no number."""
    if values.dtype.is_nested():
        return np.full(len(values), np.inf)
    numbers = values.cast(pl.Float64, strict=False)
    if values.dtype == pl.String and numbers.has_nulls():
        numbers = numbers.set(numbers.is_null() & present(values).is_not_null(), np.inf)
    return numbers.to_numpy()
