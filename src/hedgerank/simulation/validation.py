"""Checks on the options and frames that callers give to a simulated world."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerank.core.errors import ConfigError, DataError, suggest
from hedgerank.simulation.draws import Array


def check_range(low: float, high: float = math.inf, /, **options: float | None) -> None:
    """Refuse any option outside [low, high]. None stands for an option's default."""
    for name, value in options.items():
        if value is not None and not low <= value <= high:
            wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"Simulation: {name} must be {wanted}, but is {value}.")


def column(rows: pl.DataFrame, name: str) -> pl.Series:
    if name not in rows.columns:
        raise DataError(f'Simulation: the rows need a column "{name}", but have {rows.columns}.')
    return rows[name]


def refuse(rows: pl.DataFrame, name: str, bad: Array, why: str) -> None:
    """Name the first bad row, if there is one."""
    if bad.any():
        row = int(bad.argmax())
        raise DataError(f"Simulation, row {row}: {name} {rows[name][row]!r} {why}")


def whole(rows: pl.DataFrame, name: str, *, below: int = 2**53) -> Array:
    """A column of whole numbers from 0. They may come as text, as ids do from a server."""
    values = column(rows, name).cast(pl.Float64, strict=False).to_numpy()
    good = (values >= 0) & (values < below) & (values == np.floor(values))
    refuse(rows, name, ~good, f"is unknown. Use a whole number from 0 to {below - 1}.")
    return values.astype(np.int64)


def codes(rows: pl.DataFrame, name: str, known: Sequence[str]) -> Array:
    """Each value's place among the known names."""
    text = column(rows, name).cast(pl.String)
    found = text.cast(pl.Enum(known), strict=False)
    if (bad := found.is_null().to_numpy()).any():
        refuse(rows, name, bad, f"is unknown. {suggest(str(text.filter(bad)[0]), known)}")
    return found.to_physical().to_numpy().astype(np.int64)


def repeated(keys: Array) -> Array:
    return ~pl.Series(keys).is_first_distinct().to_numpy()
