"""A decision log as the ordinary sources that `fit`, `update` and `evaluate` read."""

import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.decisions.joining import Joined, Reading
from hedgerank.decisions.records import Fields
from hedgerank.decisions.segments import is_decision_log
from hedgerank.decisions.table import BATCH_ROWS, column_of
from hedgerank.errors import ConfigError, DataError
from hedgerank.features.parsing import NEW, REQUEST, SEEN, Parser, valid
from hedgerank.logs.expressions import Use, parse_expression
from hedgerank.logs.keys import text_of
from hedgerank.logs.rows import Array, Rows
from hedgerank.logs.sources import open_sources

REWARD = "@reward."
OWN = ("@shown", "@propensity", "@position")  # the log knows these, whatever a config says
_TIMES = (-9e12, 1e14)  # in milliseconds: the years 1684 to 5138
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
        files = _Files(config, Path(scratch))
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


def inputs_of(column: LogColumn) -> dict[str, Use]:
    """The fields that a label or a reward is made of, and how it reads each."""
    if not isinstance(column.source, str):
        return {}
    try:
        return dict(parse_expression(column.source).inputs)
    except ConfigError:  # a name such as "is click"
        return {column.source: "number"}


class _Row(NamedTuple):
    given: Fields  # by the request
    outcomes: Fields  # all that a label may read
    page: Fields  # all that a reward may read; empty if the row is no evidence for uplift
    own: Fields


class _Files:
    """Rows go to files by the features that they give, so that the others are looked up."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder, parser = config, folder, Parser(config, (), None)
        scores = [str(column.source) for column in parser.predictions]
        self._features = frozenset([*map(parser.column, parser.types), *scores])
        logged = parser.logged[len(scores) :]
        self._columns = [c for c in logged if c.name not in OWN and c.domain != "name"]
        self._rows: defaultdict[tuple[bool, frozenset[str]], list[_Row]] = defaultdict(list)
        self._size = 0
        self._known: Counter[LogColumn] = Counter()
        self._invalid: Counter[LogColumn] = Counter()
        self.log: list[Path] = []
        self.candidates: list[Path] = []

    def add(self, joined: Joined) -> None:
        choices, numbers = joined.choices, joined.decision.numbers.columns()
        self._settle_times(joined.fields, numbers)
        request = {"@time": joined.time, "@id": joined.decision.id}
        fair = bool(joined.page) and not (joined.decision.shuffled or joined.repeated)
        flipped = set(np.flatnonzero(choices["propensity"] > 0).tolist() if fair else ())
        for row in sorted(flipped.union(joined.seen)):
            given, report = joined.fields[row], joined.seen.get(row, {})
            known = {name: float(column[row]) for name, column in numbers.items()} | given
            places = report.get("position"), report.get(self._config.log.position or "")
            own = request | {
                SEEN: row in joined.seen,
                "@shown": not choices["withheld"][row],
                "@propensity": float(choices["propensity"][row]) if row in flipped else 1.0,
                "@position": next(
                    (place for place in places if place is not None),
                    float(np.fmax(0, choices["returned_at"][row])),
                ),
            }
            page = known | joined.page if row in flipped else {}
            self._keep(_Row(given, known | joined.page | report, page, own), labelled=True)
        for row in np.flatnonzero(choices["sampled"]).tolist():
            self._keep(_Row(joined.fields[row], {}, {}, request), labelled=False)
        if self._size >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        for (labelled, names), rows in self._rows.items():
            columns = {name: column_of([row.given[name] for row in rows]) for name in sorted(names)}
            columns |= self._outcomes(rows) if labelled else {}
            if time := self._config.log.time:
                times = pl.Series([row.own["@time"] for row in rows])
                columns[time] = times.cast(pl.Datetime("ms", "UTC"))
            paths = self.log if labelled else self.candidates
            name = f"{'requests' if labelled else 'candidates'}-{len(paths):06}.parquet"
            paths.append(self._folder / name)
            pl.DataFrame(columns | {NEW: pl.repeat(True, len(rows), eager=True)}).write_parquet(
                paths[-1]
            )
        self._rows.clear()
        self._size = 0

    def notes(self) -> list[str]:
        notes = [
            f"Values of {column.purpose} left out, as they are out of range: {count:,}."
            for column, count in self._invalid.items()
            if count
        ]
        return notes + [
            f'No feedback gave {column.purpose} a value: it needs "{column.source}".'
            for column, count in self._known.items()
            if column.outcome and not count
        ]

    def _settle_times(self, rows: Sequence[Fields], numbers: Rows) -> None:
        """Clients may spell a time in ways that cannot share a column. Use what was understood."""
        name = self._config.log.item_created
        if name in numbers and any(name in row for row in rows):
            times = pl.Series(numbers[name].clip(*_TIMES), nan_to_null=True).cast(pl.Int64)
            texts = times.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
            for row, text in zip(rows, texts, strict=True):
                row.update({name: text} if name in row else {})

    def _keep(self, row: _Row, *, labelled: bool) -> None:
        self._rows[labelled, self._features.intersection(row.given)].append(row)
        self._size += 1

    def _outcomes(self, rows: Sequence[_Row]) -> dict[str, pl.Series]:
        columns = {name: pl.Series([float(r.own[name]) for r in rows]) for name in (SEEN, *OWN)}
        # Rows with one page's reward must stay on one side of uplift's held-out split.
        columns[self._config.log.request or REQUEST] = pl.Series([row.own["@id"] for row in rows])
        for column in self._columns:
            if column.domain == "key":
                keys = [text_of(r.given.get(str(column.source), r.own["@id"])) for r in rows]
                columns[column.name] = pl.Series(keys)
            elif column.name.startswith(REWARD):
                values = self._values(column, [row.page for row in rows])
                columns[column.name] = pl.Series(
                    np.where([bool(r.page) for r in rows], values, np.nan)
                )
            elif isinstance(column.source, str):
                values = self._values(column, [row.outcomes for row in rows])
                columns[column.name] = pl.Series(values).fill_nan(None if column.outcome else 1)
        return columns

    def _values(self, column: LogColumn, rows: Sequence[Fields]) -> Array:
        """A column or an expression. One bad value must not block every later update."""
        source = str(column.source)
        plain = re.fullmatch(r"[\w ]+", source) or any(source in row for row in rows)
        names = [source] if plain else inputs_of(column)
        frame = pl.DataFrame({name: column_of([row.get(name) for row in rows]) for name in names})
        chunk = next(open_sources(frame)[0].chunks(rows=len(rows)))
        values = chunk.numbers(source, column.purpose)
        good = valid(column, values)
        self._known[column] += int(good.sum())
        self._invalid[column] += int((~good & ~np.isnan(values)).sum())
        return np.where(good, values, np.nan)


def _listed(data: Any) -> list[Any]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]
