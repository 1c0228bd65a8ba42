import csv
import io
from contextlib import suppress
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hedgerank.core.errors import DataError, HedgerankError
from hedgerank.io import lines
from hedgerank.io.chunks import parse_number, split_tags
from hedgerank.io.sources import open_sources
from hedgerank.io.writing import write_table

seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
cells = st.text("a1é \t,;\"'\n=-", max_size=6)
tables = st.lists(st.tuples(cells, cells.map("x{}".format), cells), min_size=1, max_size=12)


@seeded
@given(tables, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.integers(12, 60))
def test_cells_and_lines_survive_any_block_size(save, table, separator, newline, block):
    table = [[cell.replace("'", "") for cell in row] for row in table]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(["abc", *table])
    with mock.patch.object(lines, "BLOCK_BYTES", block):
        chunks = list(open_sources(save(text.getvalue()))[0].chunks(rows=3))
    assert [[cell or "" for cell in row] for c in chunks for row in c.frame.rows()] == table
    starts = np.cumsum([2] + [1 + "".join(row).count("\n") for row in table[:-1]]).tolist()
    assert [int(c.where(i).split()[-1]) for c in chunks for i in range(len(c))] == starts


@seeded
@given(tables, st.sampled_from(["out.csv", "out.tsv.gz", "out.jsonl"]))
def test_what_is_written_is_read_back(tmp_path, read, table, name):
    frame = pl.DataFrame(table, schema=["a", "b", "c"], orient="row")
    write_table([frame], tmp_path / name)
    assert read(tmp_path / name).frame.fill_null("").equals(frame)


@seeded
@given(
    st.lists(st.sampled_from([b"\xff", *(c.encode() for c in 'a1,,;"\n\n\r {}:.')]), max_size=30)
)
def test_any_bytes_are_read_or_refused_with_a_data_error(save, pieces):
    path = save(b"".join(pieces))
    try:
        (source,) = open_sources(path)
        widths = {chunk.frame.width for chunk in source.chunks()}
    except DataError as error:
        message = str(error)
    else:
        message = str(path)
        assert widths <= {len(source.columns)}
    assert message.startswith(str(path))


@seeded
@given(st.text("0123.,-+e ", max_size=9))
def test_one_number_follows_the_rule_of_a_column(column, text):
    try:
        expected = parse_number(text)
    except DataError:
        with pytest.raises(DataError):
            column([text]).numbers("x")
    else:
        np.testing.assert_equal(column([text]).numbers("x"), [expected])


@seeded
@given(st.lists(st.text("ab ,|;[]'\"\n", max_size=8), min_size=1, max_size=5))
def test_one_value_s_tags_follow_the_rule_of_a_column(column, texts):
    assert column(texts).tags("x").to_list() == [split_tags(text) for text in texts]


def _joined(parts):
    return st.tuples(parts, st.sampled_from(["+", "-", "*", "<", "=", "AND", "OR"]), parts)


def _sql_and_value(tree, row):
    if not isinstance(tree, tuple):
        return str(tree), row.get(tree, tree)
    (left, a), (right, b) = _sql_and_value(tree[0], row), _sql_and_value(tree[2], row)
    numbers = {"+": a + b, "-": a - b, "*": a * b}
    flags = {"<": a < b, "=": a == b, "AND": bool(a and b), "OR": bool(a or b)}
    return f"({left} {tree[1]} {right})", float((numbers | flags)[tree[1]])


@seeded
@given(st.recursive(st.sampled_from(["a", "b", 0, 2, -1.5]), _joined, max_leaves=8))
def test_numbers_and_conditions_mix_in_an_expression_as_in_python(read, tree):
    sql, expected = _sql_and_value(tree, {"a": 3, "b": 0})
    assert read(pl.DataFrame({"a": ["3"], "b": [False]})).numbers(f"({sql})") == expected


_WORDS = "x 1 'a' '2025-01-01' ( ) , - / < AND NOT IS NULL IN CASE WHEN THEN END IF( INTERVAL . [ ;"


@seeded
@given(st.lists(st.sampled_from(_WORDS.split()), min_size=1, max_size=7).map(" ".join))
def test_any_expression_is_evaluated_or_refused_with_a_message(column, text):
    with suppress(HedgerankError):
        assert column([1, None]).numbers(text).shape == (2,)
