"""Running totals for each unit, day by day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.experiments.definitions import Metric

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Values:
    """A metric's sums for some units. Units that are not `known` have no row with a value."""

    top: Floats
    bottom: Floats | None
    known: NDArray[np.bool_]


class Totals(defaultdict[str, Floats]):
    """Each quantity's total for each unit."""

    def of(self, metric: Metric) -> Values:
        return Values(
            top=self[metric.column("top")],
            bottom=None if metric.bottom is None else self[metric.column("bottom")],
            known=self["rows"] > self.get(metric.column("gaps"), 0),
        )


def running_totals(
    frames: Iterable[pl.DataFrame], units: pl.Series, days: Iterable[int]
) -> Iterator[Totals]:
    """The totals at the end of each of the rising `days`, in the order of `units`.

    Every step updates and yields the same arrays.
    """
    totals = Totals(lambda: np.zeros(len(units)))
    waiting = [
        part
        for frame in frames
        for part in numbered(frame, units).drop("arm", strict=False).partition_by("day")
    ]
    waiting.sort(key=lambda part: -part["day"][0])
    for day in days:
        while waiting and waiting[-1]["day"][0] <= day:
            part = waiting.pop()
            for change in part.drop("unit", "day").fill_null(0):
                np.add.at(totals[change.name], part["unit"].to_numpy(), change.to_numpy())
        yield totals


def numbered(frame: pl.DataFrame, units: pl.Series) -> pl.DataFrame:
    """The rows of these units, with each unit's place among them instead of its key."""
    places = units.to_frame("unit").with_row_index("place")
    return frame.join(places, on="unit").with_columns(unit="place").drop("place")
