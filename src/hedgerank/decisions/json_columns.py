"""The fields of requests, feedback and events, stored column by column.

Clients send JSON, so a field may be left out of some rows, and may be a number in one row and text
in the next. A column keeps each value as it was sent, and gets a type only when it is read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from msgspec import UNSET, Struct

from hedgerank.core.arrays import Array
from hedgerank.core.keys import text_of
from hedgerank.io.tags import split_tags

NO_ROW = -1
_ROW = np.dtype("<i4")
_Run = tuple[int, tuple[bytes, bytes]]  # the number of a record, and one of its columns


def packed(values: Sequence[Any]) -> bytes:
    """Values as a JSON array without its brackets, so that a comma joins two runs of them."""
    return msgspec.json.encode(values)[1:-1]


def unpacked(runs: Iterable[bytes]) -> list[Any]:
    """The values of several `packed` runs."""
    return msgspec.json.decode(b"[%b]" % b",".join(filter(None, runs)))


class JsonColumns(Struct, array_like=True):
    """Some rows. Each field has the rows that give it (empty for all), and their packed values."""

    size: int
    columns: dict[str, tuple[bytes, bytes]]

    @classmethod
    def of_mappings(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """From a dict for each row."""
        cells: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for number, row in enumerate(rows):
            for name, value in row.items():
                cells[name][number] = value
        size = len(rows)
        return cls(size, {n: _column(list(c), list(c.values()), size) for n, c in cells.items()})

    @classmethod
    def of_candidates(cls, candidates: Sequence[Any], item_column: str) -> Self:
        """From item ids, and structs of one class in which a field that is left out is UNSET."""
        size, types = len(candidates), set(map(type, candidates))
        if types <= {str, int, float}:
            return cls(size, {item_column: (b"", packed(candidates))} if size else {})
        if len(types) > 1:
            rows = msgspec.to_builtins(candidates)
            return cls.of_mappings([r if isinstance(r, dict) else {item_column: r} for r in rows])
        columns, names = {}, candidates[0].__struct_encode_fields__
        transposed = zip(*map(msgspec.structs.astuple, candidates), strict=True)
        for name, values in zip(names, transposed, strict=True):
            try:
                columns[name] = b"", packed(values)
            except TypeError:  # UNSET has no JSON
                if given := [row for row, value in enumerate(values) if value is not UNSET]:
                    columns[name] = _column(given, [values[row] for row in given], size)
        return cls(size, columns)

    def lists(self, names: Collection[str]) -> dict[str, list[Any]]:
        """Those of the named fields that any row has, with UNSET for the rows that lack one."""
        lists = {}
        for name in filter(self.columns.__contains__, names):
            rows, values = self.columns[name]
            lists[name] = decoded = unpacked([values])
            if rows:
                lists[name] = padded = [UNSET] * self.size
                for row, value in zip(np.frombuffer(rows, _ROW).tolist(), decoded, strict=True):
                    padded[row] = value
        return lists

    def mappings(self, names: Collection[str]) -> list[dict[str, Any]]:
        """A dict for each row, with those of the named fields that it has."""
        lists = self.lists(names)
        return [row_of(lists, row) for row in range(self.size)]


def row_of(lists: Mapping[str, Sequence[Any]], row: int) -> dict[str, Any]:
    """The fields that one row has, of those that `JsonColumns.lists` gave."""
    return {name: value for name, values in lists.items() if (value := values[row]) is not UNSET}


def _column(rows: Sequence[int], values: Sequence[Any], size: int) -> tuple[bytes, bytes]:
    return b"" if len(rows) == size else np.array(rows, _ROW).tobytes(), packed(values)


@dataclass(frozen=True)
class JsonField:
    """One field over some rows. Rows share a value, so a long context is converted only once."""

    values: list[Any]
    index: Array  # of each row's value, or NO_ROW where the row leaves the field out
    dense: bool = False  # each row has the value of its own number

    @classmethod
    def of(cls, values: list[Any]) -> Self:
        """A value for each row."""
        return cls(values, np.arange(len(values)), dense=True)

    @classmethod
    def in_mappings(cls, rows: Sequence[Mapping[str, Any]], name: str) -> Self:
        """One field of some dicts."""
        values = [row[name] for row in rows if name in row]
        if len(values) == len(rows):
            return cls.of(values)
        index = np.full(len(rows), NO_ROW)
        if values:
            index[[name in row for row in rows]] = np.arange(len(values))
        return cls(values, index)

    @property
    def given(self) -> Array:
        """Which rows have the field, be it null."""
        return self.index != NO_ROW

    def take(self, rows: Array) -> JsonField:
        """The field in these rows. NO_ROW gives a row that leaves it out."""
        return JsonField(self.values, np.append(self.index, NO_ROW)[rows])

    def merged_into(self, size: int, targets: Array) -> JsonField:
        """The field in `size` other rows, given the target of each row. The last value wins."""
        index, given = np.full(size, NO_ROW), self.given & (targets != NO_ROW)
        index[targets[given]] = self.index[given]
        return JsonField(self.values, index)

    def overridden_by(self, other: JsonField) -> JsonField:
        """The other's value in each row that has one, and else this one's."""
        if not (self.values and other.values):
            return other if other.values else self
        index = np.where(other.given, other.index + len(self.values), self.index)
        return JsonField(self.values + other.values, index)

    def compacted(self) -> JsonField:
        """The same, without the values that no row has."""
        if self.dense or not self.values:
            return self
        used = np.zeros(len(self.values) + 1, bool)
        used[self.index] = True
        if used[:-1].all():
            return self
        renumbered = np.append(np.cumsum(used[:-1]) - 1, NO_ROW)
        return JsonField(list(compress(self.values, used.tolist())), renumbered[self.index])

    def numbers(self) -> Array:
        """Each row's number, with NaN for anything that is none."""
        field = self.compacted()
        try:
            numbers = np.fromiter(field.values, np.float64, len(field.values))
        except TypeError, ValueError, OverflowError:
            numbers = np.fromiter(map(_number, field.values), np.float64, len(field.values))
        return numbers if field.dense else np.append(numbers, np.nan)[field.index]

    def texts(self) -> pl.Series:
        """Each row's value as text, with a list as its JSON."""
        field = self.compacted()
        return field._spread(_texts(field.values))

    def series(self) -> pl.Series:
        """As numbers if all values are, as tags if any is a list, and else as text."""
        field = self.compacted()
        series = field._spread(_typed(field.values))
        return series.fill_null([]) if series.dtype == pl.List else series

    def _spread(self, converted: pl.Series) -> pl.Series:
        return converted if self.dense else converted.extend_constant(None, 1).gather(self.index)


