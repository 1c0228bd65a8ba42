"""SQL expressions over the raw columns of one row.

A CSV file has no types, so each mention of a column takes its type from how it is used. That makes
the result the same whatever the format.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import ConfigError
from hedgerank.io.sql_checks import Use, invalid_expression

__all__ = ["Expression", "Use", "columns_needed", "expression_columns", "parse_expression"]

_TYPES = {"number": pl.Float64, "time": pl.Float64, "text": pl.String, "key": pl.String}


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    """The parsed expression; a ConfigError if it is invalid, too large, or reads other rows."""
    return Expression(text)


def expression_columns(text: str) -> list[str]:
    """The columns that an expression reads, in the order of their first mention."""
    return list(dict.fromkeys(name for name, _ in parse_expression(text).inputs))


def columns_needed(name_or_expression: str, is_column: Callable[[str], bool]) -> list[str]:
    """The column itself if there is one of that name, else the columns of the expression."""
    if is_column(name_or_expression):
        return [name_or_expression]
    try:
        return expression_columns(name_or_expression)
    except ConfigError:
        if re.fullmatch(r"[\w ]{1,100}", name_or_expression):
            return [name_or_expression]  # better reported as a missing column
        raise


class Expression:
    """An expression whose value depends on its own row alone.

    Attributes:
        inputs: The name and use of each column that it reads. One column may have several uses.
    """

    def __init__(self, text: str) -> None:
        from hedgerank.io.sql_typing import TypedSql  # its parser takes 0.1 s to load

        self._text, self._sql = text, TypedSql(text)
        self.inputs = list(self._sql.inputs.values())
        try:
            self._steps = {step.name: pl.sql_expr(step.sql) for step in self._sql.steps}
        except pl.exceptions.PolarsError as error:
            raise invalid_expression(text, error) from None
        for name in (step.name for step in self._sql.steps if step.is_number):
            # Polars holds NaN, as from 0 / 0, to be greater than any number.
            self._steps[name] = self._steps[name].cast(pl.Float64).fill_nan(None)
        self.evaluate(lambda _, use: pl.Series([None], dtype=_TYPES[use]), 1)  # checks the types

    def evaluate(
        self,
        read: Callable[[str, Use], pl.Series],
        rows: int,
        *,
        timezone: str = "UTC",
        spread_missing: bool = True,
    ) -> NDArray[np.float64]:
        """The value for each row, with NaN for missing.

        Args:
            read: Gives a column by name and use: floats for a number, epoch seconds as floats for
                a time, and strings otherwise, with null for missing.
            rows: How many rows there are.
            timezone: The zone of the times that the expression spells out without one.
            spread_missing: Whether a missing input always makes the result missing, unless the
                expression deals with it. Without this, `TRUE OR NULL` is true, as in plain SQL.
        """
        columns = {alias: read(*each) for alias, each in self._sql.inputs.items()}
        times = {
            alias: time.replace(tzinfo=time.tzinfo or ZoneInfo(timezone)).timestamp()
            for alias, time in self._sql.times.items()
        }
        frame = pl.DataFrame(columns or {"": np.zeros(rows)})
        frame = frame.with_columns(**times) if times else frame
        try:
            for name, step in self._steps.items():
                frame = frame.with_columns(step.alias(name))
        except pl.exceptions.PolarsError as error:
            raise invalid_expression(self._text, error) from None
        values = frame[self._sql.steps[-1].name].to_numpy(writable=True)
        for (name, _), column in zip(self.inputs, columns.values(), strict=True):
            if spread_missing and column.has_nulls() and name in self._sql.required:
                values[column.is_null().to_numpy()] = np.nan
        return values
