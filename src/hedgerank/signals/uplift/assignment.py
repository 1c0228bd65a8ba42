"""Whether a log was randomised as it says."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hedgerank.core.errors import DataError
from hedgerank.signals.uplift.arguments import keys
from hedgerank.signals.uplift.evidence import arms

FALSE_ALARM = 1e-6  # the most that a sound log risks in one check of its assignment
MAX_UNITS = 200_000  # that check follows a sample of this many


@dataclass(frozen=True)
class Assignment:
    """Running sums that tell whether a log was randomised as it says: add chunks, then `check`.

    With units, each counts once however many rows and chunks it spans, so neither a heavy user nor
    one who returns more often when shown can raise an alarm. Rows likely to be shown are summed
    apart from the others, so that opposite faults cannot cancel.
    """

    sums: pl.DataFrame = field(default_factory=pl.DataFrame)
    unused: int = 0  # rows with propensity 0 or 1

    @classmethod
    def of(
        cls, shown: ArrayLike, propensity: ArrayLike, units: ArrayLike | None = None
    ) -> Assignment:
        """The sums of one chunk."""
        arm, chance = arms(shown, propensity)
        rows = pl.DataFrame(
            {"likely": chance >= 0.5, "shown": arm.astype(np.float64), "chance": chance}
        ).with_columns(variance=pl.col("chance") * (1 - pl.col("chance")), rows=1.0)
        if units is not None:
            rows = rows.with_columns(unit=keys("units", units, len(arm)).cast(pl.String).hash())
        randomised = rows.filter(pl.col("variance") > 0)
        return cls(_summed(randomised), len(rows) - len(randomised))

    def __add__(self, other: Assignment) -> Assignment:
        parts = [sums for sums in (self.sums, other.sums) if sums.width]
        return Assignment(
            _summed(pl.concat(parts)) if parts else self.sums, self.unused + other.unused
        )

    def check(self, *, both_arms: bool = True) -> None:
        """Raise a DataError with the cause. A small update may lack an arm: unset `both_arms`."""
        if self.sums.is_empty():
            if both_arms:
                raise DataError(
                    "No row was randomised: none has a propensity between 0 and 1. "
                    "Withhold a small share of items at random, and log the chance of being shown."
                )
            return
        if both_arms and (shown := self.sums["shown"].sum()) in (0, self.sums["rows"].sum()):
            raise DataError(
                f"Every randomised row was {'shown' if shown else 'withheld'}, and uplift needs "
                "both arms. Check `shown`, and that the log keeps the rows of the other arm."
            )
        sums, what = self.sums, "rows"
        if "unit" in sums.columns:
            share = pl.col("shown", "chance", "variance", "rows") / pl.col("rows")
            sums, what = _summed(sums.select("likely", share)), "units"
        level = math.log(4 / FALSE_ALARM)  # Bernstein's bound, on both sides of both sums
        for part in sums.sort("likely").iter_rows(named=True):
            limit = level / 3 + math.sqrt(level**2 / 9 + 2 * level * part["variance"])
            if abs(part["shown"] - part["chance"]) > limit:
                raise DataError(
                    f"{part['shown'] / part['rows']:.1%} of {part['rows']:,.0f} {what} were shown, "
                    f"but their propensity says {part['chance'] / part['rows']:.1%}. Check that "
                    "`propensity` is the chance of being shown, that no rows of one arm were "
                    "dropped, and that `unit` names what was randomised."
                )


def check_assignment(
    shown: ArrayLike, propensity: ArrayLike, units: ArrayLike | None = None
) -> None:
    """Refuse a log with one arm, or one that contradicts its propensity. See `Assignment`."""
    Assignment.of(shown, propensity, units).check()


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    if "unit" not in rows.columns:
        return rows.group_by("likely").sum()
    return rows.group_by("likely", "unit").sum().bottom_k(MAX_UNITS, by=["unit", "likely"])
