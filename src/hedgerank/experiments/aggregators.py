"""What a unit did on each day, in quantities that add up over days.

A measure that is no plain sum is stored as its daily change. A unit's value on any day is then
a running total, and means, ratios, daily curves, slices and covariates treat all measures alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerank.core.keys import MISSING, keys_of
from hedgerank.experiments.design import Design
from hedgerank.experiments.exposures import Exposures
from hedgerank.experiments.metric_definitions import ROW_COUNT, Metric, Summed
from hedgerank.experiments.streaming import StreamingGroupBy

HLT_DAYS = 7
TOP_TAG_SHARE = 0.8


class Aggregator(ABC):
    """Reduces chunks of rows to each unit's daily quantities, in the test and before it.

    Attributes:
        quantities: The names of the quantities that `derive` returns.
        options: The options of the design that name the columns to read.
        keys: The columns to group by.
        merges: How to aggregate the other columns. By default they are summed.
    """

    quantities: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[tuple[str, ...]] = ()
    keys: ClassVar[tuple[str, ...]]
    merges: ClassVar[tuple[pl.Expr, ...]] = ()

    def __init__(self, design: Design) -> None:
        self.design = design
        self.specs: list[str | None] = [getattr(design, option) for option in self.options]
        keys = self.keys if design.unit else ()  # rows that are units have nothing to merge with
        self._in_test = StreamingGroupBy(keys, *self.merges)
        self._in_pre_period = StreamingGroupBy(keys, *self.merges)
        self.incomplete_rows = 0

    def add(self, rows: Exposures) -> None:
        """Take in one chunk."""
        frame, is_earlier = self.inputs_of(rows), pl.col("pre_period")
        self._in_test.add(frame.filter(~is_earlier).drop("pre_period"))
        self._in_pre_period.add(frame.filter(is_earlier).drop("pre_period"))

    def result(self, *, pre_period: bool = False) -> pl.DataFrame:
        """The quantities in the test, or in the days before its start."""
        return self.derive((self._in_pre_period if pre_period else self._in_test).result())

    @abstractmethod
    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        """The chunk's keys, and its values to aggregate."""

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        """`unit`, `day` and the day's change in each quantity."""
        return grouped

    def _complete(self, frame: pl.DataFrame, *names: str) -> pl.DataFrame:
        """Count and leave out the rows that lack one of these values."""
        complete = frame.drop_nulls(names)
        self.incomplete_rows += int((~frame["pre_period"]).sum()) - int(
            (~complete["pre_period"]).sum()
        )
        return complete


class ColumnSums(Aggregator):
    """The count of rows, and the sums behind each metric that reads columns."""

    keys = ("unit", "arm", "day")

    def __init__(self, design: Design, metrics: Sequence[Metric]) -> None:
        super().__init__(design)
        self.metrics = [metric for metric in metrics if metric.inputs]
        self.specs = [spec for metric in self.metrics for spec in metric.inputs]

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        columns: dict[str, Any] = {ROW_COUNT: np.ones(len(rows.chunk))}
        for metric in self.metrics:
            values = {spec: rows.summands(spec) for spec in metric.inputs}
            missing = np.any([np.isnan(each) for each in values.values()], axis=0)
            if missing.any():
                columns[metric.missing_quantity] = missing.astype(np.float64)
            for term in metric.terms:
                if isinstance(term, Summed):
                    counts = ~missing & (values[term.where] > 0) if term.where else ~missing
                    columns[metric.quantity(term)] = np.where(counts, values[term.value], 0)
                elif term == ROW_COUNT:
                    columns[metric.quantity(term)] = (~missing).astype(np.float64)
        return rows.select("arm", "day", **columns)


