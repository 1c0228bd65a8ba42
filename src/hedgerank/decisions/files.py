"""Requests and their feedback as the rows of an ordinary log, with labels and rewards."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import ConfigError
from hedgerank.core.keys import text_of
from hedgerank.decisions.joining import Joined
from hedgerank.decisions.records import Fields
from hedgerank.decisions.table import BATCH_ROWS, column_of
from hedgerank.features.parsing import REQUEST, SEEN, Parser, valid
from hedgerank.io.chunks import NEW
from hedgerank.io.expressions import Use, parse_expression
from hedgerank.io.sources import open_sources

OWN = ("@shown.", "@propensity.", "@position.")  # the log knows these, whatever a config says
_TIMES = (-9e12, 1e14)  # in milliseconds: the years 1684 to 5138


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


class LogFiles:
    """Rows go to files by the features that they give, so that the others are looked up."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder, parser = config, folder, Parser(config, (), None)
        scores = [str(column.source) for column in parser.predictions]
        self._features = frozenset([*map(parser.column, parser.types), *scores])
        logged = parser.outcomes
        self._columns = [c for c in logged if c.stated not in OWN and c.domain != "name"]
        self._rows: defaultdict[tuple[bool, frozenset[str]], list[_Row]] = defaultdict(list)
        self._size = 0
        self._known: Counter[LogColumn] = Counter()
        self._invalid: Counter[LogColumn] = Counter()
        self.log: list[Path] = []
        self.candidates: list[Path] = []

    def add(self, joined: Joined) -> None:
        """Take what was seen or flipped as rows of the log, and what was sampled as candidates."""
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
                "@shown.": not choices["withheld"][row],
                "@propensity.": float(choices["propensity"][row]) if row in flipped else 1.0,
                "@position.": next(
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
        """Write the rows that are held."""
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
        """What was missing or left out, for people to read."""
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

    def _settle_times(self, rows: Sequence[Fields], numbers: Columns) -> None:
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
                columns[column.stated] = pl.Series(keys)
            elif column.target == "rewards":
                values = self._values(column, [row.page for row in rows])
                columns[column.stated] = pl.Series(
                    np.where([bool(r.page) for r in rows], values, np.nan)
                )
            elif isinstance(column.source, str):
                values = self._values(column, [row.outcomes for row in rows])
                columns[column.stated] = pl.Series(values).fill_nan(None if column.outcome else 1)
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
