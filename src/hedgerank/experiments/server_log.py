"""The server's decision log as the data of an A/B test."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.decisions.joining import LogJoin
from hedgerank.decisions.json_columns import JsonField
from hedgerank.decisions.table import DecisionTable
from hedgerank.io.options import ReadOptions
from hedgerank.io.readers import Part, Reader
from hedgerank.io.sources import Source

_EXACT = 2.0**53  # a larger number may be an id, whose last digits a float would lose


class ServerLog(Reader):
    """A row for each item that was seen, and one for each request of which nothing was.

    Where nothing was seen, every outcome is 0: leaving those users out would bias a test.

    Args:
        folders: The logs of one or more machines.

    Attributes:
        source: The rows. Each reading joins the log again, for the columns that it asks for.
        item_columns: The columns that feedback reported for items.
        findings: About the feedback that is missing.
        lossy: Whether so much feedback was skipped that a test may mislead.
    """

    unit = "row"

    def __init__(self, folders: Sequence[Any]) -> None:
        self._join = LogJoin(folders, wait_minutes=0)
        self.item_columns: set[str] = set()
        self._numbers, self._others = Counter[str](), Counter[str]()  # outcomes, by their values
        self.schema: dict[str, pl.DataType] = {}
        asked, answered = Counter[str](), Counter[str]()
        for joined in self._join.chunks(unanswered=True):
            self._survey(DecisionTable(joined, only_seen=True))
            asked.update(joined.requests["arm"])
            answered.update(joined.requests.filter("answered")["arm"])
        if not asked:
            raise DataError(f"{folders[0]} holds no requests yet. Send some to `hedgerank serve`.")
        # One client's stray text must not make a whole metric unreadable.
        self._outcomes = {name for name, n in self._numbers.items() if n >= self._others[name]}
        self.schema |= dict.fromkeys(self._outcomes, pl.Float64())
        self.schema.setdefault("views", pl.Float64())
        skipped = self._join.skipped
        del skipped["unanswered"]
        self.lossy = skipped["unknown"] + skipped["damaged"] > asked.total() / 100
        shares = ", ".join(f'"{arm}" {answered[arm] / asked[arm]:.1%}' for arm in sorted(asked))
        self.findings = [f"Requests with feedback, by arm: {shares}.", *self._join.notes()]
        if strays := sum(self._others[name] for name in self._outcomes):
            self.findings.append(f"Outcomes left out, as they are no numbers: {strays:,}.")
        self.source = Source(", ".join(map(str, folders)), self, ReadOptions(exact_ids=True))

    def read(self, names: list[str], rows: int) -> Iterator[Part]:
        """See `Reader`."""
        done = 0
        for joined in self._join.chunks(unanswered=True):
            table = DecisionTable(joined, only_seen=True)
            seen = table.column("seen")
            frame = pl.DataFrame({name: self._column(table, name, seen) for name in names})
            yield Part(
                frame, np.arange(done + 1, (done := done + len(seen)) + 1), self._join.progress
            )

    def _survey(self, table: DecisionTable) -> None:
        self.item_columns |= table.reported
        for name in table.names:
            if name in table.reported or name.startswith("page."):
                field = table.field(name).compacted()
                numbers = int((np.abs(JsonField.of(field.values).numbers()) <= _EXACT).sum())
                self._numbers[name] += numbers
                self._others[name] += len(field.values) - field.values.count(None) - numbers
            if name not in self.schema:
                self.schema[name] = (
                    pl.String() if table.is_field(name) else table.column(name).dtype
                )

    def _column(self, table: DecisionTable, name: str, seen: pl.Series) -> pl.Series:
        if name == "views" and name not in self._numbers and name not in table.names:
            return seen.cast(self.schema[name])
        if name not in self._outcomes:
            return table.column(name, JsonField.texts).cast(self.schema[name])
        numbers = table.column(name, _as_numbers).cast(pl.Float64)
        if name.startswith("page."):
            return numbers.fill_null(0)
        return numbers.scatter((~seen).arg_true(), 0)


def _as_numbers(field: JsonField) -> pl.Series:
    return pl.Series(field.numbers(), nan_to_null=True)
