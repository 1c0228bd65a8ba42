"""Input past a stated limit is refused, and a message cannot take over the terminal."""

import gzip
import pickle
from pathlib import Path

import polars as pl
import pytest

from hedgerank.cli import main
from hedgerank.config.sections import Features, RankerShape, Training
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.drafting.draft import draft_config
from hedgerank.io.expressions import parse_expression
from hedgerank.io.tags import split_tags

LONG = "x" * 5_000_000


def test_a_huge_cell_is_refused_only_where_it_is_used(save, read, column):
    chunk = read(save(f"n,x\n1,a\n2,{LONG}\n"))
    assert chunk.numbers("n").tolist() == [1, 2]
    for each in (chunk, column([["a"], ["b", LONG]]), column(["a", LONG], pl.Categorical)):
        for convert in (each.tags, each.keys, each.text):
            with pytest.raises(DataError, match=r"(line 3|row 2).*limit of 1 MB") as caught:
                convert("x")
            assert len(str(caught.value)) < 400
    with pytest.raises(DataError, match="limit of 1 MB"):
        split_tags(LONG)


@pytest.mark.parametrize("start", [b"a,b\n", b'{"a":1}\n'])
def test_a_line_of_five_gigabytes_is_refused_without_being_read(save, read, start):
    bomb = gzip.compress(start) + gzip.compress(b"x" * 10_000_000) * 500
    with pytest.raises(DataError, match="line 2: this line is longer than the limit of 16 MB"):
        read(save(bomb))


def test_a_quote_that_stays_open_is_refused_at_the_limit(save, read):
    with pytest.raises(DataError, match=r"line 3: a quote opens here.*16 MB"):
        read(
            save(
                gzip.compress(b'a,b\n1,2\n3,"') + gzip.compress((b"x" * 999 + b"\n") * 10_000) * 500
            )
        )


def test_init_refuses_ten_thousand_columns(save):
    header = ",".join(f"c{n}" for n in range(10_000))
    with pytest.raises(DataError, match=r"10,000 columns.*at most 2,000"):
        draft_config(save(f"{header}\n{'1,' * 9999}1\n"), relative_to=Path())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("+".join("a" * 20_000), "characters, and the limit is 20,000"),
        ("+".join("1" * 2000), "names and operators, and the limit is 300"),
        ("NULLIF(" * 30 + "a" + ", 0)" * 30, "30 levels of nesting, and the limit is 16"),
        ("CASE WHEN a THEN " * 30 + "1" + " END" * 30, "30 levels of nesting"),
        ("a OR " + "NOT " * 290 + "a", "SQL expression"),
    ],
    ids=["characters", "terms", "brackets", "cases", "prefixes"],
)
def test_a_huge_expression_is_refused(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        parse_expression(text)
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+".join("x" * 150), 300),
        ("/".join("x" + "1" * 250), 2),
        (" OR ".join(["x"] * 150), 1),
        ("NULLIF(" * 16 + "x" + ", 0)" * 16, 2),
        ("(" * 16 + "x" + " BETWEEN 1 AND 2)" * 16, 1),
        (f"x IN ({', '.join(map(str, range(3000)))})", 1),
    ],
    ids=["sum", "quotient", "or", "calls", "ranges", "list"],
)
def test_an_expression_at_the_limit_is_evaluated(column, text, expected):
    assert column([2]).numbers(text).tolist() == [expected]


@pytest.mark.parametrize(
    ("section", "values"),
    [
        *[(RankerShape, {key: 10**9}) for key in ("dimension", "cross_layers", "cross_rank")],
        *[(RankerShape, {"hidden": sizes}) for sizes in ([10**9], [8] * 1000)],
        *[(Features, {key: 10**12}) for key in ("max_tags", "max_ids", "text_dimensions")],
        (Features, {"numeric": [f"c{n}" for n in range(10_000)]}),
        *[(Training, {key: 10**20}) for key in ("batch_size", "sample_rows", "seed")],
        (Training, {"learning_rate": 1e9}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_an_absurd_size_in_a_config_is_refused_with_the_limit(section, values):
    with pytest.raises(ConfigError, match=r"(less than( or equal to)?|at most|limit of) \d"):
        section.parse(values, "config")


def test_messages_spell_out_a_cell_s_escape_codes(column, tmp_path):
    with pytest.raises(DataError) as caught:
        column(["\x1b]0;title\x07\x9b2J\r\u202e"]).numbers("x")
    assert r"\u001b]0;title\u0007\u009b2J\u000d\u202e" in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(SystemExit, match=r"\\u001b\[2J\.csv: no such file"):
        main(["init", str(tmp_path / "\x1b[2J.csv"), "--out", str(tmp_path / "c.toml")])
