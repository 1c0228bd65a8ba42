"""How a table's values read as text, the same in the terminal and on the page."""

import math
import re
from dataclasses import dataclass
from typing import Any

import polars as pl

UNDEFINED = "n/a"

# Control codes, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class DisplayColumn:
    name: str
    cells: list[str]
    numeric: bool


def columns_of(table: pl.DataFrame) -> list[DisplayColumn]:
    """The table as text, less any column of text that says nothing (such as unused notes)."""
    columns = [
        DisplayColumn(printable(series.name), [cell(v) for v in series], series.dtype.is_numeric())
        for series in table
    ]
    return [column for column in columns if column.numeric or any(column.cells)]


def heading(name: str) -> str:
    """A table's key as a caption: "sample_ratio" reads "Sample ratio"."""
    words = printable(name).replace("_", " ")
    return words[:1].upper() + words[1:]


def printable(text: str) -> str:
    """The text with its control codes spelled out, so that none can act."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def number(value: float) -> str:
    """Four significant digits, or three for a small value, but every digit before the point."""
    size = abs(float(f"{value:.4g}"))
    if math.isnan(value):
        return UNDEFINED
    if size == 0:
        return "0"
    if not 1e-4 <= size < 1e12:
        return f"{value:.1e}"
    digits = 4 if size >= 0.1 else 3
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(size)))}f}"


def cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return number(value)
        case pl.Series():
            return ", ".join(cell(each) for each in value)
    return printable(str(value))
