"""A decision log as a plain table, for A/B tests, off-policy estimates and people."""

import os
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import ConfigError
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.joining import LogJoin
from hedgerank.decisions.json_columns import NO_ROW, JsonField
from hedgerank.decisions.payloads import CHOICES

MOST_FIELDS = 256  # of requests, of reported items, and of pages, in one frame

_OF_REQUEST = (
    *("request", "time", "arm", "model_version", "user", "activity"),
    *("answered", "repeated", "shuffled", "candidates", "kept"),
)
_OWN = frozenset([*_OF_REQUEST, *CHOICES, "item", "seen", "position"])
_PREFIXES = ("signal.", "page.", "input.")


def read_decisions(
    folder: str | os.PathLike[str],
    *,
    rows: Literal["seen", "all"] = "seen",
    wait_minutes: float | None = None,
) -> Iterator[pl.DataFrame]:
    """The requests in the server's log, joined with their feedback, some thousands at a time.

    Args:
        folder: The folder that `hedgerank serve` logs to.
        rows: The items reported as seen, or all the logged candidates. Either way a request has
            at least one row, with no item if need be.
        wait_minutes: Take requests of this age, even if their waiting time is not over.
    """
    if rows not in ("seen", "all"):
        raise ConfigError(f'rows must be "seen" or "all", not {rows!r}.')
    chunks = LogJoin(folder, wait_minutes=wait_minutes).chunks(unanswered=True)
    return (DecisionTable(joined, only_seen=rows == "seen").frame() for joined in chunks)


class DecisionTable:
    """Joined requests with a row for each candidate, and one for a request that has none.

    Attributes:
        names: The names of its columns.
        reported: Those that feedback gave for items.
    """

    def __init__(self, joined: Joined, *, only_seen: bool) -> None:
        self._joined, candidates = joined, joined.candidates
        picked = np.flatnonzero(candidates["seen"]) if only_seen else np.arange(len(candidates))
        owners = candidates["request"].to_numpy()[picked]
        counts = np.bincount(owners, minlength=len(joined.requests))
        self._requests = np.arange(len(counts)).repeat(np.maximum(counts, 1))
        self._rows = np.full(len(self._requests), NO_ROW)
        self._rows[counts[self._requests] > 0] = picked

        reported = [name for name in joined.reported_names(MOST_FIELDS) if name != "position"]
        sent = [*joined.numbers, *joined.given_names(MOST_FIELDS), *reported]
        self._sent = {_column_name(name): name for name in sent}
        self._of_page = {f"page.{name}": name for name in joined.page_names(MOST_FIELDS)}
        self._signals = {f"signal.{name}": name for name in joined.signals}
        has_activity = joined.requests["activity"].is_not_null().any()
        own = [name for name in _OF_REQUEST if name != "activity" or has_activity]
        own += [*CHOICES, *self._signals, "item", "seen", "position"]
        self.names = [*own, *self._sent, *self._of_page]
        self.reported = frozenset(map(_column_name, reported))

    def frame(self) -> pl.DataFrame:
        """All the columns."""
        return pl.DataFrame({name: self.column(name) for name in self.names})

    def column(
        self, name: str, typed: Callable[[JsonField], pl.Series] = JsonField.series
    ) -> pl.Series:
        """One column, which is null if there is none. `typed` converts what clients sent."""
        joined = self._joined
        if self.is_field(name):
            return typed(self.field(name))
        if name in _OF_REQUEST:
            column = joined.requests[name].gather(self._requests)
            return column.cast(pl.Datetime("ms", "UTC")) if name == "time" else column
        if name in CHOICES or name == "seen":
            column = self._of_candidates(joined.candidates[name].to_numpy())
            column = column.fill_null(False) if name == "seen" else column
            return column.cast(pl.Int64) if name in ("index", "returned_at") else column
        if name == "position":
            reported = joined.reported(name)
            usual = np.where(joined.candidates["seen"], joined.candidates["returned_at"], np.nan)
            return self._of_candidates(np.where(reported.given, reported.numbers(), usual))
        if name in self._signals:
            return self._of_candidates(joined.signals[self._signals[name]])
        return pl.repeat(None, len(self._rows), eager=True)

    def is_field(self, name: str) -> bool:
        """Whether a column holds what clients sent, so that its values may be of any type."""
        return name in ("user", "item") or name in self._sent or name in self._of_page

    def field(self, name: str) -> JsonField:
        """The values of such a column."""
        joined = self._joined
        if name == "user":
            return joined.users.take(self._requests)
        if name == "item":
            return joined.items.take(self._rows)
        if name in self._of_page:
            first = np.diff(self._requests, prepend=NO_ROW) != 0
            return joined.page(self._of_page[name]).take(np.where(first, self._requests, NO_ROW))
        name = self._sent[name]
        own = joined.given(name).overridden_by(joined.reported(name)).take(self._rows)
        field = joined.context(name).take(self._requests).overridden_by(own)
        if name in joined.numbers:
            served = np.append(joined.numbers[name], np.nan)[self._rows]
            values = [None if value != value else value for value in served.tolist()]
            field = JsonField.of(values).overridden_by(field)
        return field

    def _of_candidates(self, column: Array) -> pl.Series:
        return pl.Series(column, nan_to_null=True).extend_constant(None, 1).gather(self._rows)


def _column_name(field: str) -> str:
    """A client's field never takes the place of one of the log's own columns."""
    return f"input.{field}" if field in _OWN or field.startswith(_PREFIXES) else field
