"""Logs in which one row holds a whole list of impressions, read as one row for each of them."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError, suggest
from hedgerank.core.keys import MISSING, Keys, combine, keys_of
from hedgerank.io.chunks import Chunk
from hedgerank.io.header import loose
from hedgerank.io.lists import Lists, is_parted_by_spaces, to_lists
from hedgerank.io.options import ListColumns
from hedgerank.io.readers import Part, Reader
from hedgerank.io.strings import to_text
from hedgerank.io.tables import RawTable, resized

_STORED_ROWS = 8192  # lists that are taken apart at a time
_FEWEST_STRAYS = 3  # chosen items that were not shown, to say that the columns do not match


class ImpressionListReader(Reader):
    """Gives each shown item a row, which repeats the other values of its list's row.

    The list of items gives way to the columns that are made from it. A stored column that has the
    name of one of those is kept as ``input.NAME``.

    Args:
        table: The rows as they are stored.
        reader: The table's own reader.
        columns: Which columns hold lists, and what to call those that are made.
    """

    def __init__(self, table: RawTable, reader: Reader, columns: ListColumns) -> None:
        self.unit, self.separator, self.repeated = reader.unit, reader.separator, reader.repeated
        self._table, self._columns = table, columns
        self._shown = table.require(columns.shown)
        self._chosen = [table.require(name) for name in columns.chosen if table.has(name)]
        self._aligned = [table.require(name) for name in columns.aligned if table.has(name)]
        stored = {name: reader.schema.get(name, pl.String()) for name in table.columns}
        made = self._item_columns(_element_type(stored.get(self._shown)))
        self._position, self._request = (
            name if name and not table.has(name) and loose(name) not in map(loose, made) else None
            for name in (columns.position, columns.request)
        )
        made |= {self._position: pl.Int64()} if self._position else {}
        made |= {self._request: pl.String()} if self._request else {}
        taken = set(map(loose, made))
        self._stored_names = {
            f"input.{name}" if loose(name) in taken else name: name
            for name in stored
            if name not in (self._shown, *self._chosen, *self._aligned)
        }
        self.shared = set(self._stored_names)
        self.schema = {
            **{name: stored[original] for name, original in self._stored_names.items()},
            **made,
            **{name: _element_type(stored.get(name)) for name in self._aligned},
            **dict.fromkeys(self._chosen, pl.Int8()),
        }

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        repeated = {name: self._stored_names[name] for name in names if name in self._stored_names}
        wanted = [self._shown, *repeated.values(), *names, *filter(None, [self._columns.time])]
        before = 0.0
        for stored in resized(self._table.parts(wanted, _STORED_ROWS), _STORED_ROWS):
            chunk = Chunk(stored.frame, self._table, stored.places)
            own, owners = self._impressions(chunk, names)
            shared = pl.DataFrame({name: stored.frame[each] for name, each in repeated.items()})
            for start in range(0, len(owners), rows):
                frame, of = own.slice(start, rows), owners[start : start + rows]
                frame = frame.hstack(shared[of]) if repeated else frame
                progress = before + (stored.progress - before) * (of[-1] + 1) / len(chunk)
                yield Part(pl.DataFrame([frame[n] for n in names]), stored.places[of], progress)
            before = stored.progress

    def _item_columns(self, element: pl.DataType) -> dict[str, pl.DataType]:
        """The types of the columns that `_items` gives."""
        item, label = self._columns.item, self._columns.label
        if not isinstance(element, pl.Struct):
            return {item: pl.String(), label: pl.Int8()} if label else {item: element}
        fields = dict(pl.Schema(element.to_schema()))
        if item not in fields:
            raise DataError(
                f'{self._table.name}: the objects in "{self._shown}" have no field "{item}" (the '
                f"item's id). {suggest(item, fields)}"
            )
        return fields

    def _impressions(
        self, chunk: Chunk, names: list[str]
    ) -> tuple[pl.DataFrame, NDArray[np.int64]]:
        """The columns that are an impression's own, and the row in the chunk of each one's list."""
        column = chunk.column(self._shown)
        spaces_part = column.decided("spaces part", lambda: is_parted_by_spaces(column.values))
        shown = to_lists(column, spaces_part=spaces_part)
        made, owners = self._items(shown.values), shown.owners
        items = keys_of(to_text(made[self._columns.item]))
        for name in self._aligned:
            if name in names:
                made[name] = _aligned(chunk, name, shown, spaces_part=spaces_part)
        for name in self._chosen:
            if name in names:
                made[name] = _chosen(chunk, name, owners, items, spaces_part=spaces_part)
        if self._position in names:
            made[self._position] = pl.Series(shown.places + 1)
        if self._request in names:
            made[self._request] = self._list_ids(chunk, shown, items).gather(owners)
        is_item = items != MISSING  # lists of one length are often padded with nulls
        return pl.DataFrame(made).filter(is_item), owners[is_item]

    def _items(self, values: pl.Series) -> dict[str, pl.Series]:
        item, label = self._columns.item, self._columns.label
        if isinstance(values.dtype, pl.Struct):
            return values.struct.unnest().to_dict()
        if not label:
            return {item: values}
        texts = to_text(values)
        labels = texts.str.tail(2).replace_strict({"-0": 0, "-1": 1}, default=None)
        items = texts.zip_with(labels.is_null(), texts.str.head(-2))
        return {item: items, label: labels.cast(pl.Int8)}

    def _list_ids(self, chunk: Chunk, shown: Lists, items: Keys) -> pl.Series:
        """A hash of each list's items and time, so that no id depends on how files are cut."""
        ids, time = np.zeros(len(chunk), np.uint64), self._columns.time
        np.add.at(ids, shown.owners, combine(items, shown.places.astype(np.uint64)))
        if time and chunk.has(time):
            ids = combine(ids, chunk.keys(time))
        return pl.Series(ids).cast(pl.String)


