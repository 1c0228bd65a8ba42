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
from hedgerank.experiments.definitions import Metric, Summed
from hedgerank.experiments.design import Design
from hedgerank.experiments.exposures import Rows
from hedgerank.experiments.grouping import StreamingGroupBy

HLT_DAYS = 7
NARROW_SHARE = 0.8


class Collector(ABC):
    """Keeps one tally of the experiment's rows, and one of the rows before its start."""

    gives: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[tuple[str, ...]] = ()  # the plan's options that name the columns it reads
    keys: ClassVar[tuple[str, ...]]
    merges: ClassVar[tuple[pl.Expr, ...]] = ()

    def __init__(self, plan: Design) -> None:
        self.plan = plan
        self.specs: list[str | None] = [getattr(plan, option) for option in self.options]
        keys = self.keys if plan.unit else ()  # rows that are units have nothing to merge with
        self._tallies = {before: StreamingGroupBy(keys, *self.merges) for before in (False, True)}
        self.unusable = 0

    def add(self, rows: Rows) -> None:
        frame = self.take(rows)
        for before, tally in self._tallies.items():
            tally.add(frame.filter(pl.col("before") == before).drop("before"))

    def result(self, *, before: bool = False) -> pl.DataFrame:
        return self.derive(self._tallies[before].result())

    @abstractmethod
    def take(self, rows: Rows) -> pl.DataFrame:
        """The columns to tally."""

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        """`unit`, `day` and the day's change in each quantity."""
        return tallied

    def _complete(self, frame: pl.DataFrame, *names: str) -> pl.DataFrame:
        """Count and leave out the rows that lack one of these values."""
        complete = frame.drop_nulls(names)
        self.unusable += int((~frame["before"]).sum()) - int((~complete["before"]).sum())
        return complete


class Sums(Collector):
    """The count of rows, and the sums behind each metric that reads columns."""

    keys = ("unit", "arm", "day")

    def __init__(self, plan: Design, metrics: Sequence[Metric]) -> None:
        super().__init__(plan)
        self.metrics = [metric for metric in metrics if metric.inputs]
        self.specs = [spec for metric in self.metrics for spec in metric.inputs]

    def take(self, rows: Rows) -> pl.DataFrame:
        columns: dict[str, Any] = {"rows": np.ones(len(rows.chunk))}
        for metric in self.metrics:
            values = {spec: rows.summands(spec) for spec in metric.inputs}
            gaps = np.any([np.isnan(each) for each in values.values()], axis=0)
            if gaps.any():
                columns[metric.column("gaps")] = gaps.astype(np.float64)
            for part, term in zip(("top", "bottom"), metric.terms, strict=False):
                if isinstance(term, Summed):
                    counts = ~gaps & (values[term.where] > 0) if term.where else ~gaps
                    columns[metric.column(part)] = np.where(counts, values[term.value], 0)
                elif term == "rows":
                    columns[metric.column(part)] = (~gaps).astype(np.float64)
        return rows.select("arm", "day", **columns)


