"""Compiled expressions give what Polars gives."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerank import ConfigError
from hedgerank.core.keys import Matching, keys_of_values
from hedgerank.io.expressions import parse_expression
from hedgerank.policy.compiled_expressions import CompiledExpression

NUMBERS, TEXTS = [None, -2.5, -1.0, 0.0, 1.0, 3.0], [None, "red", "blue"]
TABLE = (
    pl.DataFrame({"a": NUMBERS})
    .join(pl.DataFrame({"b": NUMBERS}), how="cross")
    .join(pl.DataFrame({"colour": TEXTS}), how="cross")
    .join(pl.DataFrame({"taste": TEXTS}), how="cross")
)


class Types:
    timezone = "UTC"

    def is_number(self, name):
        return name in ("a", "b")

    def is_category(self, name):
        return name == "colour"

    def matching(self, name):
        return Matching.ID


def compiled(text, table=TABLE):
    expression = CompiledExpression(text, Types())
    values = {
        field: keys_of_values(table[field.name].to_list())
        if field.use == "key"
        else table[field.name].to_numpy()
        for field in expression.fields
    }
    with np.errstate(all="ignore"):
        return np.broadcast_to(expression.evaluate(values), len(table))


def with_polars(text):
    def read(name, use):
        return TABLE[name].cast(pl.Float64 if use == "number" else pl.String)

    return parse_expression(text).evaluate(read, len(TABLE), spread_missing=False)


LEAVES = ["a", "b", '"a"', "0", "2", "0.5", "-1", "TRUE"]
TEXT_TESTS = [
    *("(colour = 'red')", "('blue' <> taste)", "(colour = taste)", "(taste IS NULL)"),
    *("(colour NOT IN ('red', 'green'))", "(taste LIKE 'r%')", "(UPPER(colour) = 'RED')"),
    *("(COALESCE(taste, 'red') = colour)", "(taste ~* '^B')", "LENGTH(taste)"),
]
OPERATORS = ["+", "-", "*", "/", "%", "=", "<>", "<", "<=", ">", ">=", "AND", "OR"]
FORMS = [
    *(f"({{}} {operator} {{}})" for operator in OPERATORS),
    *(f"{name}({{}})" for name in ("ABS", "CEIL", "FLOOR", "EXP", "SIGN", "SQRT", "ROUND")),
    *(f"{name}({{}})" for name in ("LN", "LOG1P", "LOG2", "LOG10", "CBRT")),
    *(f"{name}({{}}, {{}})" for name in ("COALESCE", "NULLIF", "GREATEST", "LEAST", "POWER")),
    *("(- {})", "(NOT {})", "({} IS NULL)", "({} IS NOT NULL)", "({} IS TRUE)"),
    *("({} IS NOT FALSE)", "({} IN (0, 1, -1))", "({} NOT BETWEEN {} AND {})"),
    *("({} BETWEEN {} AND {})", "IF({}, {}, {})", "CASE WHEN {} THEN {} END"),
    *("CASE WHEN {} THEN {} ELSE {} END", "CASE {} WHEN 1 THEN {} WHEN 0 THEN {} END"),
    "({} IS DISTINCT FROM {})",
]


@st.composite
def expressions(draw, depth=3):
    if not draw(st.integers(0, depth)):
        return draw(st.sampled_from(LEAVES) | st.sampled_from(TEXT_TESTS))
    form = draw(st.sampled_from(FORMS))
    return form.format(*(draw(expressions(depth - 1)) for _ in range(form.count("{}"))))


@given(expressions())
@settings(max_examples=150)
def test_any_expression_agrees_with_polars(text):
    np.testing.assert_allclose(compiled(text), with_polars(text), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_every_operation_agrees_with_polars_on_every_pair_of_values(form):
    text = form.format("a", "b", "1")
    np.testing.assert_allclose(compiled(text), with_polars(text), rtol=1e-12)


def test_the_usual_rules_never_call_polars(monkeypatch):
    text = "a * LN(b) + (colour = taste OR taste IN ('x', 'y') AND NOT COALESCE(a, 0) > 1)"
    expected = with_polars(text)
    monkeypatch.setattr(pl.LazyFrame, "collect", None)
    np.testing.assert_allclose(compiled(text), expected)


def test_a_null_is_unknown_and_not_false():
    table = pl.DataFrame({"a": [None, None, 0.0], "b": [1.0, 0.0, 0.0]})
    np.testing.assert_array_equal(compiled("a = 0 OR b", table), [1, np.nan, 1])
    np.testing.assert_array_equal(compiled("NOT (a > 0 AND b)", table), [np.nan, 1, 1])


def test_long_ids_and_text_that_looks_missing_are_compared_exactly():
    table = pl.DataFrame({"shop": [str(2**53), str(2**53 + 1), "NA"]})
    assert compiled(f"shop = {2**53 + 1}", table)[:2].tolist() == [0, 1]
    assert compiled("shop = 'NA'", table).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "text", ["SUM(a)", "a +", "a = 'x'", "a" + " + a" * 20_000, "(" * 30 + "a"], ids=len
)
def test_what_cannot_be_evaluated_is_refused(text):
    with pytest.raises(ConfigError):
        CompiledExpression(text, Types())


def test_the_longest_allowed_expression_compiles():
    np.testing.assert_array_equal(compiled(" + ".join(["a"] * 150)), TABLE["a"] * 150)
