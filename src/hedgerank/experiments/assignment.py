"""Which arm each unit is in."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError, suggest
from hedgerank.core.keys import Matching, keys_of_values
from hedgerank.experiments.design import EACH_ROW
from hedgerank.experiments.exposures import ExposureReader
from hedgerank.experiments.metric_definitions import ROW_COUNT

MOST_CROSSOVERS = 0.02  # the share of an arm's units that may also be in another arm


@dataclass(frozen=True, kw_only=True)
class Crossovers:
    """The units that were left out for having rows in several arms."""

    units: int
    rows: int
    example: str


def assigned_units(
    reader: ExposureReader, row_counts: pl.DataFrame
) -> tuple[pl.DataFrame, Crossovers | None]:
    """Each unit with its arm, sorted by arm, and the units left out for being in several.

    Args:
        reader: The data, which is read again only to name a unit that is in several arms.
        row_counts: The number of rows for each unit, arm and day.

    Raises:
        DataError: An arm is spelled in two ways, or more than a few units are in several arms.
    """
    units, crossovers = row_counts.select("unit", "arm"), None
    _refuse_respelled_arms(reader, units["arm"].unique().sort().to_list())
    if reader.design.unit:
        units = units.unique().with_columns(crossed=pl.col("unit").is_duplicated())
        if len(keys := units.filter("crossed")["unit"].unique()):
            example = _first_crossover(reader, keys)
            shares = units.group_by("arm").agg(pl.mean("crossed"))
            arm, share = shares.sort("crossed", "arm").row(-1)
            if share > MOST_CROSSOVERS:
                raise DataError(
                    f"{example}. {len(keys):,} in all are in several arms, which is {share:.1%} "
                    f'of arm "{reader.arms.names[arm]}". Only up to {MOST_CROSSOVERS:.0%} are left '
                    "out, since more would bias the test. Correct the arms, or set --unit to what "
                    f"was randomised ({EACH_ROW}, if each row was)."
                )
            rows = row_counts.filter(pl.col("unit").is_in(keys.implode()))[ROW_COUNT].sum()
            crossovers = Crossovers(units=len(keys), rows=int(rows), example=example)
        units = units.filter(~pl.col("crossed")).drop("crossed")
    return units.sort("unit").sort("arm", maintain_order=True), crossovers


def arm_ranges(reader: ExposureReader, units: pl.DataFrame) -> dict[str, slice]:
    """Each arm's rows in `units`, the control first. Raises a DataError if an arm has none."""
    arms, column = reader.arms, f'column "{reader.design.arm}"'
    for planned in reader.design.shares:
        arms.number(planned)
    counts = np.bincount(units["arm"].to_numpy(), minlength=len(arms.names))
    found = [name for name, count in zip(arms.names, counts, strict=True) if count]
    if not found:
        since = f" from {reader.design.start} on" if reader.design.start else ""
        lacking = "".join(f" {n:,} have no {what}." for what, n in (+reader.left_out).items())
        raise DataError(f"There are no rows{since} to analyse.{lacking}")
    if not counts[0]:
        control = arms.names[0]
        raise DataError(f'The control "{control}" is not in {column}. {suggest(control, found)}')
    if empty := [name for name in arms.names if name not in found]:
        raise DataError(
            f'Arm "{empty[0]}" is empty: no usable row has it in {column}. '
            f"{suggest(empty[0], found)}"
        )
    if len(found) == 1:
        raise DataError(f'Every row has the control "{found[0]}" in {column}: add another arm.')
    ends = counts.cumsum()
    ranges = dict(zip(found, map(slice, ends - counts, ends, strict=False), strict=True))
    return {name: ranges[name] for name in [found[0], *sorted(found[1:])]}


def _refuse_respelled_arms(reader: ExposureReader, arms: list[int]) -> None:
    """Names such as "old" and "OLD" would otherwise split one arm in two."""
    names = [reader.arms.names[arm] for arm in arms]
    spellings: dict[int, str] = {}
    for key, name in zip(keys_of_values(names, Matching.CATEGORY), names, strict=True):
        if (other := spellings.setdefault(key, name)) != name:
            raise DataError(
                f'Column "{reader.design.arm}" has both "{other}" and "{name}". Spell each arm in '
                "one way, and let different arms differ by more than letter case or width."
            )


def _first_crossover(reader: ExposureReader, keys: pl.Series) -> str:
    """Describe the first row at which one of these units changes its arm."""
    first_arms: dict[int, int] = {}
    names = reader.arms.names
    for rows in reader.read():
        found = rows.frame.with_row_index().filter(
            ~pl.col("pre_period"), pl.col("unit").is_in(keys.implode())
        )
        for row, key, arm in found.select("index", "unit", "arm").iter_rows():
            if first_arms.setdefault(key, arm) != arm:
                unit = rows.chunk.text(str(reader.design.unit))[row]
                return (
                    f'{rows.chunk.where(row)}: unit "{unit}" is in arm "{names[arm]}" here '
                    f'and in arm "{names[first_arms[key]]}" before'
                )
    raise DataError("The data changed while it was being read. Run again on a copy.")
