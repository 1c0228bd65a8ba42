"""Cutting a log in two: its start, and the end that is held out."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.keys import MISSING, combine, uniform
from hedgerank.core.periods import periods_of, span_without_strays
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.evaluation.unlearned import also_reading
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, names, rows_of
from hedgerank.io.sources import CHUNK_ROWS
from hedgerank.io.spool import Spool

_MILLISECONDS = {"h": 3_600_000, "d": 86_400_000, "w": 7 * 86_400_000}
_SAMPLED = 4096  # times of each chunk, from which the cut is found
_SLACK = 0.25  # the holdout may be smaller or larger by this share, so as to begin with a period
_DRAWS = 1 << 40  # in a log with no time, a draw below this stands for one


@dataclass(frozen=True)
class HoldoutSize:
    """How much of a log to hold out: either a share of its rows, or a length of time."""

    share: float | None = None
    milliseconds: int | None = None

    @classmethod
    def parse(cls, given: str | float, config: Config) -> Self:
        """From "12h", "3d" or "2w"; or from 0.2 or "20%"."""
        found = re.fullmatch(r"(\d{1,6}\.?\d*|\.\d+) ?([hdw%]?)", str(given).strip().lower())
        number, unit = (float(found[1]), found[2]) if found else (0.0, "")
        if number and unit in _MILLISECONDS:
            if not config.log.time:
                raise ConfigError(
                    f'A holdout of "{given}" needs `time` in [log]. Give a share instead: 20%.'
                )
            return cls(milliseconds=round(number * _MILLISECONDS[unit]))
        if not 0 < (share := number / 100 if unit == "%" else number) < 1:
            raise ConfigError(
                f'"{given}" is no holdout. Give a time, such as 12h, 3d or 2w, or a share of the '
                "rows, such as 0.2 or 20%."
            )
        return cls(share=share)


@dataclass(frozen=True, kw_only=True)
class _Dated(Columnar):
    rows: LoggedRows
    time: Array  # the rows' own, or else a draw that rows of one request share


class LogSplit:
    """Reads a log once, to a temporary file, from which either side can be read again and again.

    A log with no time has no end, so a random share of its requests is held out.

    Args:
        config: The model's.
        sources: The log.
        size: How much to hold out.
        more: Columns to read besides those that the config names.
    """

    def __init__(
        self,
        config: Config,
        sources: Sequence[RowSource],
        size: HoldoutSize,
        more: Sequence[LogColumn],
    ) -> None:
        self._log, self._sources, self._size, self._more = config.log, sources, size, more
        self._spool = Spool[_Dated](attrgetter("time"))
        self._with_rows: set[int] = set()  # sources
        self._times: list[Array] = []  # a sample
        self._weights: list[Array] = []  # how many rows each of those stands for

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._spool.__exit__(*error)

    def sides(self, sources: Sequence[RowSource], *, held_out: bool) -> list[RowSource]:
        """The start or the end of each source of the log, or of its candidates."""
        return [_Side(self, source, held_out=held_out) for source in sources]

    @property
    def name(self) -> str:
        """What to call the rows that are held out, once the log has been read."""
        if not self._log.time:
            return f"a random {self._size.share:.0%} of the log"
        start = datetime.fromtimestamp(self._cut / 1000, ZoneInfo(self._log.timezone))
        return f"the rows since {start:%Y-%m-%d %H:%M}".removesuffix(" 00:00")

    def logged(self, source: RowSource, parser: Parser, *, held_out: bool) -> Iterator[LoggedRows]:
        """One side of one of the log's sources. The first call reads them all."""
        if not self._times:
            self._read(also_reading(parser, self._more))
        if (part := self._sources.index(source)) not in self._with_rows:
            return
        for dated in self._spool.ordered([part], CHUNK_ROWS, whole_keys=False):
            cut = int(dated.time.searchsorted(self._cut))
            if rows := dated.rows.take(slice(cut, None) if held_out else slice(cut)):
                yield rows
            elif not held_out:
                return

    def candidates(self, rows: Iterator[Rows], *, held_out: bool) -> Iterator[Rows]:
        """One side of some candidates. Those with no time go with the start."""
        for some in rows:
            late = np.zeros(len(some), bool) if some.time is None else some.time >= self._cut
            if (late == held_out).any():
                yield some.take(late == held_out)

    def _read(self, parser: Parser) -> None:
        read = 0
        for source, rows in rows_of(self._sources, lambda each: each.logged(parser), "Splitting"):
            times = self._draws(rows, read) if rows.time is None else rows.time
            self._spool.add(_Dated(rows=rows, time=times), source)
            self._with_rows.add(source)
            read += len(rows)
            sample = np.sort(times)[:: -(1 + len(times) // _SAMPLED)]
            self._times.append(sample.copy())
            self._weights.append(np.full(len(sample), len(times) / len(sample)))
        if not read:
            raise DataError(f"{names(self._sources)} has no rows. Name a log that has some.")

    def _draws(self, rows: LoggedRows, read: int) -> Array:
        """Rows share a draw if they are of one request, or else of one user and item."""
        keys, missing = np.arange(read, read + len(rows), dtype=np.uint64), np.full(1, MISSING)
        user, item = (rows.features[n] if n else missing for n in (self._log.user, self._log.item))
        keys = np.where((user == MISSING) | (item == MISSING), keys, combine(user, item))
        requests = rows.requests(self._log.user)
        return (uniform(np.where(requests == MISSING, keys, requests)) * _DRAWS).astype(np.int64)

    @cached_property
    def _cut(self) -> int:
        """The time at which the holdout begins."""
        times, weights = np.concatenate(self._times), np.concatenate(self._weights)
        if share := self._size.share:
            cut = 1 + int(np.quantile(times, 1 - share, method="inverted_cdf", weights=weights))
        else:
            cut = 1 + self._newest(times, weights) - (self._size.milliseconds or 0)
        if self._log.time:
            cut = self._with_whole_periods(cut, times, weights)
        if not times.min() < cut <= times.max():
            days = (times.max() - times.min()) / _MILLISECONDS["d"]
            span = f"spans {days:.3g} days" if self._log.time else "is too short"
            raise DataError(
                f"{names(self._sources)} {span}, so that holdout leaves no rows to "
                f"{'evaluate on' if cut > times.max() else 'learn from'}. Choose another."
            )
        return cut

    def _periods(self, times: Array) -> Array:
        return periods_of(times, self._log.period, self._log.timezone)

    def _newest(self, times: Array, weights: Array) -> int:
        """The last time, apart from a few rows that are dated far ahead."""
        periods, which = np.unique(self._periods(times), return_inverse=True)
        sizes = dict(zip(periods.tolist(), map(round, np.bincount(which, weights)), strict=True))
        return int(times[periods[which] <= span_without_strays(sizes, self._log.period)[1]].max())

    def _with_whole_periods(self, cut: int, times: Array, weights: Array) -> int:
        """The start of a period that holds out about as many rows as the cut, or else the cut."""
        periods, which = np.unique(self._periods(times), return_inverse=True)
        from_each = np.bincount(which, weights)[::-1].cumsum()[::-1]
        wanted = weights[times >= cut].sum()
        nearest = int(np.abs(from_each - wanted).argmin())
        if not nearest or abs(from_each[nearest] - wanted) > _SLACK * wanted:
            return cut
        between = range(times[which < nearest].max(), times[which == nearest].min() + 1)
        first = bisect_left(
            between, periods[nearest], key=lambda t: self._periods(np.array([t]))[0]
        )
        return between[first]


class _Side:
    """The start or the end of one source, as a `RowSource`."""

    def __init__(self, split: LogSplit, whole: RowSource, *, held_out: bool) -> None:
        self._split, self._whole, self._held_out = split, whole, held_out
        self.name, self.unlearned, self.source = whole.name, whole.unlearned, whole.source
        self.progress = 0.0

    def logged(self, parser: Parser) -> Iterator[LoggedRows]:
        wanted = {column.name for column in parser.outcomes if column.target == "extra"}
        for rows in self._split.logged(self._whole, parser, held_out=self._held_out):
            yield replace(rows, extra={n: c for n, c in rows.extra.items() if n in wanted})

    def candidates(self, parser: Parser) -> Iterator[Rows]:
        return self._split.candidates(self._whole.candidates(parser), held_out=self._held_out)
