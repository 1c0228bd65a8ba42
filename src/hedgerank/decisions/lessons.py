"""A decision log as the ordinary sources that `fit`, `update` and `evaluate` read."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Rows
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.decisions.files import LogFiles
from hedgerank.decisions.joining import Reading
from hedgerank.decisions.segments import is_decision_log
from hedgerank.io.sources import listed

_BOOKMARKS = "bookmarks/decisions"


@dataclass(kw_only=True)
class Lessons:
    """What was given to learn from, with temporary files in place of each decision log."""

    log: Any
    candidates: Any
    marks: Rows = field(default_factory=dict)  # bookmarks to save with the model that learns this
    notes: list[str] = field(default_factory=list)

    def require_rows(self) -> None:
        """Raise a DataError if the decision logs had nothing to give."""
        if self.log is None and self.marks:
            cause = "The decision log has no new request with feedback whose waiting time is over."
            raise DataError(" ".join([cause, *self.notes]))


@contextmanager
def lessons(
    config: Config,
    log: Any,
    candidates: Any = None,
    *,
    saved: Rows | None = None,
    wait: float | None = None,
) -> Iterator[Lessons]:
    """Replace each decision log by its part beyond the bookmarks in a model's `saved` arrays."""
    given = _listed(log)
    if not (folders := [each for each in given if is_decision_log(each)]):
        if wait is not None:
            raise ConfigError("The wait applies only to a decision log, and none was given.")
        yield Lessons(log=log, candidates=candidates)
        return
    bookmarks = bookmarks_in(saved or {})
    with tempfile.TemporaryDirectory(prefix="hedgerank-") as scratch:
        files = LogFiles(config, Path(scratch))
        reading = Reading(folders, bookmarks, wait_minutes=wait)
        for joined in reading.requests(unanswered=False):
            files.add(joined)
        files.flush()
        yield Lessons(
            log=[*(each for each in given if not is_decision_log(each)), *files.log] or None,
            candidates=[*_listed(candidates), *files.candidates] or None,
            marks={"decisions": np.array(sorted(bookmarks.items()), np.int64).reshape(-1, 2)},
            notes=reading.notes() + files.notes(),
        )


def bookmarks_in(saved: Rows) -> dict[int, int]:
    """How far a model with these arrays has learned each file of a decision log."""
    return dict(saved.get(_BOOKMARKS, np.zeros((0, 2))).tolist())


def _listed(data: Any) -> list[Any]:
    return [] if data is None else listed(data)
