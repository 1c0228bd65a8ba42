"""Python or JSON values of one field as a column: what `Chunk` does for a column of a file."""

import struct
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from math import nan
from typing import Any

import msgspec
import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, Matching, keys_of_values, text_of
from hedgerank.features.fields import MAX_LIST_VALUES, matching_of
from hedgerank.features.parsing import LARGEST, Parser, tag_matrix
from hedgerank.io.chunks import NO_TIME, parse_number
from hedgerank.io.sources import open_sources
from hedgerank.io.tags import split_tags
from hedgerank.policy.fields import CandidateField

# It raises a TypeError, ValueError or OverflowError for a bad value, and so for `msgspec.UNSET`.
Conversion = Callable[[Sequence[Any]], Array]

_LISTS = (list, tuple, np.ndarray)


def parse_values(parser: Parser, name: str, values: Sequence[Any]) -> Array:
    """The column of one feature, as a request with these values gets it.

    Args:
        parser: The model's parser.
        name: One of its `types`.
        values: As Python or JSON gives them.
    """
    return convert(feature_conversion(parser, name), parser.column(name), values)


def parse_time(parser: Parser, value: Any) -> int:
    """A request's time, spelled as in the log, in epoch milliseconds."""
    time = convert(partial(_as_times, parser, "time"), "time", [value])[0]
    if np.isnan(time):
        raise DataError(f"{value!r:.60} is no time. Correct it, or leave `time` out.")
    return int(time)


def convert(conversion: Conversion, field: str, values: Sequence[Any]) -> Array:
    """The converted values, or a DataError that names their field."""
    try:
        return conversion(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f'Field "{field}": {error}') from None


def feature_conversion(parser: Parser, name: str) -> Conversion:
    """The conversion for one of the parser's `types`."""
    match parser.types[name]:
        case "key":
            return partial(keys_of_values, matching=parser.matching(name))
        case "number":
            return as_numbers
        case "tags":
            return partial(_as_tags, parser.matching(name), parser.config.features.max_tags)
        case "text":
            encoder = parser.text
            assert encoder is not None
            return lambda values: encoder.encode(list(map(_text, values)))
        case "time":
            return partial(_as_times, parser, parser.column(name))


def field_conversion(parser: Parser, field: CandidateField) -> Conversion:
    """The conversion for a field that a policy reads."""
    match field.use:
        case "key":
            return partial(_as_keys_or_lists, matching_of(parser, field))
        case "number":
            return as_numbers
        case "text":
            return _as_texts
        case "time":
            return partial(_as_times, parser, field.name)


def as_numbers(values: Sequence[Any]) -> Array:
    """Floats within ±LARGEST, with NaN for null."""
    layout = f"{len(values)}d"
    try:  # packing is several times as fast as `np.array`, and takes no text for a number
        packed = struct.pack(layout, *values)
    except struct.error:
        try:
            packed = struct.pack(layout, *[nan if value is None else value for value in values])
        except struct.error:
            packed = struct.pack(layout, *[parse_number(text_of(value)) for value in values])
    numbers = np.empty(len(values))
    _unpack_clipped(packed, numbers)
    return numbers


def _as_times(parser: Parser, field: str, values: Sequence[Any]) -> Array:
    """Epoch milliseconds as floats, with NaN for null. They may be spelled as in the log."""
    log, frame = parser.config.log, pl.DataFrame({field: list(map(_text, values))})
    chunk = next(open_sources(frame, log.unfiltered_options)[0].chunks(rows=len(values)))
    times = chunk.times(field, log.timezone)
    return np.where(times == NO_TIME, np.nan, times)


@compiled
def _unpack_clipped(packed: bytes, numbers: Array) -> None:
    for row, number in enumerate(np.frombuffer(packed, np.float64)):
        numbers[row] = np.sign(number) * LARGEST if abs(number) > LARGEST else number


def _as_tags(matching: Matching, most: int, values: Sequence[Any]) -> Keys:
    lists = [_tags(value)[:most] for value in values]
    keys = keys_of_values([tag for tags in lists for tag in tags], matching)
    return tag_matrix(keys, np.fromiter(map(len, lists), np.int64))


def _as_keys_or_lists(matching: Matching, values: Sequence[Any]) -> Keys:
    try:
        return keys_of_values(values, matching)
    except TypeError:
        lists = [value if isinstance(value, _LISTS) else [text_of(value)] for value in values]
    if max(map(len, lists)) > MAX_LIST_VALUES:
        raise ValueError(f"a list that a policy reads may have at most {MAX_LIST_VALUES} values.")
    return _as_tags(matching, MAX_LIST_VALUES, lists)


def _as_texts(values: Sequence[Any]) -> Array:
    return np.fromiter(map(_text_as_in_a_frame, values), object, len(values))


def _text_as_in_a_frame(value: Any) -> str | None:
    if isinstance(value, _LISTS):
        return msgspec.json.encode(list(value), enc_hook=text_of).decode()
    if isinstance(value, bool):
        return str(int(value))
    return None if value != value else _text(value) or None  # NaN is null


def _text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else text_of(value).strip()


def _tags(value: Any) -> Sequence[Any]:
    if isinstance(value, _LISTS):
        return [tag for tag in value if tag is not None and tag != ""]
    return split_tags(text_of(value))
