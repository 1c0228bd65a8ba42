"""A decision log as the ordinary sources that `fit`, `update` and `evaluate` read."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.saved import SavedArrays
from hedgerank.decisions.files import LogFiles
from hedgerank.decisions.joining import Reading
from hedgerank.decisions.segments import is_decision_log
from hedgerank.features.reading import RowSource, TableRows, open_log, open_rows
from hedgerank.io.sources import Source, listed

_BOOKMARKS = "bookmarks/decisions"


@dataclass(kw_only=True)
class Lessons:
    """What was given to learn from, with temporary files in place of each decision log."""

    log: list[RowSource]
    candidates: list[RowSource]
    marks: SavedArrays = field(
        default_factory=SavedArrays
    )  # bookmarks to save with the model that learns this
    notes: list[str] = field(default_factory=list)

    def bookmarks(self) -> SavedArrays:
        """How far the decision logs have been read."""
        return self.marks

    def require_rows(self) -> None:
        """Raise a DataError if the decision logs had nothing to give."""
        if not self.log and self.marks:
            cause = "The decision log has no new request with feedback whose waiting time is over."
            raise DataError(" ".join([cause, *self.notes]))


@contextmanager
def lessons(
    config: Config,
    log: Any,
    candidates: Any = None,
    *,
    saved: SavedArrays | None = None,
    wait: float | None = None,
) -> Iterator[Lessons]:
    """Replace each decision log by its part beyond the bookmarks in a model's `saved` arrays."""
    given = _listed(log)
    if not (folders := [each for each in given if is_decision_log(each)]):
        if wait is not None:
            raise ConfigError("The wait applies only to a decision log, and none was given.")
        yield Lessons(
            log=_opened(open_log, config, log), candidates=_opened(open_rows, config, candidates)
        )
        return
    bookmarks = bookmarks_in(saved or SavedArrays())
    with tempfile.TemporaryDirectory(prefix="hedgerank-") as scratch:
        files = LogFiles(config, Path(scratch))
        reading = Reading(folders, bookmarks, wait_minutes=wait)
        for joined in reading.requests(unanswered=False):
            files.add(joined)
        files.flush()
        yield Lessons(
            log=_opened(
                open_log,
                config,
                [*(each for each in given if not is_decision_log(each)), *files.log] or None,
            ),
            candidates=_opened(
                open_rows, config, [*_listed(candidates), *files.candidates] or None
            ),
            marks=SavedArrays(
                decisions=np.array(sorted(bookmarks.items()), np.int64).reshape(-1, 2)
            ),
            notes=reading.notes() + files.notes(),
        )


def bookmarks_in(saved: SavedArrays) -> dict[int, int]:
    """How far a model with these arrays has learned each file of a decision log."""
    return dict(saved.get(_BOOKMARKS, np.zeros((0, 2))).tolist())


def _opened(
    open_: Callable[[Config, Any], list[Source]], config: Config, data: Any
) -> list[RowSource]:
    return [] if data is None else [TableRows(source) for source in open_(config, data)]


def _listed(data: Any) -> list[Any]:
    return [] if data is None else listed(data)
