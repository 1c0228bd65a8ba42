"""A policy's SQL expressions, compiled once to NumPy operations.

Polars, which evaluates labels, needs a few hundred microseconds for a call however few the rows
are. So arithmetic, logic, comparisons and tests for equal text become NumPy calls here. Any other
part, such as LIKE or a date, is left to the code that evaluates labels.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np
import polars as pl
from sqlglot import exp

from hedgerank.core.arrays import Array
from hedgerank.core.errors import ConfigError
from hedgerank.core.keys import MISSING, Matching, keys_of_values, plain_text
from hedgerank.io.expressions import Use, parse_expression
from hedgerank.io.sql_checks import Input
from hedgerank.io.sql_syntax import column_name, syntax_tree
from hedgerank.policy import operations
from hedgerank.policy.fields import CandidateField, FieldValues
from hedgerank.policy.when import is_among

_Operation = Callable[[FieldValues], Array]
_Node = exp.Expr

_LARGEST_EXACT = 2**53  # floats cannot tell larger whole numbers apart


class ColumnTypes(Protocol):
    """What a model knows of the columns that an expression names."""

    timezone: str

    def is_number(self, name: str) -> bool:
        """Whether it is a numeric signal or feature."""

    def is_category(self, name: str) -> bool:
        """Whether it is an id, or a categorical or tag feature."""

    def matching(self, name: str) -> Matching:
        """Which spellings of its values are one value."""


class CompiledExpression:
    """One expression of a policy. Raises a ConfigError if a label could not be written so.

    Args:
        text: The SQL.
        types: Of the columns that it may name.

    Attributes:
        fields: The columns that it reads.
    """

    def __init__(self, text: str, types: ColumnTypes) -> None:
        parse_expression(text)
        self._types = types
        self.fields: list[CandidateField] = []
        self._operation = self._number_or_polars(syntax_tree(text), text)

    def evaluate(self, values: FieldValues) -> Array:
        """Its value for each row, or one for all. Call it under ``np.errstate(all="ignore")``."""
        return self._operation(values)

    def _number_or_polars(self, node: _Node, text: str | None = None) -> _Operation:
        """The value of a node whose type does not depend on what surrounds it."""
        known = len(self.fields)
        try:
            return self._number(node, whole=True)
        except _NotCompiledError:
            del self.fields[known:]
            return self._with_polars(text or _sql_of(node))

    def _number(self, node: _Node, *, whole: bool = False) -> _Operation:
        node = node.unnest()
        if (name := column_name(node)) is not None:
            return self._field(CandidateField(name, "number"))
        if (constant := _constant(node)) is not None:
            array = np.array([constant])
            return lambda _: array
        if isinstance(node, exp.Predicate | exp.Connector | exp.Not):
            return self._condition(node) if whole else self._number_or_polars(node)
        if isinstance(node, exp.Neg):
            return _applied(np.negative, self._number(node.this))
        if type(node) in operations.ARITHMETIC:
            return _applied(operations.ARITHMETIC[type(node)], *map(self._number, _sides(node)))
        if isinstance(node, exp.Case):
            return self._case(node)
        if isinstance(node, exp.Anonymous):
            return self._function(node.name.upper(), node.expressions)
        raise _NotCompiledError

    def _flag(self, node: _Node) -> _Operation:
        """1 where the node is true or a number other than 0."""
        value = self._number_or_polars(node)
        if isinstance(node.unnest(), exp.Predicate | exp.Connector | exp.Not):
            return value
        return _applied(lambda number: np.abs(np.sign(number)), value)

    def _condition(self, node: _Node) -> _Operation:
        if node.args.get("negate"):  # as in IS NOT NULL
            positive = node.copy()
            positive.set("negate", None)
            return _applied(operations.negation, self._condition(positive))
        if isinstance(node, exp.Not):
            return _applied(operations.negation, self._flag(node.this))
        if isinstance(node, exp.And | exp.Or):
            connect = (
                operations.conjunction if isinstance(node, exp.And) else operations.disjunction
            )
            return _folded(connect, [self._flag(part) for part in node.flatten()])
        if isinstance(node, exp.Is):
            return self._is(node.this.unnest(), node.expression)
        if isinstance(node, exp.EQ):
            return self._equal(*_sides(node))
        if isinstance(node, exp.NEQ):
            return _applied(operations.negation, self._equal(*_sides(node)))
        if isinstance(node, exp.In):
            return self._among(node.this.unnest(), [each.unnest() for each in node.expressions])
        if isinstance(node, exp.Between):
            parts = node.this, node.args["low"], node.args["high"]
            return _applied(operations.between, *map(self._number, parts))
        if type(node) in operations.ORDER:
            return _applied(
                partial(operations.compared, operations.ORDER[type(node)]),
                *map(self._number, _sides(node)),
            )
        raise _NotCompiledError

    def _is(self, node: _Node, what: _Node) -> _Operation:
        if isinstance(what, exp.Boolean):
            return _applied(lambda flag: (flag == what.this) * 1.0, self._flag(node))
        name = column_name(node)
        if name is not None and not self._types.is_number(name):
            return _applied(lambda keys: 1.0 - operations.known(keys), self._keys(name))
        if isinstance(node, exp.Anonymous | exp.Case):
            raise _NotCompiledError  # it may choose between texts
        return _applied(lambda number: np.isnan(number) * 1.0, self._number(node))

    def _equal(self, left: _Node, right: _Node) -> _Operation:
        names = [name for name in (column_name(left), column_name(right)) if name is not None]
        if len(names) == 2 and not any(map(self._types.is_number, names)):
            matching = max(map(self._types.matching, names))
            return _applied(operations.share_a_key, *(self._keys(name, matching) for name in names))
        left, right = (right, left) if column_name(right) is not None else (left, right)
        if _literal(right) is not None:
            return self._among(left, [right])
        return _applied(
            partial(operations.compared, operator.eq), self._number(left), self._number(right)
        )

    def _among(self, node: _Node, options: Sequence[_Node]) -> _Operation:
        literals, name = [_literal(option) for option in options], column_name(node)
        if None in literals:
            raise _NotCompiledError
        if name is not None and self._compares_keys(name, literals):
            keys = list(keys_of_values(literals, self._types.matching(name)))
            return _applied(
                lambda own: operations.or_null(is_among(own, keys), operations.known(own)),
                self._keys(name),
            )
        if str in map(type, literals):
            raise _NotCompiledError
        numbers = np.array(literals, np.float64).tolist()
        return _applied(
            lambda own: operations.or_null(is_among(own, numbers), own == own), self._number(node)
        )

    def _compares_keys(self, name: str, literals: Sequence[Any]) -> bool:
        """Whether to compare a column with constants by their keys, and not as numbers or text."""
        texts = [literal for literal in literals if isinstance(literal, str)]
        if self._types.is_number(name):
            for text in texts:
                raise ConfigError(f"it compares the number \"{name}\" with the text '{text}'.")
            return False
        keys = keys_of_values(texts, self._types.matching(name))
        nulls = [text for text, key in zip(texts, keys, strict=True) if key == MISSING]  # as 'NA'
        if self._types.is_category(name):
            for text in nulls:
                raise ConfigError(f"the model reads '{text}' in \"{name}\" as null. Use IS NULL.")
            return True
        if texts:
            return not nulls
        return any(isinstance(each, int) and abs(each) >= _LARGEST_EXACT for each in literals)

    def _case(self, node: exp.Case) -> _Operation:
        if node.this is not None:
            tests = [
                exp.EQ(this=node.this.copy(), expression=b.this.copy()) for b in node.args["ifs"]
            ]
        else:
            tests = [branch.this for branch in node.args["ifs"]]
        value = self._number(node.args.get("default") or exp.Null())
        for test, branch in reversed(list(zip(tests, node.args["ifs"], strict=True))):
            value = _applied(
                operations.choice, self._flag(test), self._number(branch.args["true"]), value
            )
        return value

    def _function(self, name: str, arguments: Sequence[_Node]) -> _Operation:
        if name in operations.OF_MANY:
            return _folded(operations.OF_MANY[name], [self._number(each) for each in arguments])
        if name == "IF":
            return _applied(
                operations.choice, self._flag(arguments[0]), *map(self._number, arguments[1:])
            )
        if function := operations.FUNCTIONS.get((name, len(arguments))):
            return _applied(function, *map(self._number, arguments))
        raise _NotCompiledError

    def _keys(self, name: str, matching: Matching | None = None) -> _Operation:
        own = matching is None or matching == self._types.matching(name)
        return self._field(CandidateField(name, "key", None if own else matching))

    def _field(self, field: CandidateField) -> _Operation:
        self.fields.append(field)
        return operator.itemgetter(field)

    def _with_polars(self, text: str) -> _Operation:
        expression, timezone = parse_expression(text), self._types.timezone
        fields = [
            CandidateField(n, "text" if use == "key" else use) for n, use in expression.inputs
        ]
        self.fields += fields

        def evaluate(values: FieldValues) -> Array:
            # Each distinct row counts once, so a long text that many candidates share is cheap.
            columns = np.broadcast_arrays(*(values[field] for field in fields))
            rows = list(zip(*(column.tolist() for column in columns), strict=True)) or [()]
            places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
            distinct = dict(zip(expression.inputs, zip(*places, strict=True), strict=True))
            results = expression.evaluate(
                lambda name, use: _series(distinct[Input(name, use)], use),
                len(places),
                timezone=timezone,
                spread_missing=False,
            )
            return results.take([places[row] for row in rows])

        return evaluate


class _NotCompiledError(Exception):
    """A node has no NumPy form, so a larger part of the expression is left to Polars."""


def _sql_of(node: _Node) -> str:
    """The text of a node, if it reads back as the same tree."""
    text = node.sql(dialect="postgres")
    try:
        if syntax_tree(text) == node:
            return text
    except ConfigError:
        pass
    raise _NotCompiledError


def _series(values: Sequence[Any], use: Use) -> pl.Series:
    if use == "text":
        return pl.Series(values, dtype=pl.String, strict=False)
    if use == "key":
        return pl.Series([plain_text(value) or None for value in values], dtype=pl.String)
    return pl.Series(np.array(values) / (1000 if use == "time" else 1), nan_to_null=True)


def _sides(node: _Node) -> tuple[_Node, _Node]:
    return node.this.unnest(), node.expression.unnest()


def _literal(node: _Node) -> str | float | None:
    """The text or number that a node spells out, if it does. Whole numbers stay exact."""
    if node.is_string:
        return node.name
    if isinstance(node, exp.Boolean):
        return int(node.this)
    if node.is_number:
        return int(node.to_py()) if node.is_int else float(node.to_py())
    return None


def _constant(node: _Node) -> float | None:
    if isinstance(node, exp.Null):
        return np.nan
    literal = _literal(node)
    return None if literal is None or isinstance(literal, str) else float(str(literal))


def _applied(function: Callable[..., Array], *arguments: _Operation) -> _Operation:
    return lambda values: function(*[argument(values) for argument in arguments])


def _folded(function: Callable[[Array, Array], Array], parts: Sequence[_Operation]) -> _Operation:
    return lambda values: reduce(function, (part(values) for part in parts))
