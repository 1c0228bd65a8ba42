"""Any column as lists whose order and gaps matter, such as the items of a page or a vector."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.io.columns import Column, present
from hedgerank.io.strings import to_text
from hedgerank.io.tags import IN_QUOTES, unquote

_BRACKETS = r"^[\[{(]\s*([\s\S]*?)\s*[\]})]$"
_BETWEEN_MARKS = rf"{IN_QUOTES}|[^,|;\s](?:[^,|;]*[^,|;\s])?"
_BETWEEN_SPACES = rf"{IN_QUOTES}|[^,|;\s]+"


class Lists(NamedTuple):
    """The values of all rows' lists, one after another, and the length of each row's list."""

    values: pl.Series
    lengths: NDArray[np.int64]

    @property
    def owners(self) -> NDArray[np.int64]:
        """The row of each value."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def places(self) -> NDArray[np.int64]:
        """The index of each value in its own list."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.values)) - np.repeat(starts, self.lengths)


def is_parted_by_spaces(values: pl.Series) -> bool:
    """Whether nothing but spaces can stand between the values of these lists."""
    return values.dtype != pl.String or not values.str.contains_any([",", "|", ";"]).any()


def to_lists(column: Column, *, spaces_part: bool) -> Lists:
    """The lists in a column. A missing one is empty, and a single value is a list of one.

    Args:
        column: Lists, or text such as ``7,8``, ``[7 8]`` or ``['a', 'b']``.
        spaces_part: Whether a space parts two values, as ``,``, ``|`` and ``;`` always do.
    """
    values = column.values
    if isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        return _flattened(values)
    text = present(to_text(values)).str.replace(_BRACKETS, "$1")
    for row in text.str.contains(r"^[\[{]").arg_true().head(1):
        remedy = "For lists of objects or of lists, save the file as JSON Lines or Parquet."
        raise column.fault(row, "a whole list of plain values", remedy)
    for row in text.str.contains(r"\s\.\.\.[\s,]").arg_true().head(1):
        raise column.fault(row, "whole lists", 'Its middle was cut to "...". Export it again.')
    lists = _flattened(text.str.extract_all(_BETWEEN_SPACES if spaces_part else _BETWEEN_MARKS))
    if text.str.contains_any(['"', "'"]).any():
        return lists._replace(values=_unquoted(lists.values))
    return lists


def _flattened(lists: pl.Series) -> Lists:
    lengths = lists.list.len().fill_null(0).cast(pl.Int64).to_numpy()
    return Lists(lists.explode(empty_as_null=False, keep_nulls=False), lengths)


def _unquoted(texts: pl.Series) -> pl.Series:
    distinct = texts.unique()
    return texts.replace_strict(distinct, list(map(unquote, distinct)), return_dtype=pl.String)
