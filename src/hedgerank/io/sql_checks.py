"""What SQL expressions read, the limits on their size, and the error for an invalid one."""

import re
from typing import Literal, NamedTuple

from hedgerank.core.errors import ConfigError
from hedgerank.io.limits import (
    MAX_EXPRESSION_CHARACTERS,
    MAX_EXPRESSION_DEPTH,
    MAX_EXPRESSION_TERMS,
)

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"[^"]*"|`[^`]*`|[\w.]+|[<>=!|:]+|\S""")
_NESTING = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}


# A "key" is compared with another column or tested for null, so it may be a number or text.
Use = Literal["number", "text", "key", "time"]


class Input(NamedTuple):
    """A column, and how an expression reads it."""

    name: str
    use: Use


def check_size(text: str) -> None:
    """Raise a ConfigError for an expression so large that parsing it is slow or unsafe."""

    def limit(size: int, most: int, what: str) -> None:
        if size > most:
            raise ConfigError(
                f"The expression {_shown(text)} has {size:,} {what}, and the limit is {most:,}. "
                "Compute it as a column of the data."
            )

    limit(len(text), MAX_EXPRESSION_CHARACTERS, "characters")
    tokens = _TOKEN.findall(text.lower())
    terms = sum(token[0] not in "'0123456789,()" for token in tokens)
    limit(terms, MAX_EXPRESSION_TERMS, "names and operators")
    depth = deepest = 0
    for token in tokens:
        depth = max(0, depth + _NESTING.get(token, 0))
        deepest = max(deepest, depth)
    limit(deepest, MAX_EXPRESSION_DEPTH, "levels of nesting")


def invalid_expression(text: str, cause: object) -> ConfigError:
    """The error for an expression that cannot be evaluated."""
    cause = str(cause).partition("\n")[0][:200]
    return ConfigError(
        f"{_shown(text)} is neither a column nor a valid SQL expression ({cause}). Put text "
        "in 'single quotes', and column names with spaces or hyphens in \"double quotes\"."
    )


def _shown(text: str) -> str:
    return f"`{text}`" if len(text) <= 200 else f"`{text[:200]}…`"
