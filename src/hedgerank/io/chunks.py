"""Some rows of a source, and their columns as text, numbers, times or tags."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, keys_of
from hedgerank.io.columns import Column, present
from hedgerank.io.expressions import Use, parse_expression
from hedgerank.io.numbers import parse_number, to_numbers
from hedgerank.io.strings import split_tags, to_tags, to_text
from hedgerank.io.times import NO_TIME, to_times

if TYPE_CHECKING:
    from hedgerank.io.sources import Source

__all__ = ["NEW", "NO_TIME", "Chunk", "parse_number", "split_tags"]

NEW = "@new"  # with this column, a source vouches that its rows are unlearned and its ids as sent
_ROUNDED = r"^\d\.\d{1,9}[eE]\+(1[1-9]|[2-9]\d)$"


class Chunk:
    """`frame` holds the columns as the source has them: verbatim text, if it is a CSV file."""

    def __init__(self, frame: pl.DataFrame, source: "Source", places: NDArray[np.int64]) -> None:
        self.frame = frame
        self.source = source
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def has(self, name: str) -> bool:
        """Whether the source has this column, and it was read."""
        found = self.source.find(name)
        return found is not None and found in self.frame

    def where(self, row: int) -> str:
        """The place of a row in its source, such as ``log.csv, line 8812``."""
        return f"{self.source.name}, {self.source.unit} {self._places[row]}"

    def text(self, name: str) -> pl.Series:
        """Trimmed text, with whole numbers as their digits and null for a blank."""
        return to_text(self._column(name).values)

    def keys(self, name: str, *, fold: bool = False) -> Keys:
        """The 64-bit key of each value; with `fold`, whatever its letter case and width."""
        values = (column := self._column(name)).values
        if not self.source.has(NEW):
            _check_digits(column)
        return keys_of(values if values.dtype == pl.String else to_text(values), fold=fold)

    def tags(self, name: str) -> pl.Series:
        """A list of texts for each row, empty where the value is missing."""
        return to_tags(self._column(name).values)

    def times(self, name: str, timezone: str) -> NDArray[np.int64]:
        """Epoch milliseconds, `NO_TIME` where missing. A time with no zone is in `timezone`."""
        return to_times(self._column(name), timezone)

    def numbers(self, name_or_expression: str, purpose: str = "") -> NDArray[np.float64]:
        """A column, or else a SQL expression over columns, with NaN for missing."""
        if self.source.needs(name_or_expression) == [name_or_expression]:
            return to_numbers(self._column(name_or_expression, purpose))
        expression = parse_expression(name_or_expression)
        return expression.evaluate(lambda name, use: self._input(name, use, purpose), len(self))

    def _input(self, name: str, use: Use, purpose: str) -> pl.Series:
        column = self._column(name, purpose)
        if use == "number":
            return pl.Series(to_numbers(column), nan_to_null=True)
        text = to_text(column.values)
        if use == "text":
            return text
        text = present(text).str.replace(r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", "$1$2")
        return text.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")

    def _column(self, name: str, purpose: str = "") -> Column:
        self.source.require(name, purpose)
        found = self.source.find(name) or name
        values = self.frame.get_column(found)
        for twin in self.source.twins(found):
            differs = values.ne_missing(self.frame.get_column(twin))
            if differs.any():
                raise DataError(
                    f'{self.where(differs.arg_true()[0])}: two columns are named "{found}", and '
                    "they differ here. Rename or remove one."
                )
        return Column(values, self.source, self.where, purpose)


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
