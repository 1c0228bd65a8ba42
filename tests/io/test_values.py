import time
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hedgerank.core.errors import ConfigError, DataError
from hedgerank.io.chunks import NO_TIME, parse_number, split_tags
from hedgerank.io.expressions import expression_columns
from hedgerank.io.frames import like, to_polars
from hedgerank.io.sources import open_sources

NAN = float("nan")
MOMENT = 1_650_891_907_000  # 2022-04-25 13:05:07 UTC
MIDNIGHT = 1_650_844_800_000
DAY = 86_400_000


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7, 2**53 + 1, None], ["7", "9007199254740993", None]),
        ([7.0, 2.0**70, 1.5, NAN, -0.0], ["7", str(2**70), "1.5", None, "0"]),
        ([True, False], ["1", "0"]),
        ([" 007 ", "", " ", None], ["007", None, None, None]),
        ([Decimal("70.00"), Decimal("1.50")], ["70", "1.5"]),
    ],
)
def test_text_keeps_identity(column, values, expected):
    assert column(values).text("x").to_list() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 1e3 ", 1000),
        ("TRUE", 1),
        ("no", 0),
        ("#N/A", NAN),
        ("\\N", NAN),
        ("-inf", -np.inf),
        ("−0,25", -0.25),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("1'234", 1234),
        ("1.234", 1.234),
    ],
)
def test_a_number_reads_the_same_in_a_column_and_alone(column, text, expected):
    np.testing.assert_equal(column([text, "2", None]).numbers("x"), [expected, 2, NAN])
    np.testing.assert_equal(parse_number(text), expected)


@pytest.mark.parametrize("text", ["abc", "1,234", "1,2,3", "1_0", ".", "e5", "$5", "inferno"])
def test_what_is_no_number_is_refused(column, text):
    with pytest.raises(DataError, match=r'row 2: task "a" needs a number in column "x", but found'):
        column(["1", text]).numbers("x", 'task "a"')
    with pytest.raises(DataError):
        parse_number(text)


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("k;x\na;1.234\nb;7\nc;2,5\n", [1234, 7, 2.5]),
        ("k\tx\na\t1,234\nb\t7\nc\t2.5\n", [1234, 7, 2.5]),
        ("k\tx\na\t1,234\nb\t0,5\n", [1.234, 0.5]),
        ("k;x\n0,5;1.234\n", [1234]),
        ("k,x\na,1.234\n", [1.234]),
        ("k;x\na;1.234\n", "ambiguous"),
        ('k,x\n"1,2","1,234"\n', "ambiguous"),
        ("k;x\na;1.5\nb;2,5\n", "line 3.*one mark throughout"),
        ("k;x\na;1,5\nb;2.5\n", "line 3.*one mark throughout"),
    ],
)
def test_the_decimal_mark_is_settled_once_for_the_whole_file(save, content, expected, rows):
    (source,) = open_sources(save(content))
    numbers = (n for chunk in source.chunks(["x"], rows=rows) for n in chunk.numbers("x"))
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            list(numbers)
    else:
        assert list(numbers) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("PLAY / length", [1.5, np.inf, NAN]),
        ("play >= NULLIF(length, 0)", [1, NAN, NAN]),
        ("click / length > 1", [0, NAN, 0]),
        ("click AND NOT length = 4", [1, 0, 0]),
        ("click OR play > 100", [1, 0, NAN]),
        ("click = TRUE", [1, 0, 1]),
        ("COALESCE(play, 0)", [3, 5, 0]),
        ("play IS NULL", [0, 0, 1]),
        ("arm IS NOT NULL", [1, 1, 0]),
        ("CASE WHEN length < 4 THEN play ELSE 0 END", [3, 5, 0]),
        ("CASE WHEN play > 3 THEN 1 ELSE 0 END", [0, 1, NAN]),
        ("arm = 'Womens E-Mail'", [1, 0, NAN]),
        ("lower(arm) IN ('none', 'x') AND length IN (0, 2)", [0, 1, NAN]),
        ("arm LIKE '%E-_ail'", [1, 0, NAN]),
        ("id = '007'", [1, 0, 0]),
        ("id = shown", [0, 1, 0]),
        ('item.age + "item.age"', [2, 4, 6]),
        ("0.95", [0.95] * 3),
    ],
)
def test_an_expression_gives_one_result_from_any_format(save, read, expression, expected):
    frame = pl.DataFrame(
        {
            "play": [3, 5, NAN],
            "length": [2, 0, 4],
            "click": [True, False, True],
            "arm": pl.Series(["Womens E-Mail", "None", None], dtype=pl.Categorical),
            "id": ["007", "7", str(2**53)],
            "shown": [7, 7, 2**53 + 1],
            "item.age": [1, 2, 3],
        },
        strict=False,
    )
    if "IS NOT NULL" in expression:
        frame = frame.with_columns(arm=pl.Series(["a", "b", "NULL"]))
    for data in (frame, save(frame.write_csv())):
        np.testing.assert_equal(read(data).numbers(expression), expected)


