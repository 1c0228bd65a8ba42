"""The compiled reader of a request's values, against the conversions that it stands in for."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import UNSET

from hedgerank.config.sections import Log
from hedgerank.core.keys import Matching, keys_of_values
from hedgerank.features.cells import NUMBER, CellReader
from hedgerank.features.values import NUMBERS, parse_time
from hedgerank.io.sources import open_sources

TYPES = {"number": NUMBER, **{matching.name: matching for matching in Matching}}
READER = CellReader(TYPES)
EDGES = [sign * 2**power + step for power in (5, 7, 8, 15, 16, 31, 32, 62) for sign in (1, -1)
         for step in (-1, 0)]  # fmt: skip
WHOLE = st.sampled_from([None, True, False, 2**64 - 1, -(2**63), np.int16(-7), *EDGES])
TEXTS = st.text(st.characters(min_codepoint=1, max_codepoint=127), max_size=40) | st.sampled_from(
    ["NA", " True ", "7.00", "x" * 300, "y" * 70_000, "123E4567-E89B-12D3-A456-426614174000"]
)
USUAL_ROWS = st.fixed_dictionaries(
    {name: WHOLE | (st.floats() if kind == NUMBER else TEXTS) for name, kind in TYPES.items()}
)


def converted(name, values):
    if TYPES[name] == NUMBER:
        return NUMBERS.function(values)
    return keys_of_values(values, TYPES[name])


@given(st.lists(USUAL_ROWS, min_size=1, max_size=3), st.sampled_from([1, 20]))
def test_usual_values_are_read_as_their_conversions_read_them(rows, copies):
    rows = rows * copies
    columns = {name: [row[name] for row in rows] for name in TYPES}
    for read in (READER.read_dicts(rows), READER.read_columns(columns)):
        for name, values in columns.items():
            np.testing.assert_array_equal(read[name], converted(name, values))


@pytest.mark.parametrize(
    "odd",
    [
        "É",
        "a\0b",
        "\ud800",
        2**70,
        UNSET,
        [],
        [1, "a"],
        {"a": 1},
        b"a",
        datetime.now(UTC),
        object(),
    ],
)
def test_a_field_with_an_unusual_value_is_left_out_and_spoils_no_other(odd):
    for name in TYPES:
        rows = [dict.fromkeys(TYPES, 1), dict.fromkeys(TYPES, 2) | {name: odd}]
        read = READER.read_dicts(rows)
        assert name not in read
        for other, column in read.items():
            np.testing.assert_array_equal(column, converted(other, [1, 2]))


def test_text_is_no_usual_number_and_a_fraction_no_usual_key():
    assert READER.read_dicts([{"number": "1,5", "ID": 7.0, "EXACT": "a"}]).keys() == {"EXACT"}
    assert NUMBERS.function(["1,5", Decimal("2.5"), np.float16(3)]).tolist() == [1.5, 2.5, 3]


def test_a_list_is_passed_over():
    read = READER.read_dicts([{"ID": ["a" * 40, [1.5, None], *range(20)], "number": 7}] * 2)
    assert {name: column.tolist() for name, column in read.items()} == {"number": [7, 7]}


def test_columns_of_unequal_length_are_not_read():
    assert READER.read_columns({"number": [1, 2], "ID": [1, 2, 3]}) == {}


@given(st.datetimes(datetime(2002, 1, 1), datetime(2033, 1, 1)))
@example(datetime.fromisoformat("2024-03-31 02:30"))  # an hour that is skipped in Berlin
@example(datetime.fromisoformat("2024-10-27 02:30"))  # and one that comes twice
def test_a_time_in_a_request_is_read_as_in_a_file(clock):
    parser = SimpleNamespace(config=SimpleNamespace(log=Log(timezone="Europe/Berlin")))
    zoned = clock.replace(tzinfo=timezone(timedelta(hours=-3)))
    seconds = zoned.timestamp()
    for value in (clock, clock.isoformat(), zoned.isoformat(), int(seconds), int(1000 * seconds)):
        chunk = next(open_sources(pl.DataFrame({"time": [value]}))[0].chunks())
        assert parse_time(parser, value) == chunk.times("time", "Europe/Berlin")[0]