class SessionAggregator(Aggregator):
    """Sessions, their minutes, and active hours and days.

    Rows within one slot of `idle_minutes` are one session whatever their order, so a slot's first
    and last times are all that need be kept.
    """

    quantities = ("sessions", "minutes", "active_days", "hlt7")
    keys = ("unit", "hour", "slot")
    merges = (pl.col("first").min(), pl.col("last").max())

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        time = rows.frame["time"]
        return rows.select("hour", slot=time // self._idle_ms, first=time, last=time)

    @property
    def _idle_ms(self) -> int:
        return max(1, round(self.design.idle_minutes * 60_000))

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        pause = pl.col("first") - pl.col("last").shift()
        begins = _changes("unit") | (pause >= self._idle_ms)
        span = pl.col("last") - pl.col("first") + pl.when(begins).then(0).otherwise(pause)
        days = (
            grouped.sort("unit", "first")
            .select(
                "unit",
                day=(pl.col("hour") // 24).cast(pl.Int32),
                sessions=begins,
                minutes=span / 60_000,
                hlt7=_changes("unit") | _changes("hour"),
            )
            .group_by("unit", "day")
            .agg(pl.all().cast(pl.Float64).sum(), active_days=pl.lit(1.0))
        )
        expired = days.select("unit", pl.col("day") + HLT_DAYS, -pl.col("hlt7"))
        return pl.concat([days, expired], how="diagonal").fill_null(0)


class DistinctTags(Aggregator):
    """Each category counts on the day that the unit is first shown it."""

    quantities = ("tags_per_user",)
    options = ("category",)
    keys = ("unit", "tag")
    merges = (pl.col("day").min(),)

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        return _each_tag(rows.select("day", tag=rows.chunk.tags(str(self.design.category))))

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        return grouped.select("unit", "day", tags_per_user=pl.lit(1.0))


class TopTagShare(Aggregator):
    """Whether a unit has watched anything, and whether one category has over 80% of it."""

    quantities = ("concentrated", "watched")
    options = ("category", "watch")
    keys = ("unit", "tag", "day")

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        watch, tags = rows.numbers(self.design.watch), rows.chunk.tags(str(self.design.category))
        frame = self._complete(rows.select("day", watch=watch, tag=tags), "watch")
        everything = frame.with_columns(tag=pl.lit(int(MISSING), pl.UInt64))
        return pl.concat([everything, _each_tag(frame)])

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        watch, tagged = pl.col("watch"), pl.col("tag") != int(MISSING)
        top, total = (pl.col(name).cum_max().over("unit") for name in ("top", "total"))
        return (
            grouped.sort("day")
            .with_columns(watch.cum_sum().over("unit", "tag"))
            .group_by("unit", "day", maintain_order=True)
            .agg(top=(watch * tagged).max(), total=(watch * ~tagged).max())
            .select("unit", "day", concentrated=top > TOP_TAG_SHARE * total, watched=total > 0)
            .pipe(_daily_changes, "concentrated", "watched")
        )


class AbandonedSearches(Aggregator):
    """Searches, and those with no click. Each row is a search unless `request` groups them."""

    quantities = ("abandoned", "searches")
    options = ("click", "request")
    keys = ("unit", "request")
    merges = (pl.col("day").min(), pl.col("clicked").sum(), pl.col("rows").sum())

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        click = rows.numbers(self.design.click)
        clicked = np.where(np.isnan(click), np.nan, click > 0)
        frame = rows.select("day", clicked=clicked, rows=np.ones(len(click)))
        if self.design.request:
            request = pl.Series(rows.keys(self.design.request)).replace(int(MISSING), None)
            frame = frame.with_columns(request=request)
        else:
            frame = frame.with_columns(request="day")
        return self._complete(frame, "clicked", "request")

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        clicked, rows = pl.col("clicked"), pl.col("rows")
        if self.design.request:
            clicked, rows = clicked.clip(0, 1), rows.clip(0, 1)
        return grouped.select("unit", "day", abandoned=rows - clicked, searches=rows)


class ItemBreakouts(Aggregator):
    """Where items are the units: whether one is new, and whether it has broken out."""

    quantities = ("broke_out", "new_items")
    options = ("new",)
    keys = ("unit", "day")

    def inputs_of(self, rows: Exposures) -> pl.DataFrame:
        return self._complete(
            rows.select("day", new=rows.numbers(self.design.new)), "new"
        ).with_columns((pl.col("new") > 0).cast(pl.Float64))

    def derive(self, grouped: pl.DataFrame) -> pl.DataFrame:
        views = pl.col("new").cum_sum().over("unit")
        return (
            grouped.sort("day")
            .select(
                "unit", "day", broke_out=views >= self.design.breakout_views, new_items=views > 0
            )
            .pipe(_daily_changes, "broke_out", "new_items")
        )


def aggregators_for(design: Design, metrics: Sequence[Metric]) -> list[Aggregator]:
    """The aggregators that these metrics need. The first counts each unit's rows by day."""
    terms = {term for metric in metrics for term in metric.terms}
    kinds = (SessionAggregator, DistinctTags, TopTagShare, AbandonedSearches, ItemBreakouts)
    needed = [kind(design) for kind in kinds if terms.intersection(kind.quantities)]
    return [ColumnSums(design, metrics), *needed]


def _changes(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift())


def _daily_changes(levels: pl.DataFrame, *names: str) -> pl.DataFrame:
    level = pl.col(names).cast(pl.Float64)
    return levels.with_columns(level - level.shift(fill_value=0).over("unit"))


def _each_tag(frame: pl.DataFrame) -> pl.DataFrame:
    tags = frame.with_columns(pl.col("tag").list.unique()).explode("tag")
    return tags.with_columns(tag=keys_of(tags["tag"])).filter(pl.col("tag") != int(MISSING))