def test_expressions_name_their_columns_or_are_refused(column):
    assert expression_columns('a / "b c" + a') == ["a", "b c"]
    for text in ["a +", "a b", "a > avg(a)", "a; b", ""]:
        with pytest.raises(ConfigError, match="SQL expression"):
            expression_columns(text)
    with pytest.raises(DataError, match='no column "is click"'):
        column([1]).numbers("is click")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(MOMENT * 10**n // 1000, MOMENT) for n in (0, 3, 6, 9)],
        (str(MOMENT * 10**6 + 999_999), MOMENT),
        (1_650_891_907.123, MOMENT + 123),
        ("1650891907,123", MOMENT + 123),
        ("1,650,891,907", MOMENT),
        (20220425130507, MOMENT),
        *[(day, MIDNIGHT) for day in (20220425, "20220425", 20220425.0, date(2022, 4, 25), 44676)],
        *[(day, MIDNIGHT) for day in ("2022/4/25", "25.04.22", "25-Apr-2022", "April 25, 2022")],
        (3, 3 * DAY),
        ("2022-04-25T13:05:07Z", MOMENT),
        ("2022-04-25 21:05:07.25+08:00", MOMENT + 250),
        ("2022-04-25 08:05:07 -0500", MOMENT),
        ("2022-04-25 13:05:07 UTC", MOMENT),
        ("20220425T130507Z", MOMENT),
        ("4/25/2022 1:05:07 PM", MOMENT),
        ("Mon, 25 Apr 2022 13:05:07 GMT", MOMENT),
        (datetime(2022, 4, 25, 13, 5, 7, tzinfo=UTC), MOMENT),
    ],
)
def test_times_in_any_spelling(column, value, expected):
    assert column([value, None]).times("x", "UTC").tolist() == [expected, NO_TIME]


def test_times_without_a_zone_are_in_the_given_one_not_the_process_s(column, monkeypatch):
    chunk = column(["2022-04-25 21:05:07", "2022-04-25T13:05:07Z", "1650891907", "NA"])
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        times = chunk.times("x", "Asia/Shanghai")
    time.tzset()
    assert times.tolist() == [MOMENT, MOMENT, MOMENT, NO_TIME]


def test_skipped_and_repeated_hours_have_a_time(column):
    local = column(["2022-03-27 02:30:00", "2022-10-30 02:30:00"]).times("x", "Europe/Berlin")
    assert (local == column(["2022-03-27 01:30", "2022-10-30 00:30"]).times("x", "UTC")).all()


def test_a_later_row_settles_how_the_first_is_read():
    def first(values):
        return next(open_sources(pl.DataFrame({"x": values}))[0].chunks(rows=1)).times("x", "UTC")

    assert first(["01/02/1970", "13/02/1970"]) == 31 * DAY
    assert first(["01/02/1970", "01/13/1970"]) == DAY
    assert first([5, 365]) == 5 * DAY
    assert first([5, 200_000]) == 5000


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2022", "03/04/2022"], "row 1.*day or the month"),
        (["13/02/2022", "02/13/2022"], "row 2.*needs a time"),
        (["2022-04-25", "2022-02-30"], "row 2.*needs a time"),
        (["2022-04-25", "soon"], "row 2.*needs a time"),
        (["1650891907000", "1.65089E+12"], "row 2.*spreadsheet has rounded"),
        ([20220425] * 20 + [20221345], "row 21.*needs a time"),
        ([1e9, np.inf], "row 2.*needs a time"),
    ],
)
def test_doubtful_times_are_refused(column, values, message):
    with pytest.raises(DataError, match=message):
        column(values).times("x", "UTC")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a, b c|d ;;", ["a", "b c", "d"]),
        ("[1, 2]", ["1", "2"]),
        ("['a,b', \"it's\", None]", ["a,b", "it's"]),
        ('["\\u00e9", " x "]', ["é", "x"]),
        ("{a,b}", ["a", "b"]),
        ("[]", []),
        ("NULL", []),
    ],
)
def test_tags_split_alike_in_a_column_and_alone(column, text, expected):
    assert split_tags(text) == expected
    assert column([text, None, "z"]).tags("x").to_list() == [expected, [], ["z"]]


def test_native_lists_and_scalars_are_tags(column):
    assert column([[1.0, None], None, [], [2.5]]).tags("x").to_list() == [["1"], [], [], ["2.5"]]
    assert column([[], None]).tags("x").to_list() == [[], []]
    assert column([7.0, NAN]).tags("x").to_list() == [["7"], []]


def test_pandas_columns_of_mixed_objects_keep_their_ids(read):
    frame = pd.DataFrame(
        {
            "id": [7, "7", 7.0, None, 2**70 + 1],
            "long": pd.Series([2**53 + 1, 7.0, None, NAN, 1], dtype=object),
            "tags": [["a", 1], "b", None, [], ("c",)],
            "kind": pd.Categorical([1, 2, None, 1, 1]),
        }
    )
    chunk = read(frame)
    assert chunk.text("id").to_list() == ["7", "7", "7", None, str(2**70 + 1)]
    assert chunk.text("long").to_list() == [str(2**53 + 1), "7", None, None, "1"]
    assert chunk.tags("tags").to_list() == [["a", "1"], ["b"], [], [], ["c"]]
    np.testing.assert_equal(chunk.numbers("kind"), [1, 2, NAN, 1, 1])


def test_a_result_is_a_frame_of_the_kind_that_came_in():
    result = pl.DataFrame({"id": [2**53 + 1, None]})
    indexed = pd.DataFrame({"a": [1, 2]}, index=["p", "q"])
    table = pa.table({"a": [1, 2]})
    for original in (result, result.lazy(), indexed, table, table.to_batches()[0]):
        returned = like(result, original)
        assert type(returned) is type(original)
        assert to_polars(returned).equals(result)
    assert like(result, indexed).index.tolist() == ["p", "q"]
    assert like(result, indexed, keep_index=False).index.tolist() == [0, 1]
