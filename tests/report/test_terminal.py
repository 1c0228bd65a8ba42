import io

import polars as pl
import pytest
from rich.console import Console

from hedgerank.core.results import Headline, Report, Section, Verdict
from hedgerank.report.cells import number
from hedgerank.report.terminal import show


def printed(width=80, title="Title", **section):
    out = io.StringIO()
    show(Report(title, {"s": Section(title=title, **section)}), Console(file=out, width=width))
    return out.getvalue()


def test_findings_come_before_tables_and_details_are_left_out():
    text = printed(
        findings=["It works."],
        tables={"main": pl.DataFrame({"auc": [0.75]}), "curve": pl.DataFrame({"hidden": [1]})},
        details=frozenset({"curve"}),
    )
    assert text.index("It works.") < text.index("0.7500")
    assert "hidden" not in text


def test_a_verdict_comes_first_and_its_warnings_are_given_once():
    section = Section(title="Last", findings=["The end.", "Beware."], warnings=["Beware."])
    figure = Headline(label="[bold]click\x1b[2J", value="0.7", against="+0.1", outcome="better")
    verdict, out = Verdict(summary="Better.", figures=[figure], warnings=["Beware."]), io.StringIO()
    show(Report("Title", {"last": section}, verdict), Console(file=out))
    text = out.getvalue()
    places = [text.index(each) for each in ("Better.", "[bold]click", "Beware.", "The end.")]
    assert places == sorted(places)
    assert (text.count("Beware."), text.count("\x1b")) == (1, 0)


@pytest.mark.parametrize("width", [50, 80, 200])
def test_a_wide_table_keeps_every_number_whole(width):
    values = {f"statistic_{i}": [1234567.0 + i, -0.000123 * (i + 1)] for i in range(14)}
    table = pl.DataFrame({"task": ["click", "a" * 70], **values})
    text = printed(width, tables={"wide": table})
    assert max(map(len, text.splitlines())) <= width
    assert all(number(value) in text.split() for pair in values.values() for value in pair)


def test_users_text_is_never_markup_or_an_escape():
    odd = "[red]x[/] :smile: \x1b[2J"
    text = printed(title=odd, findings=[odd], tables={"t": pl.DataFrame({odd: [odd]})}, width=120)
    assert "\x1b" not in text
    assert text.count("[red]x[/] :smile:") == 5


def test_an_undefined_statistic_is_shown_with_its_reason():
    table = pl.DataFrame({"task": ["a", "b"], "auc": [0.7, float("nan")], "note": [None, "No 1s."]})
    assert "n/a (1) (1) No 1s." in " ".join(printed(tables={"t": table}).split())


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.75612, "0.7561"), (-0.012345, "-0.0123"), (1234567.8, "1,234,568"), (3e-9, "3.0e-09")],
)
def test_numbers_keep_the_digits_that_matter(value, text):
    assert number(value) == text
