"""One pass over the data: who is in which arm, what was known of them, and what they did."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError, suggest
from hedgerank.core.keys import MISSING, keys_of
from hedgerank.core.periods import name_of, span_without_strays
from hedgerank.experiments.definitions import Metric
from hedgerank.experiments.exposures import ExposureReader, Rows
from hedgerank.experiments.grouping import StreamingGroupBy
from hedgerank.experiments.quantities import DERIVED, Collector, Sums
from hedgerank.experiments.totals import Floats, Totals, running_totals

ACTIVITY = "activity"
ACTIVITY_WINDOW, ACTIVE_DAYS = 30, 7
MOST_SLICES = 20
UNKNOWN = "unknown"


class Units:
    """`units` is sorted by arm, so that `spans[name]` cuts one arm out of any array of units."""

    def __init__(
        self, reader: ExposureReader, metrics: Sequence[Metric], *, also: Sequence[Collector] = ()
    ) -> None:
        self.reader, self.plan = reader, reader.plan
        wanted = {term for metric in metrics for term in metric.terms}
        self._sums = Sums(self.plan, metrics)
        derived = [kind(self.plan) for kind in DERIVED if wanted.intersection(kind.gives)]
        self._ledgers = [self._sums, *derived]
        self.collectors = [*self._ledgers, *also]
        self._by = self._slicing_columns()
        firsts = self._read()
        self.left_out = +reader.left_out
        self.units = self._assignments()
        self.spans = self._spans()
        self.control, *self.treatments = self.spans
        self.days: list[int] = self._sums.result()["day"].unique().sort().to_list()
        if firsts is not None:
            self.units = self.units.join(firsts, on="unit", how="left", maintain_order="left")
        self._before = None if self.plan.start is None else self._totals_before()

    def end_before_strays(self) -> str | None:
        """The test's last day, if none was given and a few rows are dated well after it."""
        if self.plan.end or not self.plan.time:
            return None
        sizes = dict(self._sums.result().group_by("day").agg(pl.col("rows").sum()).iter_rows())
        last = span_without_strays(sizes, "day")[1]
        return name_of(last, "day") if last < self.days[-1] else None

    def daily_totals(self) -> Iterator[Totals]:
        frames = [ledger.result() for ledger in self._ledgers]
        return running_totals(frames, self.units["unit"], self.days)

    def covariate(self, name: str, metric: Metric) -> Floats | None:
        """The column named for the metric, else the metric itself before the start."""
        if spec := self.plan.covariates.get(name):
            given = self.units[f"covariate {spec}"]
            return given.fill_null(given.mean() or 0).to_numpy()
        if self._before is None:
            return None
        earlier = self._before.of(metric)
        if earlier.bottom is None:
            return earlier.top
        total = earlier.bottom.sum()
        return earlier.top - earlier.bottom * earlier.top.sum() / total if total else None

    def slices(self) -> dict[str, pl.Series]:
        """For each way to slice, every unit's label: one that no arm can have changed."""
        found = {}
        for name, is_column in self._by.items():
            labels = self._labels(name) if is_column else self._activity()
            if labels.n_unique() <= MOST_SLICES:
                found[name] = labels
            elif self.plan.by is not None:
                raise DataError(
                    f'Column "{name}" has {labels.n_unique():,} values, too many to slice by. '
                    f"Group them into {MOST_SLICES} or fewer."
                )
        return found

    def _slicing_columns(self) -> dict[str, bool]:
        """Each name to slice by, and whether it is a column."""
        by, start = self.plan.by, self.plan.start
        logged = all(source.has(ACTIVITY) for source in self.reader.sources)
        if by is None:
            by = [ACTIVITY] if logged or start else []
        names = [by] if isinstance(by, str) else by
        return {name: name != ACTIVITY or logged or not start for name in names}

    def _read(self) -> pl.DataFrame | None:
        """Feed the collectors. Returns the covariates and labels on each unit's first row."""
        labels = [name for name, read in self._by.items() if read]
        covariates = list(self.plan.covariates.values())
        firsts = StreamingGroupBy(["unit"] if self.plan.unit else [], pl.all().min_by("time"))
        specs = [spec for collector in self.collectors for spec in collector.specs]
        seen = False
        for rows in self.reader.read([*specs, *labels, *covariates]):
            seen = True
            for collector in self.collectors:
                collector.add(rows)
            if labels or covariates:
                firsts.add(_first_values(rows, labels, covariates))
        if not seen:
            raise DataError(f"{self.reader.sources[0].name} has no rows.")
        return firsts.result() if labels or covariates else None

    def _assignments(self) -> pl.DataFrame:
        units = self._sums.result().select("unit", "arm")
        if self.plan.unit:
            units = units.unique()
            if (twice := units.filter(pl.col("unit").is_duplicated())["unit"]).len():
                raise DataError(self._two_arms(twice.unique()))
        return units.sort("unit").sort("arm", maintain_order=True)

    def _two_arms(self, keys: pl.Series) -> str:
        """Read again, to name the first row at which a unit changes its arm."""
        arms: dict[int, int] = {}
        for rows in self.reader.read():
            found = rows.frame.with_row_index().filter(
                ~pl.col("before"), pl.col("unit").is_in(keys.implode())
            )
            for row, key, arm in found.select("index", "unit", "arm").iter_rows():
                if arms.setdefault(key, arm) != arm:
                    name, names = rows.chunk.text(str(self.plan.unit))[row], self.reader.arms.names
                    return (
                        f'{rows.chunk.where(row)}: unit "{name}" is in arm "{names[arm]}" here '
                        f'and in arm "{names[arms[key]]}" before; {len(keys):,} in all are in '
                        "several arms. Set unit to what was randomised, or leave such units out."
                    )
        return "The data changed while it was being read. Run again on a copy."

    def _spans(self) -> dict[str, slice]:
        arms, column = self.reader.arms, f'column "{self.plan.arm}"'
        for planned in self.plan.shares:
            arms.number(planned)
        counts = np.bincount(self.units["arm"].to_numpy(), minlength=len(arms.names))
        found = [name for name, count in zip(arms.names, counts, strict=True) if count]
        if not found:
            since = f" from {self.plan.start} on" if self.plan.start else ""
            lacking = "".join(f" {n:,} have no {what}." for what, n in self.left_out.items())
            raise DataError(f"There are no rows{since} to analyse.{lacking}")
        if not counts[0]:
            control = arms.names[0]
            raise DataError(
                f'The control "{control}" is not in {column}. {suggest(control, found)}'
            )
        if empty := [name for name in arms.names if name not in found]:
            raise DataError(
                f'Arm "{empty[0]}" is empty: no usable row has it in {column}. '
                f"{suggest(empty[0], found)}"
            )
        if len(found) == 1:
            raise DataError(f'Every row has the control "{found[0]}" in {column}: add another arm.')
        ends = counts.cumsum()
        spans = dict(zip(found, map(slice, ends - counts, ends), strict=True))
        return {name: spans[name] for name in [found[0], *sorted(found[1:])]}

    def _totals_before(self) -> Totals:
        frames = [ledger.result(before=True) for ledger in self._ledgers]
        if frames[0].is_empty():
            raise DataError(
                f"No row is earlier than the start, {self.plan.start}. Leave start out."
            )
        return next(running_totals(frames, self.units["unit"], [self._first_day - 1]))

    @property
    def _first_day(self) -> int:
        return self.plan.first_day or 0

    def _labels(self, name: str) -> pl.Series:
        labels = self.units[f"label {name}"]
        return labels.clone().scatter(np.flatnonzero(keys_of(labels) == MISSING), UNKNOWN)

    def _activity(self) -> pl.Series:
        """From the active days before the start, scaled when the data covers under 30 of them."""
        days = self._sums.result(before=True)
        covered = min(ACTIVITY_WINDOW, self._first_day - days["day"].to_numpy().min())
        recent = days.filter(pl.col("day") >= self._first_day - covered).select(
            "unit", "day", days=pl.lit(1.0)
        )
        active = next(running_totals([recent], self.units["unit"], [self._first_day]))["days"]
        high = active >= math.ceil(ACTIVE_DAYS * covered / ACTIVITY_WINDOW)
        return pl.Series(["low", "high"]).gather(high.astype(np.uint32))


def _first_values(rows: Rows, labels: list[str], covariates: list[str]) -> pl.DataFrame:
    values = {f"label {name}": rows.chunk.text(name) for name in labels}
    numbers = {f"covariate {spec}": rows.numbers(spec) for spec in covariates}
    return rows.select("time", **values, **numbers).filter(~pl.col("before")).drop("before")