class JsonTable:
    """The `JsonColumns` of many records, one after another. A field is decoded when asked for."""

    def __init__(self, parts: Sequence[JsonColumns]) -> None:
        starts = list(accumulate((part.size for part in parts), initial=0))
        self.size = starts[-1]
        self._runs: defaultdict[str, list[_Run]] = defaultdict(list)
        for number, part in enumerate(parts):
            for name, column in part.columns.items():
                self._runs[name].append((number, column))
        self._starts, self._decoded = np.array(starts), dict[str, JsonField]()
        self.names = list(self._runs)

    def __getitem__(self, name: str) -> JsonField:
        """A field's values. One that no row has is left out in all of them."""
        if name not in self._decoded:
            runs = self._runs.get(name, [])
            rows, index = self._rows_in(runs), np.full(self.size, NO_ROW)
            index[rows] = np.arange(len(rows))
            values = unpacked([column[1] for _, column in runs])
            self._decoded[name] = JsonField(values, index)
        return self._decoded[name]

    def reader(self, rows: Array) -> Callable[[str], JsonField]:
        """What gives any field of some rows, by its name."""
        return lambda name: self[name].take(rows)

    def filled(self) -> Array:
        """Which rows have any field."""
        filled = np.zeros(self.size, bool)
        filled[self._rows_in([run for runs in self._runs.values() for run in runs])] = True
        return filled

    def commonest(self, most: int) -> list[str]:
        """The names of the fields, or if there are too many, of those that most rows have."""
        if len(self.names) <= most:
            return self.names
        sizes = np.diff(self._starts).tolist()

        def rows_with(name: str) -> int:
            return sum(len(c[0]) // _ROW.itemsize or sizes[part] for part, c in self._runs[name])

        return sorted(self.names, key=rows_with, reverse=True)[:most]

    def _rows_in(self, runs: Sequence[_Run]) -> Array:
        parts = np.array([part for part, _ in runs], np.int64)
        listed = np.array([len(column[0]) for _, column in runs], np.int64) // _ROW.itemsize
        counts = np.where(listed, listed, self._starts[parts + 1] - self._starts[parts])
        within = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        if listed.any():
            numbers = np.frombuffer(b"".join([column[0] for _, column in runs]), _ROW)
            within[(listed > 0).repeat(counts)] = numbers
        return self._starts[parts].repeat(counts) + within


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return np.nan


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return msgspec.json.encode(value).decode()
    return None if value is None else text_of(value)


def _texts(values: list[Any]) -> pl.Series:
    plain = set(map(type, values)) <= {str, type(None)}
    return pl.Series(values if plain else list(map(_text, values)), dtype=pl.String)


def _typed(values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if list in types:
        tags = [v if isinstance(v, list) else split_tags(text_of(v)) for v in values]
        return pl.Series([list(map(text_of, each)) for each in tags], dtype=pl.List(pl.String))
    if types <= {str}:
        return pl.Series(values, dtype=pl.String if types else pl.Null)
    if types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if str not in types:
        numbers = JsonField.of(values).numbers()
        doubtful = np.flatnonzero(~(np.abs(numbers) < 2**53)).tolist()
        if not any(type(values[row]) is int and abs(values[row]) > 2**53 for row in doubtful):
            series = pl.Series(numbers, nan_to_null=True)
            return series if float in types else series.cast(pl.Int64)
    return _texts(values)
