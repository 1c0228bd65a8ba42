"""One file or frame as named columns of raw values."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError, suggest
from hedgerank.io.header import looks_like_data, loose
from hedgerank.io.options import ReadOptions
from hedgerank.io.readers import Part, Reader

CHUNK_ROWS = 131_072
_MOST_PART_BYTES = 128 << 20


class RawTable:
    """The columns that a file or frame has, and its rows as they are stored.

    Attributes:
        columns: The stored columns, then those that ``key=value`` folders give.
        fields: The path to each field of a struct column, by a name such as ``props.price``.
            A field can be named wherever a column can.
        spellings: What has been settled about how each column spells numbers or times.
    """

    def __init__(
        self,
        name: str | Path,
        reader: Reader,
        options: ReadOptions,
        partitions: Mapping[str, str | None] | None = None,
    ) -> None:
        self.name, self.path = str(name), name if isinstance(name, Path) else None
        self.unit, self.options = reader.unit, options
        self.spellings: dict[tuple[str, str], Any] = {}
        self._reader = reader
        self._partitions = {k: v for k, v in (partitions or {}).items() if k not in reader.schema}
        self.columns = [*reader.schema, *self._partitions]
        paths = (path for path in _paths(reader.schema) if ".".join(path) not in reader.schema)
        self.fields = {".".join(path): path for path in paths}
        self._exact = dict.fromkeys([*self.columns, *self.fields])
        self.separator, self._repeated = reader.separator, reader.repeated

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name; None if it has none, or several."""
        if name in self._exact:
            return name
        alike = self._alike.get(loose(name), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for column in self._exact:
            alike.setdefault(loose(column), []).append(column)
        return alike

    def has(self, name: str) -> bool:
        """Whether there is such a column, ignoring case, spaces and hyphens if need be."""
        return self.find(name) is not None

    def holder(self, name: str) -> str | None:
        """The column that holds the named values: that column itself, or a field's struct."""
        found = self.find(name)
        return self.fields[found][0] if found in self.fields else found

    def is_shared(self, name: str) -> bool:
        """Whether a column has one value for all the impressions of a stored list."""
        return self.holder(name) in self._reader.shared

    def twins(self, column: str) -> list[str]:
        """The later columns that the header gives the same name."""
        return [twin for twin, name in self._repeated.items() if name == column]

    def require(self, name: str, purpose: str = "") -> str:
        """The table's own spelling of a column's name; a DataError if it has no such column."""
        if (found := self.find(name)) is not None:
            return found
        wanted = f'"{name}" ({purpose})' if purpose else f'"{name}"'
        if alike := self._alike.get(loose(name)):
            raise DataError(
                f'{self.name}: column {wanted} could be "{alike[0]}" or "{alike[1]}". '
                "Spell it exactly, or rename one."
            )
        if (lists := self.options.lists) and name == lists.item:
            name, wanted = lists.shown, f'"{lists.shown}" (the lists of shown items), nor {wanted}'
        remedy = suggest(name, self._exact)
        if self.separator and looks_like_data(self.columns):
            remedy = "Its first line looks like data: if it has no header, set `columns`. " + remedy
        raise DataError(f"{self.name} has no column {wanted}. {remedy}")

    def values(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """A column or a field in some of the table's rows, by the table's own spelling."""
        column, *path = self.fields.get(name, (name,))
        values = frame.get_column(column)
        for field in path:
            values = values.struct.field(field)
        return values.alias(name) if path else values

    def frames(
        self, names: Iterable[str] | None, *, rows: int = CHUNK_ROWS
    ) -> Iterator[pl.DataFrame]:
        """Every row as it is stored, whatever `where` says, for a look ahead."""
        return (part.frame for part in resized(self.parts(names, rows), rows))

    def parts(self, names: Iterable[str] | None, rows: int) -> Iterator[Part]:
        """Every row as it is stored, with its place, in parts of about `rows` rows."""
        stored = self._holders(names)
        constants = [
            pl.lit(value, pl.String).alias(key)
            for key, value in self._partitions.items()
            if key in stored
        ]
        stored = [name for name in stored if name not in self._partitions]
        for part in self._reader.read(stored or self.columns[:1], rows):
            yield part._replace(frame=part.frame.with_columns(constants)) if constants else part

    def _holders(self, names: Iterable[str] | None) -> list[str]:
        """The columns to read for these names, twins included; all of them for None."""
        if names is None:
            return self.columns
        wanted = set(map(self.holder, names))
        return [n for n in self.columns if n in wanted or self._repeated.get(n, n) in wanted]


def _paths(schema: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path to each column, and to each field of a struct at any depth."""
    for name, dtype in schema.items():
        yield (*above, name)
        if isinstance(dtype, pl.Struct):
            yield from _paths(dtype.to_schema(), (*above, name))


def resized(parts: Iterable[Part], rows: int) -> Iterator[Part]:
    """The same rows in parts of one size, so that no result depends on the format's blocks.

    Only rows that are very wide, as with long vectors, come in smaller parts.
    """
    held: list[Part] = []
    count, weight, before = 0, 0.0, 0.0
    for part in parts:
        start, size = 0, len(part.places)
        row_bytes = part.frame.estimated_size() / max(size, 1)
        while start < size:
            end = min(size, start + rows - count)
            frame = part.frame if end - start == size else part.frame.slice(start, end - start)
            progress = before + (part.progress - before) * end / size
            held.append(Part(frame, part.places[start:end], progress))
            count, weight, start = count + end - start, weight + (end - start) * row_bytes, end
            if count == rows or weight > _MOST_PART_BYTES:
                yield _joined(held)
                held, count, weight = [], 0, 0.0
        before = part.progress
    if held:
        yield _joined(held)


def _joined(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    places = np.concatenate([part.places for part in parts])
    return Part(pl.concat([part.frame for part in parts]), places, parts[-1].progress)
