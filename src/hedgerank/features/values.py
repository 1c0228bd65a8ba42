"""Python or JSON values of one field as a column: what `Chunk` does for a column of a file."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from math import floor
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, Matching, keys_of_values, text_of
from hedgerank.features.cells import NUMBER
from hedgerank.features.fields import MAX_LIST_VALUES, matching_of
from hedgerank.features.parsing import LARGEST, Parser, tag_matrix
from hedgerank.features.vectors import Projection
from hedgerank.io.chunks import NO_TIME, parse_number
from hedgerank.io.sources import open_sources
from hedgerank.io.tags import split_tags
from hedgerank.io.vectors import vectors_of_values
from hedgerank.policy.fields import CandidateField

_LISTS = (list, tuple, np.ndarray)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?)?")
_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
# From 2001 to 2033. The seconds of a later time could be a date's digits, as 2024010112 is.
_EARLIEST_PLAIN, _LATEST_PLAIN = 10**12, 2 * 10**12


class Conversion(NamedTuple):
    """How the values of a field become a column."""

    # It raises a TypeError, ValueError or OverflowError for a bad value, and so for UNSET.
    function: Callable[[Sequence[Any]], Array]
    cell_type: int | None = None  # with which `CellReader` gives the same for usual values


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
    if (time := _plain_time(parser, value)) is not None:
        return time
    column = convert(Conversion(partial(_as_times, parser, "time")), "time", [value])
    if np.isnan(column[0]):
        raise DataError(f"{value!r:.60} is no time. Correct it, or leave `time` out.")
    return int(column[0])


def convert(conversion: Conversion, field: str, values: Sequence[Any]) -> Array:
    """The converted values, or a DataError that names their field."""
    try:
        return conversion.function(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f'Field "{field}": {error}') from None


def feature_conversion(parser: Parser, name: str) -> Conversion:
    """The conversion for one of the parser's `types`."""
    matching = parser.matching(name)
    match parser.types[name]:
        case "key":
            return Conversion(partial(keys_of_values, matching=matching), matching)
        case "number":
            return NUMBERS
        case "tags":
            return Conversion(partial(_as_tags, matching, parser.config.features.max_tags))
        case "text":
            encoder = parser.text
            assert encoder is not None
            return Conversion(lambda values: encoder.encode(list(map(_text, values))))
        case "vector":
            return Conversion(partial(_as_vectors, parser.projections[name]))
        case "time":
            return Conversion(partial(_as_times, parser, parser.column(name)))


def field_conversion(parser: Parser, field: CandidateField) -> Conversion:
    """The conversion for a field that a policy reads."""
    match field.use:
        case "key":
            matching = matching_of(parser, field)
            return Conversion(partial(_as_keys_or_lists, matching), matching)
        case "number":
            return NUMBERS
        case "text":
            return Conversion(_as_texts)
        case "time":
            return Conversion(partial(_as_times, parser, field.name))


def _as_numbers(values: Sequence[Any]) -> Array:
    """Floats within ±LARGEST, with NaN for null."""
    numbers = (
        value if isinstance(value, float | int | np.number) else parse_number(text_of(value))
        for value in values
    )
    return np.fromiter(numbers, np.float64, len(values)).clip(-LARGEST, LARGEST)


NUMBERS = Conversion(_as_numbers, NUMBER)


def _as_times(parser: Parser, field: str, values: Sequence[Any]) -> Array:
    """Epoch milliseconds as floats, with NaN for null. They may be spelled as in the log."""
    plain = [np.nan if value is None else _plain_time(parser, value) for value in values]
    if None not in plain:
        return np.array(plain, np.float64)
    log, frame = parser.config.log, pl.DataFrame({field: list(map(_text, values))})
    chunk = next(open_sources(frame, log.unfiltered_options)[0].chunks(rows=len(values)))
    times = chunk.times(field, log.timezone)
    return np.where(times == NO_TIME, np.nan, times)


def _plain_time(parser: Parser, value: Any) -> int | None:
    """A recent epoch or ISO 8601 time in milliseconds, or None for one that needs the reader of
    files. That reader takes longer than all the rest of a request."""
    log = parser.config.log
    if log.time_format:
        return None
    if isinstance(value, str) and _ISO_TIME.fullmatch(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        zoned = value if value.tzinfo else value.replace(tzinfo=ZoneInfo(log.timezone))
        time = (zoned - _EPOCH) // _MILLISECOND
    elif isinstance(value, int | float | np.number) and 0 < value < _LATEST_PLAIN:
        time = floor(float(value) * (1000 if value < _EARLIEST_PLAIN else 1) + 1e-3)
    else:
        return None
    return time if _EARLIEST_PLAIN <= time < _LATEST_PLAIN else None


def _as_tags(matching: Matching, most: int, values: Sequence[Any]) -> Keys:
    lists = [_tags(value)[:most] for value in values]
    keys = keys_of_values([tag for tags in lists for tag in tags], matching)
    return tag_matrix(keys, np.fromiter(map(len, lists), np.int64))


def _as_vectors(projection: Projection, values: Sequence[Any]) -> Array:
    column = np.zeros((len(values), projection.dimensions), np.float32)
    vectors = vectors_of_values(values, projection.width)
    column[vectors.rows] = projection(vectors.matrix)
    return column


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
