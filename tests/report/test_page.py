import datetime as dt
import shutil

import numpy as np
import polars as pl
import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.core.results import Chart, Headline, Report, Section, Verdict
from hedgerank.report.page import write_page

ODD = ["$5 or $6", "<b>&amp;</b>", "</svg><img src=x>", "_hidden", "视频 $\\frac$"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def sample_report():
    """Every kind of chart, over awkward names and values."""
    curves = pl.DataFrame(
        {"day": dt.date(2024, 1, day), "arm": arm, "task": task, "x": day / 10}
        | {"y": (y := np.sin(day / 3 + a) / 2 + 0.5), "low": y - 0.1, "high": y + 0.1}
        for day in range(1, 10)
        for a, arm in enumerate(ODD[:3])
        for task in ODD[3:]
    )
    named = pl.DataFrame(
        {"name": ODD, "y": [1.0, -2.0, np.nan, np.inf, None], "other": range(5)}
    ).with_columns(low=pl.col("y") - 1, high=pl.col("y") + 1)
    by_arm = {"table": "curves", "y": ("y",), "series": ("arm",), "band": ("low", "high")}
    by_name = {"table": "named", "x": "name", "y": ("y", "other"), "band": ("low", "high")}
    charts = [
        Chart(title=ODD[0], x="day", panels="task", guide="zero", **by_arm),
        Chart(title="Calibration", x="x", kind="points", guide="diagonal", **by_arm),
        *(Chart(title=kind, kind=kind, **by_name) for kind in ("line", "bar", "points")),
        Chart(title="Numbered bars", table="named", x="other", y=("y",), kind="bar"),
        Chart(title="Nothing", table="empty", x="x", y=("y",)),
    ]
    wide = pl.DataFrame({f"statistic_{i}": [1234.5] for i in range(20)})
    figures = Section(
        title=ODD[1],
        findings=ODD,
        tables={"curves": curves, "named": named, "wide": wide, "empty": curves.clear()},
        charts=charts,
        details=frozenset({"curves"}),
    )
    return Report(
        ODD[2], {"figures": figures, "last": Section(title="Last", findings=["The end."])}
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "new" / "report.html"
    write_page(sample_report(), path)
    return path


@pytest.fixture(scope="module")
def opened(saved):
    """The page in Chromium, with all that it logged and all that it asked for."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        page, logged, requested = browser.new_page(), [], []
        page.on("console", lambda message: logged.append(message.text))
        page.on("pageerror", lambda error: logged.append(str(error)))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(saved.as_uri())
        yield page, logged, requested
        browser.close()


def test_every_finding_comes_before_any_figure(saved):
    html = saved.read_text(encoding="utf-8")
    assert html.index("The end.") < html.index("<svg") < html.index("<table")


def test_the_page_logs_nothing_and_fetches_nothing(opened, saved):
    _, logged, requested = opened
    assert logged == []
    assert requested == [saved.as_uri()]


def test_names_stay_text_in_findings_tables_and_charts(opened):
    page, *_ = opened
    assert page.locator("img, b, script").count() == 0
    assert page.title() == ODD[2]
    for where in (".findings li", "td", ".panels svg text"):
        assert set(ODD) <= set(page.locator(where).all_text_contents())


def test_each_panel_with_rows_is_drawn(opened):
    assert opened[0].locator(".panels svg").count() == 7


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_never_scrolls_sideways(opened, width):
    page, *_ = opened
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_verdict_comes_first_and_its_warnings_are_given_once(tmp_path):
    section = Section(title="Last", findings=["The end.", "Beware."], warnings=["Beware."])
    figure = Headline(label=ODD[1], value="0.7", against=ODD[2], outcome="better")
    verdict = Verdict(summary="It is better.", figures=[figure], warnings=section.warnings)
    write_page(Report("Title", {"last": section}, verdict), tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert html.index("It is better.") < html.index("Beware.") < html.index("The end.")
    assert (html.count("Beware."), html.count("<b>"), html.count("<img")) == (1, 0, 0)


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(ConfigError, match="cannot be written"):
        write_page(Report("Empty", {}), tmp_path)