class Visits(Collector):
    """Sessions, their minutes, and active hours and days.

    Rows within one slot of `idle_minutes` are one session whatever their order, so a slot's first
    and last times are all that need be kept.
    """

    gives = ("sessions", "minutes", "active_days", "hlt7")
    keys = ("unit", "hour", "slot")
    merges = (pl.col("first").min(), pl.col("last").max())

    def take(self, rows: Rows) -> pl.DataFrame:
        time = rows.frame["time"]
        return rows.select("hour", slot=time // self._idle_ms, first=time, last=time)

    @property
    def _idle_ms(self) -> int:
        return max(1, round(self.plan.idle_minutes * 60_000))

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        pause = pl.col("first") - pl.col("last").shift()
        begins = _changes("unit") | (pause >= self._idle_ms)
        span = pl.col("last") - pl.col("first") + pl.when(begins).then(0).otherwise(pause)
        days = (
            tallied.sort("unit", "first")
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


class Tags(Collector):
    """Each category counts on the day that the unit is first shown it."""

    gives = ("tags_per_user",)
    options = ("category",)
    keys = ("unit", "tag")
    merges = (pl.col("day").min(),)

    def take(self, rows: Rows) -> pl.DataFrame:
        return _each_tag(rows.select("day", tag=rows.chunk.tags(str(self.plan.category))))

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        return tallied.select("unit", "day", tags_per_user=pl.lit(1.0))


class TopTag(Collector):
    """Whether a unit has watched anything, and whether one category has over 80% of it."""

    gives = ("narrow", "watched")
    options = ("category", "watch")
    keys = ("unit", "tag", "day")

    def take(self, rows: Rows) -> pl.DataFrame:
        watch, tags = rows.numbers(self.plan.watch), rows.chunk.tags(str(self.plan.category))
        frame = self._complete(rows.select("day", watch=watch, tag=tags), "watch")
        everything = frame.with_columns(tag=pl.lit(int(MISSING), pl.UInt64))
        return pl.concat([everything, _each_tag(frame)])

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        watch, tagged = pl.col("watch"), pl.col("tag") != int(MISSING)
        top, total = (pl.col(name).cum_max().over("unit") for name in ("top", "total"))
        return (
            tallied.sort("day")
            .with_columns(watch.cum_sum().over("unit", "tag"))
            .group_by("unit", "day", maintain_order=True)
            .agg(top=(watch * tagged).max(), total=(watch * ~tagged).max())
            .select("unit", "day", narrow=top > NARROW_SHARE * total, watched=total > 0)
            .pipe(_daily_changes, "narrow", "watched")
        )


class Searches(Collector):
    """Searches, and those with no click. Each row is a search unless `request` groups them."""

    gives = ("abandoned", "searches")
    options = ("click", "request")
    keys = ("unit", "request")
    merges = (pl.col("day").min(), pl.col("clicked").sum(), pl.col("rows").sum())

    def take(self, rows: Rows) -> pl.DataFrame:
        click = rows.numbers(self.plan.click)
        clicked = np.where(np.isnan(click), np.nan, click > 0)
        frame = rows.select("day", clicked=clicked, rows=np.ones(len(click)))
        if self.plan.request:
            request = pl.Series(rows.keys(self.plan.request)).replace(int(MISSING), None)
            frame = frame.with_columns(request=request)
        else:
            frame = frame.with_columns(request="day")
        return self._complete(frame, "clicked", "request")

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        clicked, rows = pl.col("clicked"), pl.col("rows")
        if self.plan.request:
            clicked, rows = clicked.clip(0, 1), rows.clip(0, 1)
        return tallied.select("unit", "day", abandoned=rows - clicked, searches=rows)


class NewItems(Collector):
    """Where items are the units: whether one is new, and whether it has broken out."""

    gives = ("broke_out", "new_items")
    options = ("new",)
    keys = ("unit", "day")

    def take(self, rows: Rows) -> pl.DataFrame:
        return self._complete(
            rows.select("day", new=rows.numbers(self.plan.new)), "new"
        ).with_columns((pl.col("new") > 0).cast(pl.Float64))

    def derive(self, tallied: pl.DataFrame) -> pl.DataFrame:
        views = pl.col("new").cum_sum().over("unit")
        return (
            tallied.sort("day")
            .select("unit", "day", broke_out=views >= self.plan.breakout_views, new_items=views > 0)
            .pipe(_daily_changes, "broke_out", "new_items")
        )


DERIVED = (Visits, Tags, TopTag, Searches, NewItems)


def _changes(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift())


def _daily_changes(levels: pl.DataFrame, *names: str) -> pl.DataFrame:
    level = pl.col(names).cast(pl.Float64)
    return levels.with_columns(level - level.shift(fill_value=0).over("unit"))


def _each_tag(frame: pl.DataFrame) -> pl.DataFrame:
    tags = frame.with_columns(pl.col("tag").list.unique()).explode("tag")
    return tags.with_columns(tag=keys_of(tags["tag"])).filter(pl.col("tag") != int(MISSING))
