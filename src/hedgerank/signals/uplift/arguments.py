"""Arrays from any library, checked: numbers, keys and groups."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from hedgerank.core.errors import ConfigError, DataError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def numbers(name: str, values: ArrayLike, rows: int | None = None, *, ndim: int = 1) -> Floats:
    """Finite floats from an array of any library. Given `rows`, one number stands for them all."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold numbers: {error}.") from error
    if rows is not None and array.ndim == 0:
        array = np.broadcast_to(array, rows)
    if array.ndim != ndim or (rows is not None and len(array) != rows):
        wanted = "one value for each row" if ndim == 1 else "a column for each model"
        total = "" if rows is None else f" ({rows:,} rows)"
        raise DataError(f"{name} needs {wanted}{total}, but has shape {array.shape}.")
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise DataError(f"{name} is {array[row]} at index {row}. Drop or fill such rows.")
    return array


def check_alpha(alpha: float) -> None:
    """Refuse an error rate that is not one."""
    if not 0 < alpha < 1:
        raise ConfigError(f"alpha must lie between 0 and 1, but is {alpha}. For 5%, write 0.05.")


def keys(name: str, values: ArrayLike, rows: int) -> pl.Series:
    """Group names or ids from an array of any library."""
    boxed = isinstance(values, np.ndarray) and values.dtype == object
    plain: Any = np.asarray(values).tolist() if boxed else values
    series = pl.Series(plain)
    if len(series) != rows:
        raise DataError(f"{name} needs a value for each of {rows:,} rows, but has {len(series):,}.")
    return series.fill_nan(None) if series.dtype.is_float() else series


@dataclass(frozen=True)
class Groups:
    """The distinct labels in order, and each row's place among them. Missing is the label None."""

    labels: Sequence[Hashable]
    codes: Indices

    @classmethod
    def of(cls, values: ArrayLike | None, rows: int, *, name: str = "groups") -> Groups:
        """With no `values`, all rows form the one group None."""
        if values is None:
            return cls([None], np.zeros(rows, np.intp))
        if isinstance(values, np.ndarray) and values.shape == (rows,) and values.dtype.kind == "U":
            examples, example_of_row = _examples(np.ascontiguousarray(values))
            few = cls.of(values[examples].tolist(), len(examples))
            return cls(few.labels, few.codes.take(example_of_row))
        series = keys(name, values, rows)
        if not rows:
            return cls([], np.zeros(0, np.intp))
        if series.dtype.is_integer() and not series.has_nulls():
            whole = series.to_numpy()
            if whole.min() >= 0 and whole.max() < rows:  # small numbers need no hashing
                whole = whole.astype(np.intp, copy=False)
                present = np.bincount(whole) > 0
                return cls(np.flatnonzero(present).tolist(), (present.cumsum() - 1).take(whole))
        labels = series.unique().sort()
        codes = series.replace_strict(labels, pl.Series(np.arange(len(labels))))
        return cls(labels.to_list(), codes.to_numpy())

    def members(self) -> dict[Hashable, Indices]:
        """The rows of each group."""
        narrow = self.codes.astype(np.min_scalar_type(len(self.labels)))  # sorts by radix
        ends = np.bincount(self.codes, minlength=len(self.labels)).cumsum()
        parts = np.split(narrow.argsort(kind="stable"), ends)[:-1]
        return dict(zip(self.labels, parts, strict=True))


def _examples(texts: NDArray[np.str_]) -> tuple[Indices, Indices]:
    """A few rows that hold every distinct text, and which of them each row equals.

    Hashing NumPy's fixed-width text in place is several times as fast as converting it all.
    """
    letters = texts.view(np.uint32).reshape(len(texts), texts.itemsize // 4)
    powers = np.full(letters.shape[1], 2654435761, np.uint32).cumprod(dtype=np.uint32)
    buckets = Groups.of((letters @ powers) >> 16, len(texts))
    examples, codes = np.zeros(len(buckets.labels), np.intp), buckets.codes
    examples[codes] = np.arange(len(texts))
    if np.array_equal(letters[examples].take(codes, axis=0), letters):
        return examples, codes
    collided = np.flatnonzero(texts[examples].take(codes) != texts)  # each is its own example
    codes = codes.copy()
    codes[collided] = len(examples) + np.arange(len(collided))
    return np.append(examples, collided), codes
