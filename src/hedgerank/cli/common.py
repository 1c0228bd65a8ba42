"""Options and output that several commands share."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from hedgerank.core.errors import printable

if TYPE_CHECKING:
    from hedgerank.core.results import Report
    from hedgerank.model import Model


def _is_page(_: object, path: Path | None) -> None:
    """`--report` taken for a switch would swallow the log after it, and write over that."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise ValueError("A report is a page: give it a name that ends in .html.")


Json = Annotated[bool, Parameter(help="Print JSON, for scripts.")]
Threads = Annotated[int | None, Parameter(help="Threads to use. By default, one for each core.")]
Ray = Annotated[str | None, Parameter(help="Work on the running Ray cluster at this HOST:PORT.")]
Workers = Annotated[int | None, Parameter(help="Ray workers. By default, one for each node.")]
Encoding = Annotated[
    str | None, Parameter(help='The encoding of text files that are not UTF-8, such as "cp1252".')
]
TimeFormat = Annotated[
    str | None, Parameter(help='How times are spelled, if it cannot be told: "%d/%m/%Y %H:%M".')
]
Baseline = Annotated[
    list[str] | None,
    Parameter(help="A column to order the rows by instead, highest first. May be repeated."),
]
Page = Annotated[
    Path | None, Parameter(help="Also write a self-contained HTML page.", validator=_is_page)
]


def limit_threads(threads: int | None) -> None:
    """Size the libraries' own thread pools. They read these variables when first imported."""
    if threads and threads > 0:
        for name in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(threads)


def say(values: dict[str, Any], text: str, *, as_json: bool) -> None:
    """Print a command's result, for a script or for a person."""
    print(json.dumps(values) if as_json else printable(text))


def say_written(out: Path, model: Model, *, as_json: bool) -> None:
    """Say that a file of scores was written."""
    text = f"Wrote {out} with model {model.version}."
    if model.config.log.of_events:
        text += " Its scores order each user's items, and are not probabilities of a click."
    say({"out": str(out), "version": model.version}, text, as_json=as_json)


def present(
    report: Report,
    *,
    as_json: bool,
    page: Path | None = None,
    also: dict[str, Any] | None = None,
    brief: bool = False,
) -> None:
    """Print a report, and write its page if one is asked for.

    Args:
        report: What to show.
        as_json: Print it for a script.
        page: Where to write the page.
        also: More values for the JSON.
        brief: Print only the verdict for a person.
    """
    if page:
        from hedgerank.report.page import write_page

        write_page(report, page)
    if as_json:
        print(json.dumps((also or {}) | report.to_dict()))
    else:
        from hedgerank.report.terminal import show

        show(replace(report, sections={}) if brief else report)
