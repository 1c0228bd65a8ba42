"""One pass over the data: who is in which arm, what was known of them, and what they did."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hedgerank.config.sections import Activity
from hedgerank.core.errors import DataError
from hedgerank.core.keys import MISSING, keys_of
from hedgerank.core.periods import name_of, span_without_strays
from hedgerank.experiments.aggregators import Aggregator, aggregators_for
from hedgerank.experiments.assignment import arm_ranges, assigned_units
from hedgerank.experiments.exposures import ExposureReader, Exposures
from hedgerank.experiments.metric_definitions import ROW_COUNT, Metric
from hedgerank.experiments.streaming import StreamingGroupBy
from hedgerank.experiments.totals import Floats, UnitTotals, cap_factors, running_totals
from hedgerank.state.activity import is_highly_active

ACTIVITY = "activity"
MOST_SLICES = 20
UNKNOWN = "unknown"


class UnitTable:
    """The units of a test, with their arms and what they did on each day.

    Attributes:
        units: A row for each unit, sorted by arm. Every array over units is in this order.
        arm_ranges: Each arm's part of such an array, by the arm's name, the control first.
        days: The days on which the test has rows, counted from 1970.
        left_out: How many rows were unusable, by what they lacked.
        crossovers: The units in several arms, if there are any.
    """

    def __init__(
        self, reader: ExposureReader, metrics: Sequence[Metric], *, also: Sequence[Aggregator] = ()
    ) -> None:
        self.reader, self.design = reader, reader.design
        self._daily = aggregators_for(self.design, metrics)
        self._sums = self._daily[0]
        self.aggregators = [*self._daily, *also]
        self._by = self._slicing_columns()
        first_rows = self._read()
        self.left_out = +reader.left_out
        row_counts = self._sums.result()
        self.units, self.crossovers = assigned_units(reader, row_counts)
        self.arm_ranges = arm_ranges(reader, self.units)
        self.control, *self.treatments = self.arm_ranges
        self.days: list[int] = row_counts["day"].unique().sort().to_list()
        if first_rows is not None:
            self.units = self.units.join(first_rows, on="unit", how="left", maintain_order="left")
        self._pre_period = None if self.design.start is None else self._pre_period_totals()

    def end_before_strays(self) -> str | None:
        """The test's last day, if none was given and a few rows are dated well after it."""
        if self.design.end or not self.design.time:
            return None
        sizes = dict(self._sums.result().group_by("day").agg(pl.col(ROW_COUNT).sum()).iter_rows())
        last = span_without_strays(sizes, "day")[1]
        return name_of(last, "day") if last < self.days[-1] else None

    def daily_totals(self) -> Iterator[UnitTotals]:
        """The running totals at the end of each of `days`."""
        frames = [aggregator.result() for aggregator in self._daily]
        return running_totals(frames, self.units["unit"], self.days)

    def covariate(self, name: str, metric: Metric) -> Floats | None:
        """The column named for the metric, else the metric itself before the start."""
        if spec := self.design.covariates.get(name):
            given = self.units[f"covariate {spec}"]
            filled = given.fill_null(given.mean() or 0).to_numpy()
            return filled * cap_factors(filled, self.design.cap)
        if self._pre_period is None:
            return None
        earlier = self._pre_period.of(metric).capped(self.design.cap)
        if earlier.denominator is None:
            return earlier.numerator
        if not (total := earlier.denominator.sum()):
            return None
        return earlier.numerator - earlier.denominator * earlier.numerator.sum() / total

    def slices(self) -> dict[str, pl.Series]:
        """For each way to slice, every unit's label: one that no arm can have changed."""
        found = {}
        for name, is_column in self._by.items():
            labels = self._labels(name) if is_column else self._activity()
            if labels.n_unique() <= MOST_SLICES:
                found[name] = labels
            elif self.design.by is not None:
                raise DataError(
                    f'Column "{name}" has {labels.n_unique():,} values, too many to slice by. '
                    f"Group them into {MOST_SLICES} or fewer."
                )
        return found

    def _slicing_columns(self) -> dict[str, bool]:
        """Each name to slice by, and whether it is a column."""
        by, start = self.design.by, self.design.start
        logged = all(source.has(ACTIVITY) for source in self.reader.sources)
        if by is None:
            by = [ACTIVITY] if logged or start else []
        names = [by] if isinstance(by, str) else by
        if ACTIVITY in names and not (logged or start):
            raise DataError(
                f'{self.reader.sources[0].name} has no column "{ACTIVITY}". To derive it from '
                "the days before the test, include their rows and give --start."
            )
        return {name: name != ACTIVITY or logged for name in names}

    def _read(self) -> pl.DataFrame | None:
        """Feed the aggregators. Returns the covariates and labels on each unit's first row."""
        labels = [name for name, read in self._by.items() if read]
        covariates = list(self.design.covariates.values())
        first_rows = StreamingGroupBy(["unit"] if self.design.unit else [], pl.all().min_by("time"))
        specs = [spec for aggregator in self.aggregators for spec in aggregator.specs]
        any_rows = False
        for rows in self.reader.read([*specs, *labels, *covariates]):
            any_rows = True
            for aggregator in self.aggregators:
                aggregator.add(rows)
            if labels or covariates:
                first_rows.add(_first_values(rows, labels, covariates))
        if not any_rows:
            raise DataError(f"{self.reader.sources[0].name} has no rows.")
        return first_rows.result() if labels or covariates else None

    def _pre_period_totals(self) -> UnitTotals:
        frames = [aggregator.result(pre_period=True) for aggregator in self._daily]
        if frames[0].is_empty():
            raise DataError(
                f"No row is earlier than the start, {self.design.start}. Leave start out."
            )
        return next(running_totals(frames, self.units["unit"], [self._first_day - 1]))

    @property
    def _first_day(self) -> int:
        return self.design.first_day or 0

    def _labels(self, name: str) -> pl.Series:
        labels = self.units[f"label {name}"]
        return labels.clone().scatter(np.flatnonzero(keys_of(labels) == MISSING), UNKNOWN)

    def _activity(self) -> pl.Series:
        """Each unit's level of activity on the eve of the test, by the model's default rule."""
        days, activity = self._sums.result(pre_period=True), Activity()
        covered = min(activity.window, self._first_day - days["day"].to_numpy().min())
        recent = days.filter(pl.col("day") >= self._first_day - covered).select(
            "unit", "day", days=pl.lit(1.0)
        )
        active = next(running_totals([recent], self.units["unit"], [self._first_day]))["days"]
        high = is_highly_active(active, covered, activity)
        return pl.Series(["low", "high"]).gather(high.astype(np.uint32))


def _first_values(rows: Exposures, labels: list[str], covariates: list[str]) -> pl.DataFrame:
    values = {f"label {name}": rows.chunk.text(name) for name in labels}
    numbers = {f"covariate {spec}": rows.numbers(spec) for spec in covariates}
    return rows.select("time", **values, **numbers).filter(~pl.col("pre_period")).drop("pre_period")
