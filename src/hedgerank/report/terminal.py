"""A report in the terminal: the verdict, then findings and the tables that are short enough."""

from collections.abc import Iterator

import polars as pl
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hedgerank.core.results import Report, Verdict
from hedgerank.report.cells import DisplayColumn, columns_of, heading, printable

MOST_ROWS = 60
WIDEST_TEXT = 24
GAP = 2
_STYLES: dict[str | None, str] = {"better": "green", "worse": "red"}


def show(report: Report, console: Console | None = None) -> None:
    """Print the verdict, and then each section. Users' text is never read as markup."""
    console = console or Console()
    console.print(Text(printable(report.title), style="bold"))
    if report.verdict:
        _show_verdict(report.verdict, console)
    for section in report.sections.values():
        findings = report.other_findings(section)
        if not findings and not section.tables:
            continue
        console.print()
        console.rule(Text(printable(section.title), style="bold cyan"), align="left", style="dim")
        if findings:
            console.print(_bullets("•", findings))
        for name, table in section.tables.items():
            if name not in section.details and not table.is_empty():
                _show_table(name, table, console)


def _show_verdict(verdict: Verdict, console: Console) -> None:
    """Print the answer, its figures against their baselines, and what needs attention."""
    console.print()
    console.print(Text(printable(verdict.summary), style="bold"))
    if verdict.figures:
        grid = Table.grid(padding=(0, GAP))
        for justify in ("left", "right", "left"):
            grid.add_column(justify=justify, overflow="fold")
        for figure in verdict.figures:
            grid.add_row(
                Text(printable(figure.label)),
                Text(figure.value, style="bold"),
                Text(printable(figure.against), style=_STYLES.get(figure.outcome, "")),
            )
        console.print()
        console.print(Padding.indent(grid, GAP))
    if verdict.warnings:
        console.print()
        console.print(Text("Needs attention", style="bold yellow"))
        console.print(_bullets("!", verdict.warnings))


def _bullets(mark: str, sentences: list[str], style: str = "") -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row(Text(mark, style="dim"), Text(printable(sentence), style=style))
    return grid


def _show_table(name: str, table: pl.DataFrame, console: Console) -> None:
    columns, notes = _footnoted(columns_of(table.head(MOST_ROWS)))
    if table.height > MOST_ROWS:
        notes.append(f"{table.height - MOST_ROWS:,} more rows are in the JSON output.")
    console.print()
    console.print(Text(heading(name), style="bold"))
    for index, block in enumerate(_blocks(columns, console.width)):
        if index:
            console.print()
        console.print(_drawn(block), crop=False)
    console.print(_bullets(" ", notes, style="dim"))


def _footnoted(columns: list[DisplayColumn]) -> tuple[list[DisplayColumn], list[str]]:
    """Move the sentences of a `note` column below the table, leaving their numbers."""
    note = next((column for column in columns if column.name == "note"), None)
    if note is None:
        return columns, []
    distinct = dict.fromkeys(cell for cell in note.cells if cell)
    marks = {sentence: f"({place})" for place, sentence in enumerate(distinct, 1)}
    marked = DisplayColumn("note", [marks.get(cell, "") for cell in note.cells], numeric=False)
    return (
        [marked if column is note else column for column in columns],
        [f"{mark} {sentence}" for sentence, mark in marks.items()],
    )


def _blocks(columns: list[DisplayColumn], width: int) -> Iterator[list[DisplayColumn]]:
    """Cut a wide table into blocks that fit, each repeating the columns that name the rows."""
    labels = columns[:1]
    for column in columns[1:]:
        if column.numeric or _span([*labels, column]) > width * 2 // 3:
            break
        labels.append(column)
    block: list[DisplayColumn] = []
    for column in columns[len(labels) :]:
        if block and _span([*labels, *block, column]) > width:
            yield labels + block
            block = []
        block.append(column)
    yield labels + block


def _span(columns: list[DisplayColumn]) -> int:
    return sum(_width(column) + GAP for column in columns) - GAP


def _width(column: DisplayColumn) -> int:
    widest = max(map(cell_len, [column.name, *column.cells]))
    return widest if column.numeric else min(widest, WIDEST_TEXT)


def _drawn(columns: list[DisplayColumn]) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, GAP - 1, 0, 0),
        border_style="dim",
    )
    for column in columns:
        table.add_column(
            Text(column.name),
            width=_width(column),
            justify="right" if column.numeric else "left",
            overflow="fold",
        )
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(Text, row))
    return table
