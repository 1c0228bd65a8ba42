"""The dates that programs and databases write where they have none."""

from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

_DAY = 86_400_000


def _milliseconds(day: str) -> int:
    return int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()) * 1000


# Go, .NET, Python, MySQL and Windows count from before the first, and "never" is after the second.
_EARLIEST, _LATEST = _milliseconds("1602-01-01"), _milliseconds("9000-01-01")
_ZERO_DAYS = [
    _milliseconds(day)
    for day in (
        "1677-09-21",  # the least of pandas
        "1753-01-01",  # the least of SQL Server
        "1754-08-31",  # Go's zero time, after an overflow in nanoseconds
        "1899-12-30",  # day 0 of a spreadsheet
        "1900-01-01",  # the default of SQL Server
    )
]
_LAST_DAY_AS_SECONDS = _milliseconds("9999-12-31") // 1000  # so large that it passes for ms
_FIRST_DECADE = _milliseconds("1980-01-01")


def without_placeholders(
    times: pl.Series, timezone: str, *, spelled_as_dates: Callable[[], bool]
) -> pl.Series:
    """Epoch milliseconds, with null for each placeholder such as 0001-01-01 or 9999-12-31.

    The very start of 1970 is one too, except on a clock that counts from zero.

    Args:
        times: The times of one column.
        timezone: The zone in which times with no zone were read.
        spelled_as_dates: Tells whether the column holds dates, as opposed to numbers.
    """
    values = times.fill_null(_FIRST_DECADE).to_numpy()
    if not len(values) or (values.min() >= _FIRST_DECADE and values.max() < _LATEST):
        return times
    empty = (values < _EARLIEST) | (values >= _LATEST)
    empty |= (values >= _LAST_DAY_AS_SECONDS) & (values < _LAST_DAY_AS_SECONDS + 86_400)
    for day in _ZERO_DAYS:
        empty |= np.abs(values - day) <= _DAY
    local_zero = datetime(1970, 1, 1, tzinfo=ZoneInfo(timezone)).timestamp() * 1000
    zero = np.isin(values, (0, -1000, local_zero))
    others = values[~zero & ~empty & times.is_not_null().to_numpy()]
    if zero.any() and (
        not (np.abs(others) < _FIRST_DECADE).any() if len(others) else spelled_as_dates()
    ):
        empty |= zero
    return times.set(pl.Series(empty), None)
