"""Reading the fields that a policy needs, besides the features, from a file or a frame."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns, widen
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, Matching, keys_of
from hedgerank.features.parsing import LARGEST, Parser, tag_matrix
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.sources import Source
from hedgerank.policy.fields import CandidateField

MAX_LIST_VALUES = 256

_LIST = r"^\[[\s\S]*\]$"
_PURPOSE = "a field that the policy reads"


def require_fields(source: Source, fields: Iterable[CandidateField]) -> list[str]:
    """The columns to read for these fields. Raises if one is neither there nor in a table."""
    fields = list(fields)
    for field in fields:
        if not field.optional:
            source.require(field.name, _PURPOSE)
    return [field.name for field in fields]


def read_fields(parser: Parser, chunk: Chunk, fields: Iterable[CandidateField]) -> Columns:
    """Those of the fields that the chunk has, for `Rows.extra`."""
    return {each.label: read_field(parser, chunk, each) for each in fields if chunk.has(each.name)}


def read_field(parser: Parser, chunk: Chunk, field: CandidateField) -> Array:
    """One field, as `CandidateField` describes it."""
    match field.use:
        case "key":
            return _keys_or_lists(chunk, field.name, matching_of(parser, field))
        case "number":
            return chunk.numbers(field.name, "the policy").clip(-LARGEST, LARGEST)
        case "text":
            return chunk.text(field.name).to_numpy()
        case "time":
            times = chunk.times(field.name, parser.config.log.timezone)
            return np.where(times == NO_TIME, np.nan, times)


def matching_of(parser: Parser, field: CandidateField) -> Matching:
    """Which spellings of the field's values share a key."""
    return parser.matching(field.name) if field.matching is None else field.matching


def overlaid(column: Array, rows: Array, values: Array) -> Array:
    """The column with other values in some rows. Either may hold lists where the other does not.

    Args:
        column: The values of all rows. It is changed in place if it is wide enough.
        rows: A mask of the rows to change.
        values: One for each of them.
    """
    if column.ndim != values.ndim:
        column, values = column.reshape(len(column), -1), values.reshape(len(values), -1)
    column = widen(column, values.shape[1:])
    column[rows] = widen(values, column.shape[1:])
    return column


def _keys_or_lists(chunk: Chunk, name: str, matching: Matching) -> Keys:
    texts = chunk.text(name).drop_nulls()
    if texts.is_empty() or not texts.str.contains(_LIST).all():
        return chunk.keys(name, matching)
    lists: pl.Series = chunk.tags(name)
    sizes = lists.list.len().fill_null(0).to_numpy()
    for row in np.flatnonzero(sizes > MAX_LIST_VALUES)[:1]:
        raise DataError(
            f'{chunk.where(row)}: "{name}" has {sizes[row]:,} values, and a list that a policy '
            f"reads may have at most {MAX_LIST_VALUES}."
        )
    keys = keys_of(lists.filter(sizes > 0).explode(), matching) if sizes.any() else None
    return tag_matrix(keys, sizes)
