"""Giving each mention of a column in a SQL expression the type that its use asks for.

The result is SQL over typed columns, for Polars to evaluate. Only the operators and functions that
are listed here get through, so no aggregate, window or subquery can read another row. Times and
intervals are numbers of seconds.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlglot import ErrorLevel, exp

from hedgerank.core.errors import ConfigError
from hedgerank.io.sql_checks import Input, Use, invalid_expression
from hedgerank.io.sql_syntax import column_name, syntax_tree

_Kind = Literal[Use, "flag", "duration"]
_Node = exp.Expr
_Operators = dict[type[_Node], str]


class _Signature(NamedTuple):
    result: _Kind
    arguments: tuple[_Kind, ...]  # the last stands for any further ones


def _functions(names: str, result: _Kind, *arguments: _Kind) -> dict[str, _Signature]:
    return dict.fromkeys(names.split(), _Signature(result, arguments))


_FUNCTIONS = {
    **_functions("ABS CBRT CEIL CEILING DIV EXP FLOOR LN LOG LOG2 LOG10", "number", "number"),
    **_functions("LOG1P MOD PI POW POWER ROUND SIGN SQRT TRUNC TRUNCATE", "number", "number"),
    **_functions("ACOS ASIN ATAN ATAN2 COS COT DEGREES RADIANS SIN TAN", "number", "number"),
    **_functions("LENGTH CHAR_LENGTH OCTET_LENGTH STRPOS ARRAY_LENGTH", "number", "text"),
    **_functions("LOWER UPPER INITCAP TRIM LTRIM RTRIM REPLACE REVERSE", "text", "text"),
    **_functions("CONCAT CONCAT_WS STRING_TO_ARRAY", "text", "text"),
    **_functions("LEFT RIGHT SUBSTR SUBSTRING", "text", "text", "number"),
    **_functions("SPLIT_PART", "text", "text", "text", "number"),
    **_functions("STARTS_WITH ENDS_WITH REGEXP_LIKE ARRAY_CONTAINS", "flag", "text"),
}
_CHOOSERS = {"COALESCE", "IFNULL", "NULLIF", "GREATEST", "LEAST"}  # give one of their arguments

_LOGIC: _Operators = {exp.And: "AND", exp.Or: "OR", exp.Xor: "XOR"}
_ARITHMETIC: _Operators = {
    **{exp.Add: "+", exp.Sub: "-", exp.Mul: "*"},
    **{exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%"},
}
_BITWISE: _Operators = {exp.BitwiseAnd: "&", exp.BitwiseOr: "|"}
_NULL_SAFE: _Operators = {
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
_EQUALITY: _Operators = {exp.EQ: "=", exp.NEQ: "<>", **_NULL_SAFE}
_ORDER: _Operators = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_MATCHING: _Operators = {
    **{exp.Like: "LIKE", exp.ILike: "ILIKE", exp.StartsWith: "^@"},
    **{exp.RegexpLike: "~", exp.RegexpILike: "~*"},
}
_CONDITIONS = (*_LOGIC, *_EQUALITY, *_ORDER, *_MATCHING, exp.Not, exp.Is, exp.In, exp.Between)

_SECONDS = {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_SECONDS["week"] = 7 * _SECONDS["day"]
_SPAN = re.compile(rf"\s*(-?\d+(?:\.\d+)?)\s*({'|'.join(_SECONDS)})s?,?\s*")


class Step(NamedTuple):
    """A column to compute, which later steps can name. With `is_number`, NaN counts as missing."""

    name: str
    sql: str
    is_number: bool


class TypedSql:
    """An expression as steps over typed columns. The last step gives its value.

    Each operation is a step of its own, because Polars copies the arguments of some, which would
    double the work at each level of nesting.

    Attributes:
        inputs: The columns that it reads, by their names in the steps.
        times: The times that it spells out, by their names in the steps.
        required: The columns that leave the result unknown where they are missing.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.inputs: dict[str, Input] = {}
        self.times: dict[str, datetime] = {}
        self.steps: list[Step] = []
        tree = syntax_tree(text)
        try:
            self._step(self._sql(tree, "number"), "number")
        except RecursionError:
            raise invalid_expression(text, "it is nested too deeply") from None
        mentions = list(_mentions(tree))
        handled = {name for node, name in mentions if _is_null_aware(node)}
        self.required = {name for node, name in mentions if not _is_in_branch(node)} - handled

    def _sql(self, node: _Node, wanted: _Kind) -> str:
        """SQL for the node. Columns that nothing else gives a type take the wanted one."""
        while isinstance(node, exp.Paren):
            node = node.this
        if isinstance(node, _CONDITIONS):
            condition = self._step(self._condition(node), "flag")
            return condition if wanted == "flag" else f"CAST({condition} AS DOUBLE)"
        if wanted == "flag":
            return f"CAST({self._sql(node, 'number')} AS BOOLEAN)"
        if (name := column_name(node)) is not None:
            read = Input(name, "number" if wanted == "duration" else wanted)
            known = (alias for alias, each in self.inputs.items() if each == read)
            alias = next(known, f"input_{len(self.inputs)}")
            self.inputs[alias] = read
            return alias
        if isinstance(node, exp.Literal | exp.Boolean | exp.Null | exp.Interval):
            return self._constant(node, wanted)
        if isinstance(node, exp.Neg):
            return f"- {self._sql(node.this, 'duration' if wanted == 'duration' else 'number')}"
        if type(node) in _ARITHMETIC:
            return self._arithmetic(node, wanted)
        if type(node) in _BITWISE:
            sides = (f"TRY_CAST({side} AS BIGINT)" for side in self._each(_sides(node), "number"))
            return self._step(f" {_BITWISE[type(node)]} ".join(sides), "number")
        if isinstance(node, exp.DPipe):
            return self._step(" || ".join(self._each(_sides(node), "text")), "text")
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if isinstance(node, exp.Case):
            return self._case(node, _kind(node) or wanted)
        if isinstance(node, exp.Anonymous):
            return self._function(node, wanted)
        raise self._unknown(node)

    def _each(self, nodes: Sequence[_Node], wanted: _Kind) -> list[str]:
        return [self._sql(node, wanted) for node in nodes]

    def _step(self, sql: str, kind: _Kind) -> str:
        self.steps.append(Step(f"step_{len(self.steps)}", sql, kind not in ("text", "key", "flag")))
        return self.steps[-1].name

    def _unknown(self, node: _Node) -> ConfigError:
        part = node.sql(dialect="postgres", unsupported_level=ErrorLevel.IGNORE)
        cause = f"{part[:60]} is not among the operations on one row that docs/files.md lists"
        return invalid_expression(self._text, cause)

    def _condition(self, node: _Node) -> str:
        operator = type(node)
        if operator in _LOGIC:
            return f" {_LOGIC[operator]} ".join(self._each(_sides(node), "flag"))
        if isinstance(node, exp.Not):
            return f"NOT {self._sql(node.this, 'flag')}"
        negation = "NOT " * bool(node.args.get("negate"))
        if operator in _MATCHING:
            return negation + f" {_MATCHING[operator]} ".join(self._each(_sides(node), "text"))
        if isinstance(node, exp.Is):
            if isinstance(node.expression, exp.Boolean):
                return f"{self._sql(node.this, 'flag')} IS {negation}{node.expression.sql()}"
            if not isinstance(node.expression, exp.Null):
                raise self._unknown(node)
            return f"{self._sql(node.this, _kind(node.this) or 'key')} IS {negation}NULL"
        if isinstance(node, exp.In):
            if not node.expressions:
                raise self._unknown(node)
            value, *options = self._compared([node.this, *node.expressions], ordered=False)
            return f"{value} IN ({', '.join(options)})"
        if isinstance(node, exp.Between):
            if node.args.get("symmetric"):
                raise self._unknown(node)
            bounds = node.args["low"], node.args["high"]
            value, low, high = self._compared([node.this, *bounds], ordered=True)
            return f"{value} BETWEEN {low} AND {high}"
        sides = self._compared(_sides(node), ordered=operator in _ORDER)
        return f" {(_EQUALITY | _ORDER)[operator]} ".join(sides)

    def _compared(self, nodes: Sequence[_Node], *, ordered: bool) -> list[str]:
        """SQL for values that are compared with one another, and so need one type."""
        if ordered and any(map(_written_time, nodes)):
            return self._each(nodes, "time")
        keys = not ordered and all(map(column_name, nodes))
        return self._each(nodes, _common_kind(nodes) or ("key" if keys else "number"))

    def _constant(self, node: _Node, wanted: _Kind) -> str:
        if isinstance(node, exp.Boolean):
            return str(int(node.this))
        if isinstance(node, exp.Interval):
            span = f"{node.name} {node.text('unit')}".lower()
            if _SPAN.sub("", span):
                cause = "give an INTERVAL in weeks, days, hours, minutes or seconds"
                raise invalid_expression(self._text, cause)
            return repr(sum(float(size) * _SECONDS[unit] for size, unit in _SPAN.findall(span)))
        if wanted == "time" and (time := _written_time(node)):
            self.times[alias := f"time_{len(self.times)}"] = time
            return alias
        return node.sql()

    def _arithmetic(self, node: _Node, wanted: _Kind) -> str:
        """A duration is a time less a time, and a time is a time plus or less a duration."""
        sides, operator = _sides(node), _ARITHMETIC[type(node)]
        kinds = [_kind(side) for side in sides]
        uses: list[_Kind] = ["number", "number"]
        if operator in "+-" and "duration" in kinds:
            uses = ["duration" if wanted == "duration" else "time"] * 2
        elif operator == "-" and (wanted == "duration" or "time" in kinds):
            uses = ["time", "time"]
        elif operator in "+-" and wanted == "time":
            uses = ["time", "number"]
        elif "duration" in kinds and operator != "*":
            uses = ["duration", "duration"]
        left, right = map(self._sql, sides, uses, strict=False)
        return self._step(f"{left} {operator} {right}", "number")

    def _cast(self, node: exp.Cast) -> str:
        kind, target = _kind(node), node.to.this
        if kind == "time" and (target != exp.DataType.Type.DATE or _written_time(node.this)):
            return self._sql(node.this, "time")
        if kind == "text":
            return f"CAST({self._sql(node.this, 'text')} AS TEXT)"
        if target == exp.DataType.Type.BOOLEAN:
            return f"CAST({self._sql(node.this, 'flag')} AS DOUBLE)"
        if target not in exp.DataType.NUMERIC_TYPES:
            raise self._unknown(node)
        if isinstance(node, exp.TryCast):
            number = f"TRY_CAST({self._sql(node.this, 'key')} AS DOUBLE)"
        else:
            number = f"CAST({self._sql(node.this, 'number')} AS DOUBLE)"
        whole = target in exp.DataType.INTEGER_TYPES
        return self._step(f"TRY_CAST({number} AS BIGINT)", "number") if whole else number

    def _case(self, node: exp.Case, kind: _Kind) -> str:
        branches = []
        for branch in node.args["ifs"]:
            test = branch.this
            if node.this is not None:
                test = exp.EQ(this=node.this.copy(), expression=test.copy())
            condition, value = self._sql(test, "flag"), self._sql(branch.args["true"], kind)
            branches.append(f"WHEN {condition} THEN {value}")
        otherwise = self._sql(node.args.get("default") or exp.Null(), kind)
        return self._step(f"CASE {' '.join(branches)} ELSE {otherwise} END", kind)

    def _function(self, node: exp.Anonymous, wanted: _Kind) -> str:
        name, arguments = node.name.upper(), node.expressions
        kind = _kind(node) or wanted
        if name in _CHOOSERS or (name == "ABS" and wanted == "duration"):
            kind = "duration" if name == "ABS" else kind
            uses: Sequence[_Kind] = [kind]
        elif name == "IF":
            uses = ["flag", kind]
        elif name in _FUNCTIONS:
            uses = _FUNCTIONS[name].arguments
        else:
            raise self._unknown(node)
        typed = [self._sql(each, uses[min(i, len(uses) - 1)]) for i, each in enumerate(arguments)]
        return self._step(f"{name}({', '.join(typed)})", kind)


