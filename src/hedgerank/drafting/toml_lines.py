"""Writing the lines of a TOML file."""

import json
from typing import Any

from hedgerank.core.errors import printable


def literal(value: object) -> str:
    """A text, a number, a list or an inline table as TOML."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {literal(each)}' for key, each in value.items())} }}"
    return printable(json.dumps(value, ensure_ascii=False))


def setting(key: str, value: Any) -> str:
    """``key = value``, with a long list over several lines."""
    line = f"{key} = {literal(value)}"
    if len(line) <= 100 or isinstance(value, str | dict):
        return line
    rows = [" "]
    for cell in map(literal, value):
        if len(rows[-1]) + len(cell) > 96:
            rows.append(" ")
        rows[-1] += f" {cell},"
    return "\n".join([f"{key} = [", *rows, "]"])
