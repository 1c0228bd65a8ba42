import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import permutations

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
        ("COALESCE(click / length, 9)", [0.5, 9, 0.25]),
        ("COALESCE(play, 0) OR length = 0", [1, 1, 0]),
        ("length AND length < 3", [1, 0, 0]),
        ("(length | 1) & 6", [2, 0, 4]),
        ("click XOR length", [0, 0, 0]),
        ("(length > 1) - (length > -1)", [0, -1, 0]),
        ("click IS NOT TRUE", [0, 1, 0]),
        ("length NOT IN (-1, 2)", [0, 1, 1]),
        ("length NOT BETWEEN 1 AND 3", [0, 1, 1]),
        ("arm NOT LIKE 'W%'", [0, 1, NAN]),
        ("arm ~ '^N' OR arm ILIKE 'w%'", [1, 1, NAN]),
        ("COALESCE(arm, id) = '9007199254740992'", [0, 0, 1]),
        ("CASE id WHEN '7' THEN play ELSE -1 END", [-1, 5, -1]),
        ("IF(length < 4, play, 0)", [3, 5, 0]),
        ("LENGTH(arm) - 5 > length", [1, 0, NAN]),
        ("LEFT(arm, 1) || id = 'N7'", [0, 1, NAN]),
        ("ROUND(LOG2(play), 1) + play // 2 + play % 2", [3.6, 5.3, NAN]),
        ("CAST(play / 2 AS INT) + TRY_CAST(id AS DOUBLE)", [8, 9, NAN]),
        ("`item.age` <=> play", [0, 0, 0]),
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


def test_a_column_may_be_named_like_a_keyword(read):
    chunk = read(pl.DataFrame({"like": [0, 1], "comment": [0, 0], "time": [1, 2], "user": [1, 1]}))
    assert chunk.numbers("(like OR comment) * time + user").tolist() == [1, 3]


@pytest.mark.parametrize(
    "text",
    [
        *["a > QUANTILE_CONT(a, 0.5)", "CORR(a, b)", "a / COUNT(*)", "FIRST(a)", "UNNEST(a)"],
        *["LAG(a) OVER (ORDER BY b)", "ABS(a) OVER ()", "a IN (SELECT a)", "a > ALL(SELECT 1)"],
        *["COLUMNS('a')", "*", "a.*", "COALESCE(DISTINCT a)", "SELECT a", "a IS JSON"],
    ],
)
def test_an_expression_that_reads_other_rows_is_refused(text):
    with pytest.raises(ConfigError, match="SQL expression"):
        expression_columns(text)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("COALESCE(bought - shown < INTERVAL '1 day', FALSE)", [1, 0, 0]),
        ("bought <= shown + INTERVAL 90 MINUTE", [1, 0, NAN]),
        ("ABS(shown - bought) > INTERVAL '1 day 30 minutes'", [0, 1, NAN]),
        ("(bought - shown) / INTERVAL '1 hour'", [1, 48, NAN]),
        ("bought - shown", [3600, 172_800, NAN]),
        ("bought - shown_ms", [3600, 172_800, NAN]),
        ("bought - shown_ms < 2 * INTERVAL '1 hour'", [1, 0, NAN]),
        ("bought > shown", [1, 1, NAN]),
        ("shown_ms >= '2022-04-25 21:05:07' AND shown < DATE '2022-04-26'", [1, 1, 1]),
        ("shown_ms BETWEEN '2022-04-25' AND '2022-04-25T13:05:06Z'", [0, 0, 0]),
    ],
)
def test_an_expression_can_be_made_of_times(save, read, expression, expected):
    shown = datetime(2022, 4, 25, 21, 5, 7)
    bought = [shown + timedelta(hours=1), shown + timedelta(days=2), None]
    frame = pl.DataFrame({"shown": shown, "bought": bought, "shown_ms": MOMENT})
    for data in (frame, save(frame.write_csv(datetime_format="%d/%m/%Y %T", null_value="NA"))):
        np.testing.assert_equal(read(data, timezone="Asia/Shanghai").numbers(expression), expected)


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


