"""The syntax tree of a SQL expression, in the dialect that Polars reads."""

from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.parsers.postgres import PostgresParser

from hedgerank.io.sql_checks import check_size, invalid_expression


class _RowSql(Postgres):
    """PostgreSQL's grammar, where each function keeps its own name and `like` can be a column."""

    class Tokenizer(Postgres.Tokenizer):
        IDENTIFIERS: ClassVar = ['"', "`"]
        KEYWORDS: ClassVar = Postgres.Tokenizer.KEYWORDS | {
            "//": TokenType.DIV,
            "<=>": TokenType.NULLSAFE_EQ,
        }

    class Parser(PostgresParser):
        FUNCTIONS: ClassVar[dict[Any, Any]] = {}
        FUNCTION_PARSERS: ClassVar = {
            name: PostgresParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
        }
        NO_PAREN_FUNCTIONS: ClassVar[dict[Any, Any]] = {}
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {
            "CASE": PostgresParser.NO_PAREN_FUNCTION_PARSERS["CASE"]
        }
        DISJUNCTION: ClassVar = PostgresParser.DISJUNCTION | {TokenType.XOR: exp.Xor}
        ID_VAR_TOKENS: ClassVar = PostgresParser.ID_VAR_TOKENS | {TokenType.LIKE}


def syntax_tree(text: str) -> exp.Expr:
    """The tree of one expression within the limits of `check_size`; otherwise a ConfigError."""
    check_size(text)
    try:
        trees = _RowSql().parse_into(exp.Condition, text)
    except ParseError as error:
        place = error.errors[0].get("highlight") if error.errors else None
        cause = f'it goes wrong at "{place}"' if place else "it is incomplete"
        raise invalid_expression(text, cause) from None
    except SqlglotError:
        raise invalid_expression(text, "a quote is not closed") from None
    except RecursionError:
        raise invalid_expression(text, "it is nested too deeply") from None
    if len(trees) != 1 or trees[0] is None:
        raise invalid_expression(text, "expected one expression")
    return trees[0]


def column_name(node: exp.Expr) -> str | None:
    """The name, if the node is a column. ``props.price`` is one name, with a dot in it."""
    if isinstance(node, exp.Column | exp.Dot):
        parts = node.parts
        if all(isinstance(part, exp.Identifier) for part in parts):
            return ".".join(part.name for part in parts)
    return None
