"""Chunks of the data with their unit, arm and day, less the rows that have none."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError
from hedgerank.core.keys import MISSING, keys_of_values, text_of
from hedgerank.core.periods import periods_of
from hedgerank.experiments.design import Design
from hedgerank.experiments.server_log import ServerLog
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.expressions import columns_needed
from hedgerank.io.sources import Source

MOST_ARMS = 200
NO_ARM = -1


class ArmIndex:
    """Numbers the arms, the control first. 1, "1" and "1.0" are one arm."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self.names = [text_of(design.control)]
        self._keys = list(keys_of_values(self.names))

    def number(self, name: Any) -> int:
        """The arm's number, which is new for a new name, and `NO_ARM` for a missing one."""
        key = keys_of_values([name])[0]
        if key == MISSING and name != self.names[0]:  # a control may well be called "None"
            return NO_ARM
        if key not in self._keys:
            if len(self.names) == MOST_ARMS:
                raise DataError(
                    f'Column "{self._design.arm}" has over {MOST_ARMS} values. '
                    "Name the column that says which arm a row is in."
                )
            self._keys.append(key)
            self.names.append(text_of(name))
        return self._keys.index(key)

    def numbers(self, names: pl.Series) -> pl.Series:
        """`number` for a column of names."""
        known = {name: self.number(name) for name in names.unique().drop_nulls().sort()}
        return names.replace_strict(known, default=NO_ARM, return_dtype=pl.Int16)


class Exposures:
    """One chunk of the data, with what the test needs to know of each row.

    `frame` has the columns `unit`, `arm`, `time`, `hour`, `day` and `pre_period`. The last is
    true before the test's start, false within the test, and null for a row that is left out.
    """

    def __init__(self, chunk: Chunk, frame: pl.DataFrame, server_log: ServerLog | None) -> None:
        self.chunk, self.frame, self._server_log = chunk, frame, server_log
        self._numbers: dict[str, NDArray[np.float64]] = {}

    def numbers(self, spec: str | None) -> NDArray[np.float64]:
        """A column or an expression, with NaN for what is missing or infinite."""
        assert spec is not None  # `Design.require` has seen to it
        if spec not in self._numbers:
            values = self.chunk.numbers(spec)
            self._numbers[spec] = np.where(np.isfinite(values), values, np.nan)
        return self._numbers[spec]

    def summands(self, spec: str) -> NDArray[np.float64]:
        """`numbers` to add up. In the server's log, a request with no seen item adds zero."""
        values = self.numbers(spec)
        if self._server_log is None:
            return values
        source = self.chunk.source
        names = [source.find(name) or name for name in columns_needed(spec, source.has)]
        if any(name.startswith("page.") for name in names):
            return values
        of_item = np.isnan(values) | (not self._server_log.item_columns.isdisjoint(names))
        return np.where(of_item & (self.numbers("seen") == 0), 0, values)

    def keys(self, name: str | None) -> NDArray[np.uint64]:
        """The keys of a column of ids."""
        assert name is not None
        return self.chunk.keys(name)

    def select(self, *names: str, **values: Any) -> pl.DataFrame:
        """`pre_period`, `unit` and these columns of `frame`, beside further values."""
        series = [pl.Series(name, value, nan_to_null=True) for name, value in values.items()]
        return self.frame.select("pre_period", "unit", *names).hstack(series)


class ExposureReader:
    """Reads the sources as often as asked. `left_out` counts the last pass's unusable rows."""

    def __init__(
        self, sources: list[Source], design: Design, server_log: ServerLog | None = None
    ) -> None:
        """`server_log` is given if the one source is the server's log."""
        self.sources, self.design, self.server_log = sources, design, server_log
        self.arms = ArmIndex(design)
        self.left_out: Counter[str] = Counter()

    def read(self, specs: Iterable[str | None] = ()) -> Iterator[Exposures]:
        """The rows, with the columns that these names and expressions need."""
        design, count = self.design, 0
        own = {"the arm": design.arm, "the unit": design.unit, "the time": design.time}
        specs = list(specs)
        own |= {"what was seen": "seen"} if self.server_log else {}
        self.left_out.clear()
        for source in self.sources:
            needed = {name: "" for spec in specs if spec for name in source.needs(spec)}
            for name in needed if self.server_log else ():
                if source.has(f"input.{name}"):
                    raise DataError(
                        f'{source.name}: "{name}" is one of the log\'s own columns. The field of '
                        f'that name in requests or feedback is "input.{name}".'
                    )
            needed |= {name: purpose for purpose, name in own.items() if name}
            for name, purpose in needed.items():
                source.require(name, purpose)
            for chunk in source.chunks(needed):
                yield Exposures(chunk, self._frame(chunk, count), self.server_log)
                count += len(chunk)

    def unit_names(self, keys: Collection[int]) -> dict[int, str]:
        """How to refer to these units: by their ids, or by file and line if rows are the units."""
        names: dict[int, str] = {}
        column, wanted = self.design.unit, pl.Series(list(keys), dtype=pl.UInt64).implode()
        for rows in self.read() if keys else ():
            found = rows.frame.with_row_index().filter(pl.col("unit").is_in(wanted))
            ids = rows.chunk.text(column) if column else None
            for row, key in found.unique("unit", keep="first").select("index", "unit").iter_rows():
                name = rows.chunk.where(row) if ids is None else f'{column} "{ids[row]}"'
                names.setdefault(key, name)
            if len(names) == len(keys):
                break
        return names

    def _frame(self, chunk: Chunk, count: int) -> pl.DataFrame:
        design = self.design
        places = np.arange(count + 1, count + 1 + len(chunk))
        unit = chunk.keys(design.unit) if design.unit else places.astype(np.uint64)
        time = chunk.times(design.time, design.timezone) if design.time else places
        timed = time != NO_TIME
        hour = np.zeros_like(places)
        if design.time:
            hour = periods_of(np.where(timed, time, 0), "hour", design.timezone)
        day = (hour // 24).astype(np.int32)
        before = np.zeros(len(chunk), bool) if design.first_day is None else day < design.first_day
        after = np.zeros(len(chunk), bool) if design.last_day is None else day > design.last_day
        arm = self.arms.numbers(
            chunk.text(design.arm).scatter(np.flatnonzero(before | after), None)
        )
        usable = np.ones(len(chunk), bool)
        armed = before | (arm.to_numpy() != NO_ARM)
        needs = {
            "unit": unit != MISSING,
            "time": timed,
            f"time within the test, which ends on {design.end}": ~after,
            "arm": armed,
        }
        for what, has in needs.items():
            self.left_out[what] += int((usable & ~has).sum())
            usable &= has
        pre_period = pl.Series(before).scatter(np.flatnonzero(~usable), None)
        return pl.DataFrame(
            {"unit": unit, "arm": arm, "time": time, "hour": hour, "day": day}
        ).with_columns(pre_period=pre_period)