@pytest.mark.parametrize("timezone", ["UTC", "America/Denver"])
@pytest.mark.parametrize(
    ("placeholder", "real"),
    [
        *[(text, "2022-04-25") for text in ("0001-01-01", "9999-12-31", "0000-00-00")],
        *[(f"{day}T00:00:00Z", "2022-04-25T13:05:07Z") for day in ("0001-01-01", "1970-01-01")],
        *[(f"{day} 00:00:00", "2022-04-25 13:05:07") for day in ("1753-01-01", "1970-01-01")],
        ("0000-00-00 00:00:00", "2022-04-25 13:05:07"),
        *[(text, "4/25/2022") for text in ("1/1/0001 12:00:00 AM", "1/1/1900", "12/31/9999")],
        *[(number, MOMENT // 1000) for number in (0, -1, -62_135_596_800, 253_402_300_799)],
        *[(number, MOMENT) for number in (0, -1, -62_135_596_800_000, 253_402_300_799_999)],
        *[(number, 20220425) for number in (0, 10101, 19000101, 99991231)],
        (0, 44676),
        (date.min, date(2022, 4, 25)),
        (datetime.max, datetime(2022, 4, 25)),
    ],
)
def test_a_placeholder_date_is_missing(column, placeholder, real, timezone):
    (expected,) = column([real]).times("x", timezone)
    times = column([placeholder, placeholder, real]).times("x", timezone)
    assert times.tolist() == [NO_TIME, NO_TIME, expected]
    if not isinstance(placeholder, int):
        assert column([placeholder]).times("x", timezone) == NO_TIME


def test_zero_is_a_time_on_a_clock_that_starts_there(column):
    assert column([0, 0, 3]).times("x", "UTC").tolist() == [0, 0, 3 * DAY]
    assert column([0, 200_000]).times("x", "UTC").tolist() == [0, 200_000_000]
    assert column(["1970-01-01", "1970-01-02"]).times("x", "UTC").tolist() == [0, DAY]


@pytest.mark.parametrize("form", ["%y%m%d", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S"])
def test_a_two_digit_year_needs_its_format(read, form):
    days = [datetime(2022, 4, 25) + timedelta(days=day) for day in range(30)]
    frame = pl.DataFrame({"x": [int(day.strftime(form)) for day in days]})
    with pytest.raises(DataError, match=f'`time_format = "{form}"`'):
        read(frame).times("x", "UTC")
    assert read(frame, time_format=form).times("x", "UTC")[:2].tolist() == [
        MIDNIGHT,
        MIDNIGHT + DAY,
    ]
    assert read(frame, time_format="%s").times("x", "UTC")[0] == frame["x"][0] * 1000


def test_a_time_format_settles_the_columns_that_it_fits(read):
    frame = pl.DataFrame(
        {
            "x": ["01/02/2022 08", "NA", "00/00/0000 00"],
            "iso": "2022-04-25T13:05:07Z",
            "epoch": MOMENT,
            "broken": ["01/02/2022 08", "02/02/2022 08", "2/2022"],
        }
    )
    chunk = read(frame, time_format="%d/%m/%Y %H")
    assert chunk.times("x", "Asia/Shanghai").tolist() == [1_643_673_600_000, NO_TIME, NO_TIME]
    assert chunk.times("iso", "UTC")[0] == chunk.times("epoch", "UTC")[0] == MOMENT
    with pytest.raises(DataError, match=r"row 3.*does not fit `time_format`"):
        chunk.times("broken", "UTC")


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
        ("N12 N7  9", ["N12", "N7", "9"]),
        ("Top 40", ["Top 40"]),
        ("<NA>", []),
        ("NULL", []),
    ],
)
def test_tags_split_alike_in_a_column_and_alone(column, text, expected):
    assert split_tags(text) == expected
    assert column([text, None, "z"]).tags("x").to_list() == [expected, [], ["z"]]


def test_words_with_spaces_between_them_are_one_tag_unless_they_are_plainly_a_list(column):
    names = [f"{a} {b}" for a in ("dark", "pale", "hot") for b in ("red", "pink", "blue")]
    assert column(names).tags("x").to_list() == [[name] for name in names]
    lists = [" ".join(words) for words in permutations(["jazz", "folk", "rock"], 2)]
    with pytest.raises(DataError, match="lists with spaces between the tags"):
        column(lists).tags("x")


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
    banded = indexed.assign(a=pd.cut(indexed["a"], 2))
    assert like(to_polars(banded), banded).equals(banded)
    assert like(result, indexed).index.tolist() == ["p", "q"]
    assert like(result, indexed, keep_index=False).index.tolist() == [0, 1]
