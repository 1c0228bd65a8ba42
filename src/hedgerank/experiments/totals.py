"""Running totals for each unit, day by day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.experiments.metric_definitions import ROW_COUNT, Metric

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class UnitValues:
    """A metric's sums for each unit. Units that are not `known` have no row with a value."""

    known: NDArray[np.bool_]
    numerator: Floats
    denominator: Floats | None = None

    @property
    def parts(self) -> tuple[Floats, ...]:
        """The numerator, and the denominator if there is one."""
        return tuple(part for part in (self.numerator, self.denominator) if part is not None)

    def among(self, members: NDArray[np.bool_]) -> UnitValues:
        """The same values, with every unit outside `members` unknown."""
        return replace(self, known=self.known & members)

    def capped(self, quantile: float | None) -> UnitValues:
        """The values winsorised at a quantile over all arms, or as they are with None.

        Both sums of a ratio shrink by one factor, so a unit keeps its ratio and loses weight.
        """
        if quantile is None:
            return self
        factors = np.min([cap_factors(part, quantile) for part in self.parts], axis=0)
        return UnitValues(self.known, *(part * factors for part in self.parts))


def cap_factors(values: Floats, quantile: float | None) -> Floats:
    """The factors that shrink each magnitude to at most a quantile of the magnitudes.

    Zeros are left out of the quantile, which would otherwise be zero for a rare outcome.
    """
    magnitudes = np.abs(values)
    if quantile is None or not magnitudes.any():
        return np.ones(len(values))
    cap = float(np.quantile(magnitudes[magnitudes > 0], quantile, method="lower"))
    return cap / np.maximum(magnitudes, cap)


class UnitTotals(defaultdict[str, Floats]):
    """Each quantity's total for each unit, by the quantity's name."""

    def of(self, metric: Metric) -> UnitValues:
        """The sums behind one metric."""
        known = self[ROW_COUNT] > self.get(metric.missing_quantity, 0)
        return UnitValues(known, *(self[metric.quantity(term)] for term in metric.terms))


def running_totals(
    frames: Iterable[pl.DataFrame], units: pl.Series, days: Iterable[int]
) -> Iterator[UnitTotals]:
    """The totals at the end of each of the rising `days`, in the order of `units`.

    Every step updates and yields the same arrays.
    """
    totals = UnitTotals(lambda: np.zeros(len(units)))
    waiting = [
        part
        for frame in frames
        for part in with_unit_indices(frame, units).drop("arm", strict=False).partition_by("day")
    ]
    waiting.sort(key=lambda part: -part["day"][0])
    for day in days:
        while waiting and waiting[-1]["day"][0] <= day:
            part = waiting.pop()
            for change in part.drop("unit", "day").fill_null(0):
                np.add.at(totals[change.name], part["unit"].to_numpy(), change.to_numpy())
        yield totals


def with_unit_indices(frame: pl.DataFrame, units: pl.Series) -> pl.DataFrame:
    """The rows of these units, with each unit's index among them instead of its key."""
    places = units.to_frame("unit").with_row_index("place")
    return frame.join(places, on="unit").with_columns(unit="place").drop("place")
