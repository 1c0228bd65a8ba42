"""How a text table is laid out: its separator, where its header is, and what that names."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple

from hedgerank.io.formulas import unguard_name

STAND_IN = "\x1f"  # takes the place of a separator of several bytes
_SEPARATORS = (",", "\t", ";", "::", "|")
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")


@dataclass(frozen=True)
class Header:
    """`skip` counts the lines above the first row of data."""

    separator: str
    names: list[str]
    skip: int


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int
    filled: int  # how many cells are not blank


def find_layout(head: str, separator: str | None, columns: Sequence[str] | None) -> Header | None:
    """The layout that best explains the first lines of a file; None if they hold nothing."""
    if columns and (headed := _headed(head, separator, columns)):
        return headed
    offered = [separator] if separator else [mark for mark in _SEPARATORS if mark in head] or [","]
    tables = {mark: _rows(head, mark) for mark in dict.fromkeys([*offered, separator or ","])}
    if not all(tables.values()):
        return None
    best = max(tables, key=lambda mark: _fit(tables[mark], columns))
    rows = tables[best]
    if columns:
        return Header(best, list(columns), 0)
    header = _header(rows)
    cells = list(header.cells)
    below = [row.cells for row in rows if row.start > header.start]
    while not cells[-1].strip() and not any("".join(row[len(cells) - 1 :]) for row in below):
        cells.pop()
    names = [unguard_name(cell) if cell.strip() else "" for cell in cells]
    names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    return Header(best, names, header.end)


def looks_like_data(cells: Sequence[str]) -> bool:
    """Whether a row holds a number or a date, as a header seldom does."""
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def loose(name: str) -> str:
    """A column's name without the differences of case, spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _headed(head: str, separator: str | None, columns: Sequence[str]) -> Header | None:
    """The file's own layout if a header names most of `columns`, in whatever order."""
    wanted = {loose(name) for name in columns if not looks_like_data([name])}
    for mark in dict.fromkeys([separator, None]):
        layout = find_layout(head, mark, None)
        if layout and 2 * len(wanted & set(map(loose, layout.names))) > len(wanted):
            return layout
    return None


def _rows(head: str, separator: str) -> list[_Row]:
    mark = separator if len(separator) == 1 else STAND_IN
    text = io.StringIO(head.replace(separator, mark).replace("\r", ""))
    reader = csv.reader(text, delimiter=mark, skipinitialspace=mark != " ")
    rows, start = [], 0
    try:
        for cells in islice(reader, 200):
            if filled := sum(map(bool, map(str.strip, cells))):
                rows.append(_Row(cells, start, reader.line_num, filled))
            start = reader.line_num
    except csv.Error:
        pass  # a field beyond the module's size limit: the rows above it are enough
    return rows


def _width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest number of fields (the latest row's, in a tie), and how many rows have it."""
    table = list(dropwhile(lambda row: len(row.cells) == 1, rows))  # titles may outnumber rows
    if len(table) < 2 or any(len(row.cells) == 1 for row in table):
        table = rows
    return Counter(len(row.cells) for row in reversed(table)).most_common(1)[0]


def _fit(rows: list[_Row], columns: Sequence[str] | None) -> tuple[float, ...]:
    width, count = _width(rows)
    named = not looks_like_data(_header(rows).cells)
    return width == len(columns or ()), width > 1, count / len(rows), named, width


def _header(rows: list[_Row]) -> _Row:
    """The first row that names most columns; those above it are titles."""
    width = _width(rows)[0]
    used = min(width, max(row.filled for row in rows))  # a sheet may be padded with empty columns
    full = [row for row in rows if 2 * (row.filled + (not row.cells[0].strip())) > used]
    wide = next((row for row in full if len(row.cells) >= width), rows[0])
    above = [row for row in rows if row.start < wide.start]
    if above and looks_like_data(wide.cells) and above[-1] in full:
        return above[-1]  # a header shorter than its rows must not pass for a title
    below = [row for row in full if row.start > wide.start and len(row.cells) == width][:2]
    shapes = [looks_like_data(row.cells) for row in below]
    if shapes == [False, True] and below[0].filled == width and below[0].start > wide.end:
        return below[0]  # a title that happens to be as wide as the table, then a blank line
    return wide
