"""SQL expressions over raw columns.

A CSV file has no types, so each mention of a column takes its type from how it is used. That makes
the result the same whatever the format.
"""

import io
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import ConfigError

# A "key" is compared with another column or tested for null, so it may be a number or text.
Use = Literal["number", "text", "key"]
Node = Any

_ACROSS_ROWS = {"Agg", "Over", "Window", "Len", "Sort", "SortBy", "SubPlan", "Selector"}
_COMPARISONS = {"Eq", "NotEq", "EqValidity", "NotEqValidity"}
_LOGIC = {"And", "Or", "Xor", "LogicalAnd", "LogicalOr"}
_NULL_AWARE = ("IsNull", "IsNotNull", "Coalesce", "FillNull", "Validity")


def expression_columns(text: str) -> list[str]:
    """The columns that an expression reads, in the order of their first mention."""
    return list(dict.fromkeys(name for name, _ in parse_expression(text).inputs))


@lru_cache(maxsize=256)
def parse_expression(text: str) -> "Expression":
    """The parsed expression; a ConfigError if it is not valid."""
    return Expression(text)


class Expression:
    """An expression whose value depends on its own row alone."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.inputs: list[tuple[str, Use]] = []
        self._needed: set[str] = set()
        self._null_aware: set[str] = set()
        try:
            tree = _tree(pl.sql_expr(text))
            if "Alias" in tree:
                raise self._invalid("two names follow each other")
            self._expression = _expression(self._typed(tree, "number", self._needed))
        except pl.exceptions.PolarsError as error:
            raise self._invalid(error) from None

    def evaluate(self, read: Callable[[str, Use], pl.Series], rows: int) -> NDArray[np.float64]:
        """The value for each row, given a way to read columns; NaN where an input is missing."""
        columns = [read(*each).alias(str(place)) for place, each in enumerate(self.inputs)]
        frame = pl.DataFrame(columns or {"": np.zeros(rows)})
        try:
            values = frame.with_columns(value=self._expression.cast(pl.Float64))["value"]
        except pl.exceptions.PolarsError as error:
            raise self._invalid(error) from None
        result = values.to_numpy(writable=True)
        for (name, _), column in zip(self.inputs, columns, strict=True):
            if column.has_nulls() and name in self._needed - self._null_aware:
                result[column.is_null().to_numpy()] = np.nan
        return result

    def _invalid(self, cause: object) -> ConfigError:
        cause = str(cause).partition("\n")[0]
        return ConfigError(
            f"`{self._text}` is neither a column nor a valid SQL expression ({cause}). Put text "
            "in 'single quotes', and column names with spaces or hyphens in \"double quotes\"."
        )

    def _typed(self, node: Node, use: Use, seen: set[str]) -> Node:
        """The tree with its columns numbered by name and use. Their names are added to `seen`."""
        if (name := _column_name(node)) is not None:
            if (name, use) not in self.inputs:
                self.inputs.append((name, use))
            seen.add(name)
            return {"Column": str(self.inputs.index((name, use)))}
        if isinstance(node, list):
            return [self._typed(each, use, seen) for each in node]
        if not isinstance(node, dict) or "Literal" in node:
            return node
        if _ACROSS_ROWS & node.keys():
            raise self._invalid("it may use only its own row")
        if "BinaryExpr" in node:
            return {"BinaryExpr": self._binary(node["BinaryExpr"], seen)}
        if "Ternary" in node:
            case = node["Ternary"]
            test = _flag(self._typed(case["predicate"], "number", seen))
            # A branch that is not taken may be missing.
            branches = {side: self._typed(case[side], use, set()) for side in ("truthy", "falsy")}
            return {"Ternary": {"predicate": test, **branches}}
        if "Function" in node:
            return self._function(node["Function"], use, seen)
        if "Cast" in node:
            use = "text" if node["Cast"]["dtype"] == {"Literal": "String"} else "number"
        return {key: self._typed(value, use, seen) for key, value in node.items()}

    def _binary(self, node: Node, seen: set[str]) -> Node:
        sides = [node["left"], node["right"]]
        use: Use = "text" if any(map(_is_text, sides)) else "number"
        if node["op"] in _COMPARISONS and all(map(_column_name, sides)):
            use = "key"
        sides = self._typed(sides, use, self._null_aware if "Validity" in node["op"] else seen)
        left, right = map(_flag, sides) if node["op"] in _LOGIC else sides
        return {**node, "left": left, "right": right}

    def _function(self, node: Node, use: Use, seen: set[str]) -> Node:
        function = json.dumps(node["function"])
        if "StringExpr" in function or any(map(_is_text, node["input"])):
            use = "text"
        elif "IsNull" in function or "IsNotNull" in function:
            use = "key" if _column_name(node["input"][0]) else "number"
        elif "Coalesce" not in function:
            use = "number"
        if any(word in function for word in _NULL_AWARE):
            seen = self._null_aware
        typed = {"Function": {**node, "input": self._typed(node["input"], use, seen)}}
        if "Div" in function:  # Polars holds 0 / 0 to be greater than any number
            return _tree(_expression(typed).cast(pl.Float64).fill_nan(None))
        return typed


def _tree(expression: pl.Expr) -> Node:
    return json.loads(expression.meta.serialize(format="json"))


def _expression(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def _flag(node: Node) -> Node:
    return _tree(_expression(node).cast(pl.Boolean))


def _column_name(node: Node) -> str | None:
    """The name, if the node is a column. SQL reads ``item.age`` as a field; here it is a name."""
    match node:
        case {"Column": str(name)}:
            return name
        case {"Function": {"input": [inner], "function": {"StructExpr": {"FieldByName": field}}}}:
            return f"{_column_name(inner)}.{field}"
    return None


def _is_text(node: Node) -> bool:
    """Whether the node gives text, or a list of texts."""
    if _column_name(node):
        return False
    expression = _expression(node)
    for dtype in (pl.Float64, pl.String):
        frame = pl.DataFrame(schema=dict.fromkeys(expression.meta.root_names(), dtype))
        try:
            return frame.select(expression).dtypes[0] in (pl.String, pl.List(pl.String))
        except pl.exceptions.PolarsError:
            continue
    return False
