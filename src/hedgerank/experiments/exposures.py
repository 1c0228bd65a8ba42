"""Chunks of the data with their unit, arm and day, less the rows that have none."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError
from hedgerank.core.keys import MISSING, keys_of_values, text_of
from hedgerank.decisions.table import Seen
from hedgerank.experiments.design import Design
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.sources import Source

HOUR_MS = 3_600_000
MOST_ARMS = 200
NO_ARM = -1


class Arms:
    """Numbers the arms, the control first. 1, "1" and "1.0" are one arm."""

    def __init__(self, plan: Design) -> None:
        self._plan = plan
        self.names = [text_of(plan.control)]
        self._keys = list(keys_of_values(self.names))

    def number(self, name: Any) -> int:
        key = keys_of_values([name])[0]
        if key == MISSING and name != self.names[0]:  # a control may well be called "None"
            return NO_ARM
        if key not in self._keys:
            if len(self.names) == MOST_ARMS:
                raise DataError(
                    f'Column "{self._plan.arm}" has over {MOST_ARMS} values. '
                    "Name the column that says which arm a row is in."
                )
            self._keys.append(key)
            self.names.append(text_of(name))
        return self._keys.index(key)

    def numbers(self, names: pl.Series) -> pl.Series:
        known = {name: self.number(name) for name in names.unique().drop_nulls().sort()}
        return names.replace_strict(known, default=NO_ARM, return_dtype=pl.Int16)


class Rows:
    """One chunk. `frame` has `unit`, `arm`, `time`, `hour` and `day` for each of its rows."""

    def __init__(self, chunk: Chunk, frame: pl.DataFrame, seen: Seen | None) -> None:
        self.chunk, self.frame, self._seen = chunk, frame, seen
        self._numbers: dict[str, NDArray[np.float64]] = {}

    def numbers(self, spec: str | None) -> NDArray[np.float64]:
        """A column or an expression, with NaN for what is missing or infinite."""
        assert spec is not None  # `Design.require` has seen to it
        if spec not in self._numbers:
            values = self.chunk.numbers(spec)
            self._numbers[spec] = np.where(np.isfinite(values), values, np.nan)
        return self._numbers[spec]

    def summands(self, spec: str) -> NDArray[np.float64]:
        """`numbers` to add up. In the server's log, a request with nothing seen adds no item's."""
        values = self.numbers(spec)
        if self._seen is None:
            return values
        source = self.chunk.source
        names = [source.find(name) or name for name in source.needs(spec)]
        if any(name.startswith("page.") for name in names):
            return values
        of_item = np.isnan(values) | (not self._seen.of_items.isdisjoint(names))
        return np.where(of_item & (self.numbers("seen") == 0), 0, values)

    def keys(self, name: str | None) -> NDArray[np.uint64]:
        assert name is not None
        return self.chunk.keys(name)

    def select(self, *names: str, **values: Any) -> pl.DataFrame:
        """Columns of `frame` and further values, with `before` (null: the row is left out)."""
        series = [pl.Series(name, value, nan_to_null=True) for name, value in values.items()]
        return self.frame.select("before", "unit", *names).hstack(series)


class ExposureReader:
    """Reads the sources as often as asked. `left_out` counts the last pass's unusable rows."""

    def __init__(self, sources: list[Source], plan: Design, seen: Seen | None = None) -> None:
        """`seen` describes the server's log, if the sources are made from that."""
        self.sources, self.plan, self.seen = sources, plan, seen
        self.arms = Arms(plan)
        self.left_out: Counter[str] = Counter()

    def read(self, specs: Iterable[str | None] = ()) -> Iterator[Rows]:
        """The rows, with the columns that these names and expressions need."""
        plan, count = self.plan, 0
        own = {"the arm": plan.arm, "the unit": plan.unit, "the time": plan.time}
        specs = list(specs)
        own |= {"what was seen": "seen"} if self.seen else {}
        self.left_out.clear()
        for source in self.sources:
            needed = {name: "" for spec in specs if spec for name in source.needs(spec)}
            for name in needed if self.seen else ():
                if source.has(f"input.{name}"):
                    raise DataError(
                        f'{source.name}: "{name}" is one of the log\'s own columns. The field of '
                        f'that name in requests or feedback is "input.{name}".'
                    )
            needed |= {name: purpose for purpose, name in own.items() if name}
            for name, purpose in needed.items():
                source.require(name, purpose)
            for chunk in source.chunks(needed):
                yield Rows(chunk, self._frame(chunk, count), self.seen)
                count += len(chunk)

    def _frame(self, chunk: Chunk, count: int) -> pl.DataFrame:
        plan = self.plan
        places = np.arange(count + 1, count + 1 + len(chunk))
        unit = chunk.keys(plan.unit) if plan.unit else places.astype(np.uint64)
        time = chunk.times(plan.time, plan.timezone) if plan.time else places
        timed = time != NO_TIME
        hour = self._local(np.where(timed, time, 0)) // HOUR_MS if plan.time else places * 0
        day = (hour // 24).astype(np.int32)
        before = np.zeros(len(chunk), bool) if plan.first_day is None else day < plan.first_day
        after = np.zeros(len(chunk), bool) if plan.last_day is None else day > plan.last_day
        arm = self.arms.numbers(chunk.text(plan.arm).scatter(np.flatnonzero(before | after), None))
        usable = np.ones(len(chunk), bool)
        armed = before | (arm.to_numpy() != NO_ARM)
        needs = {
            "unit": unit != MISSING,
            "time": timed,
            f"time within the test, which ends on {plan.end}": ~after,
            "arm": armed,
        }
        for what, has in needs.items():
            self.left_out[what] += int((usable & ~has).sum())
            usable &= has
        period = pl.Series(before).scatter(np.flatnonzero(~usable), None)
        return pl.DataFrame(
            {"before": period, "unit": unit, "arm": arm, "time": time, "hour": hour, "day": day}
        )

    def _local(self, time: NDArray[np.int64]) -> NDArray[np.int64]:
        """Milliseconds since 1970 by the clock on the wall."""
        if self.plan.timezone == "UTC":
            return time
        zoned = (
            pl.Series(time).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(self.plan.timezone)
        )
        return zoned.dt.replace_time_zone(None).cast(pl.Int64).to_numpy()