def _element_type(dtype: pl.DataType | None) -> pl.DataType:
    return dtype.inner if isinstance(dtype, pl.List | pl.Array) else pl.String()  # type: ignore[return-value]


def _aligned(chunk: Chunk, name: str, shown: Lists, *, spaces_part: bool) -> pl.Series:
    """The value for each shown item. A list that is missing leaves all of them missing."""
    column = chunk.column(name)
    lists = to_lists(column, spaces_part=spaces_part)
    for row in np.flatnonzero((lists.lengths != shown.lengths) & (lists.lengths > 0))[:1].tolist():
        remedy = (
            f"That is {lists.lengths[row]} for {shown.lengths[row]} items. Write a gap as null."
        )
        raise column.fault(row, "one value for each shown item", remedy)
    given = np.repeat(lists.lengths > 0, shown.lengths)
    places = np.where(given, np.cumsum(given) - 1, len(lists.values))
    return lists.values.extend_constant(None, 1).gather(places)


def _chosen(
    chunk: Chunk, name: str, owners: NDArray[np.int64], items: Keys, *, spaces_part: bool
) -> pl.Series:
    """For each shown item, 1 if its row has it in the named list and otherwise 0."""
    column = chunk.column(name)
    lists = to_lists(column, spaces_part=spaces_part)
    keys = keys_of(to_text(lists.values))
    rows, keys = lists.owners[keys != MISSING], keys[keys != MISSING]
    shown = pl.Series(combine(items, owners.astype(np.uint64)))
    chosen = pl.Series(combine(keys, rows.astype(np.uint64)))
    is_chosen = shown.is_in(chosen.implode())
    strays = rows[~chosen.is_in(shown.filter(is_chosen).implode()).to_numpy()]
    if len(strays) >= _FEWEST_STRAYS and len(strays) > len(rows) / 2:
        raise column.fault(
            int(strays[0]),
            "items that its row showed",
            "Most of its items were not shown. Spell the ids alike in both lists; or, if it has a "
            "value for each shown item, list it under `aligned`.",
        )
    return is_chosen.cast(pl.Int8)
