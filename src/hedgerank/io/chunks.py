"""Some rows of a source, and their columns as text, numbers, times or tags."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, Matching, keys_of
from hedgerank.io.columns import Column, present
from hedgerank.io.expressions import Use, columns_needed, parse_expression
from hedgerank.io.limits import MAX_CELL_BYTES
from hedgerank.io.numbers import parse_number, to_numbers
from hedgerank.io.strings import longest_text, to_text
from hedgerank.io.tables import RawTable
from hedgerank.io.tags import split_tags, to_tags
from hedgerank.io.times import NO_TIME, holds_dates, holds_epochs, to_times
from hedgerank.io.vectors import Vectors, to_vectors

__all__ = ["NO_TIME", "Chunk", "parse_number", "split_tags"]

_ROUNDED = r"^\d\.\d{1,9}[eE]\+(1[1-9]|[2-9]\d)$"


class Chunk:
    """Some rows of a source.

    Attributes:
        frame: The columns as the source has them: verbatim text, if it is a CSV file.
        places: The line or row in the source from which each row comes.
    """

    def __init__(self, frame: pl.DataFrame, source: RawTable, places: NDArray[np.int64]) -> None:
        self.frame = frame
        self.source = source
        self.places = places

    def __len__(self) -> int:
        return len(self.places)

    def has(self, name: str) -> bool:
        """Whether the source has this column, and it was read."""
        found = self.source.holder(name)
        return found is not None and found in self.frame

    def where(self, row: int) -> str:
        """The place of a row in its source, such as ``log.csv, line 8812``."""
        return f"{self.source.name}, {self.source.unit} {self.places[row]}"

    def once_for_each_list(self, name: str, read: Callable[[Chunk], Array]) -> Array:
        """What `read` makes of a column. A value that a list's impressions share is read once."""
        if not self.source.is_shared(name):
            return read(self)
        is_first = np.diff(self.places, prepend=-1) != 0
        lists = Chunk(self.frame.filter(is_first), self.source, self.places[is_first])
        return read(lists).take(np.cumsum(is_first) - 1, axis=0)

    def text(self, name: str) -> pl.Series:
        """Trimmed text, with whole numbers as their digits and null for a blank."""
        return to_text(_within_limit(self.column(name)).values)

    def keys(self, name: str, matching: Matching = Matching.ID) -> Keys:
        """The 64-bit key of each value. `matching` says which spellings share one."""
        values = (column := _within_limit(self.column(name))).values
        if not self.source.options.exact_ids:
            _check_digits(column)
        return keys_of(values if values.dtype == pl.String else to_text(values), matching)

    def tags(self, name: str) -> pl.Series:
        """A list of texts for each row, empty where the value is missing."""
        return to_tags(_within_limit(self.column(name)))

    def vectors(self, name: str, width: int | None = None) -> Iterator[Vectors]:
        """The rows' vectors, in blocks. All must have the given width, or that of the first."""
        return to_vectors(self.column(name), width)

    def times(self, name: str, timezone: str) -> NDArray[np.int64]:
        """Epoch milliseconds, `NO_TIME` where missing. A time with no zone is in `timezone`."""
        return self.once_for_each_list(name, lambda rows: to_times(rows.column(name), timezone))

    def numbers(self, name_or_expression: str, purpose: str = "") -> NDArray[np.float64]:
        """A column, or else a SQL expression over columns, with NaN for missing."""
        if columns_needed(name_or_expression, self.source.has) == [name_or_expression]:
            return to_numbers(self.column(name_or_expression, purpose))
        return self._evaluate(name_or_expression, purpose, spread_missing=True)

    def satisfies(self, condition: str, purpose: str = "") -> NDArray[np.bool_]:
        """Which rows a SQL condition is true for, as in a WHERE clause."""
        values = self._evaluate(condition, purpose, spread_missing=False)
        return (values != 0) & ~np.isnan(values)

    def _evaluate(self, text: str, purpose: str, *, spread_missing: bool) -> NDArray[np.float64]:
        expression = parse_expression(text)
        columns = {name: self.column(name, purpose) for name, _ in expression.inputs}
        # In `bought_at - shown_at < 3600`, only the values tell that these are times. Epoch
        # numbers beside them are times too, so that all are in seconds.
        numbers = [name for name, use in expression.inputs if use == "number"]
        times = {name for name in numbers if holds_dates(columns[name])}
        times |= {name for name in numbers if times and holds_epochs(columns[name])}

        def read(name: str, use: Use) -> pl.Series:
            return self._input(columns[name], "time" if use == "number" and name in times else use)

        zone = self.source.options.timezone
        return expression.evaluate(read, len(self), timezone=zone, spread_missing=spread_missing)

    def _input(self, column: Column, use: Use) -> pl.Series:
        if use == "number":
            return pl.Series(to_numbers(column), nan_to_null=True)
        if use == "time":
            times = to_times(column, self.source.options.timezone)
            return pl.Series(np.where(times == NO_TIME, np.nan, times / 1000), nan_to_null=True)
        text = to_text(column.values)
        if use == "text":
            return text
        text = present(text).str.replace(r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", "$1$2")
        return text.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")

    def column(self, name: str, purpose: str = "") -> Column:
        """A column as it is stored. `purpose` says in messages what it is read for."""
        found = self.source.require(name, purpose)
        values = self.source.values(self.frame, found)
        for twin in self.source.twins(found):
            differs = values.ne_missing(self.frame.get_column(twin))
            if differs.any():
                raise DataError(
                    f'{self.where(differs.arg_true()[0])}: two columns are named "{found}", and '
                    "they differ here. Rename or remove one."
                )
        return Column(values, self.source, self.where, purpose)


def _within_limit(column: Column) -> Column:
    """The column, unless a value is too long to be an id, a tag or a text."""
    sizes = longest_text(column.values.alias(""))
    if sizes is not None and (row := sizes.arg_max()) is not None and sizes[row] > MAX_CELL_BYTES:
        limit = f"values within the limit of {MAX_CELL_BYTES >> 20} MB"
        raise column.fault(row, limit, "Shorten it, or leave it blank.")
    return column


def _check_digits(column: Column) -> None:
    """Refuse long ids whose last digits are lost, since different ones have become equal."""
    values = column.values
    if values.dtype == pl.String:  # a spreadsheet does it to all, so the first rows tell
        lost, culprit = values.head(256).str.contains(_ROUNDED), "a spreadsheet"
    elif values.dtype.is_float():
        exact = 2.0**24 if values.dtype == pl.Float32 else 2.0**53
        lost, culprit = values.is_finite() & (values.abs() > exact), "a floating-point type"
    else:
        return
    for row in lost.arg_true().head(1):
        raise column.fault(
            row,
            "whole ids",
            f"Digits were lost in {culprit}. Export it again, as text or integers.",
        )
