"""The base of every typed table: a dataclass whose fields all have one entry for each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, concat, stacked

Leaf = Array | pl.DataFrame


@dataclass(frozen=True, kw_only=True)
class Columnar:
    """A field is an array, a dict of arrays, a Polars frame, another `Columnar`, or None.

    An array with one entry, among longer ones, stands for all rows.
    """

    def __len__(self) -> int:
        sizes = [0]  # as those of `leaves`, which is too slow for every request
        for value in vars(self).values():
            if isinstance(value, dict):
                sizes += map(len, value.values())
            elif value is not None:
                sizes.append(len(value))
        return max(sizes)

    def leaves(self) -> Iterator[Leaf]:
        """Every array and frame, in a fixed order."""
        for value in vars(self).values():
            if isinstance(value, Columnar):
                yield from value.leaves()
            elif isinstance(value, dict):
                yield from value.values()
            elif value is not None:
                yield value

    def map(self, change: Callable[[Any], Leaf]) -> Self:
        """The same table with each of its `leaves` replaced, in order, by what `change` gives."""

        def changed(value: Any) -> Any:
            if isinstance(value, Columnar):
                return value.map(change)
            if isinstance(value, dict):
                return {name: change(column) for name, column in value.items()}
            return None if value is None else change(value)

        return type(self)(**{name: changed(value) for name, value in vars(self).items()})

    def take(self, which: Array | slice) -> Self:
        """The rows picked by a slice, a mask or indices."""
        size = len(self)
        if isinstance(which, np.ndarray) and which.dtype == bool:
            which = np.flatnonzero(which)
        return self.map(lambda leaf: leaf[which] if len(leaf) == size else leaf)

    def blocks(self, size: int) -> Iterator[Self]:
        """The rows in order, at most `size` at a time."""
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The parts one after another. A field that only some have is zero in the others."""
        if len(parts) == 1:
            return parts[0]
        sizes = [len(part) for part in parts]
        fields = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        return type(parts[0])(**{name: _joined(each, sizes) for name, each in fields.items()})


def _joined(values: list[Any], sizes: list[int]) -> Any:
    example = next((value for value in values if value is not None), None)
    if example is None:
        return None
    if isinstance(example, Columnar):
        return example.concat(values)
    if isinstance(example, pl.DataFrame):
        pairs = zip(values, sizes, strict=True)
        frames = [example.clear(size) if value is None else value for value, size in pairs]
        return pl.concat(frames, how="diagonal_relaxed")
    if isinstance(example, dict):
        return concat(values, sizes)
    return stacked(
        [
            np.zeros((size, *example.shape[1:]), example.dtype) if value is None else value
            for value, size in zip(values, sizes, strict=True)
        ]
    )