def _sides(node: _Node) -> list[_Node]:
    return [node.this, node.expression]


def _kind(node: _Node) -> _Kind | None:
    """What the node gives, or None if that depends on how its columns are read."""
    node = node.unnest()
    if column_name(node) is not None or isinstance(node, exp.Null):
        return None
    if node.is_string or isinstance(node, exp.DPipe):
        return "text"
    if isinstance(node, exp.Interval):
        return "duration"
    if isinstance(node, exp.Cast) and node.to.this in exp.DataType.TEMPORAL_TYPES:
        return "time"
    if isinstance(node, exp.Cast) and node.to.this in exp.DataType.TEXT_TYPES:
        return "text"
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        kinds = [_kind(side) for side in _sides(node)]
        if "duration" in kinds:
            alone = isinstance(node, exp.Mul) or kinds[0] == kinds[1]
            return "duration" if alone else "time"
    if isinstance(node, exp.Case):
        values = [branch.args["true"] for branch in node.args["ifs"]]
        return _common_kind([*values, node.args.get("default") or exp.Null()])
    if isinstance(node, exp.Anonymous):
        name = node.name.upper()
        if name in _CHOOSERS or name == "IF":
            return _common_kind(node.expressions[name == "IF" :])
        if name in _FUNCTIONS and _FUNCTIONS[name].result == "text":
            return "text"
    return "number"


