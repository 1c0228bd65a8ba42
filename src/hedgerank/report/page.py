"""A report as one HTML file that needs no network and runs no script."""

import os
from pathlib import Path

import jinja2

from hedgerank.core.errors import ConfigError
from hedgerank.core.results import Report
from hedgerank.report.cells import columns_of, heading, printable
from hedgerank.report.charts import draw

MOST_ROWS = 500


def write_page(report: Report, path: str | os.PathLike[str]) -> None:
    """Save the report: its verdict, or else every finding, and then each section."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hedgerank.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(heading=heading, printable=printable)
    page = templates.get_template("page.html").render(
        report=report, draw=draw, columns_of=columns_of, most_rows=MOST_ROWS
    )
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(
            f"{path}: the report cannot be written ({error.strerror}). Name another file."
        ) from error
