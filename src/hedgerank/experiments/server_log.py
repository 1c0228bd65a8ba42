"""The server's decision log as the data of an A/B test."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hedgerank.decisions.table import as_file
from hedgerank.io.sources import Source, open_sources


@dataclass(frozen=True, kw_only=True)
class ServerLog:
    """A row for each item that was seen, and one for each request of which nothing was."""

    source: Source
    item_columns: frozenset[str]  # the columns that feedback reported for items
    findings: list[str]  # about the feedback that is missing
    lossy: bool  # so much feedback was skipped that a test may mislead


@contextmanager
def open_server_log(folders: Sequence[Any]) -> Iterator[ServerLog]:
    """Join the requests in these folders with their feedback."""
    with as_file(folders) as seen:
        (source,) = open_sources(seen.path)
        source.name = ", ".join(map(str, folders))
        yield ServerLog(
            source=source, item_columns=seen.of_items, findings=seen.findings, lossy=seen.lossy
        )