def _common_kind(nodes: Sequence[_Node]) -> _Kind | None:
    kinds = set(map(_kind, nodes))
    order: tuple[_Kind, ...] = ("time", "duration", "text", "number")
    return next((kind for kind in order if kind in kinds), None)


def _written_time(node: _Node) -> datetime | None:
    """The time, if the node is text such as '2025-01-31' or '2025-01-31 18:00+01:00'."""
    if node.is_string and re.match(r"\d{4}-\d\d-\d\d", node.name):
        try:
            return datetime.fromisoformat(node.name)
        except ValueError:
            return None
    return None


def _mentions(tree: _Node) -> Iterator[tuple[_Node, str]]:
    for node in tree.walk(prune=lambda node: column_name(node) is not None):
        if (name := column_name(node)) is not None:
            yield node, name


def _lineage(node: _Node | None) -> Iterator[_Node]:
    """The node, and each node that it is part of."""
    while node is not None:
        yield node
        node = node.parent


def _is_call(node: _Node | None, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.upper() in names


def _is_null_aware(mention: _Node) -> bool:
    """Whether the expression itself says what a missing value means here."""
    return any(
        isinstance(node, (exp.Is, *_NULL_SAFE)) or _is_call(node, "COALESCE", "IFNULL")
        for node in _lineage(mention)
    )


def _is_in_branch(mention: _Node) -> bool:
    """Whether the mention lies in a branch of a CASE or IF, which may not be taken."""
    return any(
        node.arg_key in ("true", "default") or (_is_call(node.parent, "IF") and bool(node.index))
        for node in _lineage(mention)
    )
