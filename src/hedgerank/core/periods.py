"""Times as days and periods, by the clock of the log's own time zone."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

import polars as pl

from hedgerank.core.arrays import Array

Length = Literal["hour", "day", "week"]

_HOUR = 3_600_000
_DAY = 24 * _HOUR
_MILLISECONDS: dict[Length, tuple[int, int]] = {  # a period's length, and when period 0 begins
    "hour": (_HOUR, 0),
    "day": (_DAY, 0),
    "week": (7 * _DAY, -3 * _DAY),  # a Monday
}
_STRAY = {1: 0.001, 30: 0.02}  # beyond a gap of so many days, up to this share of rows are stray


def periods_of(times: Array, length: Length, timezone: str) -> Array:
    """The number of the period that each time, in epoch milliseconds, lies in."""
    if timezone != "UTC":
        zoned = pl.Series(times).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(timezone)
        times = zoned.dt.replace_time_zone(None).to_physical().to_numpy()
    size, origin = _MILLISECONDS[length]
    return (times - origin) // size


def local_days(times: Array, timezone: str) -> Array:
    """Days since 1970."""
    return periods_of(times, "day", timezone)


def days_of(period: int, length: Length) -> tuple[int, int]:
    """A period's first and last day."""
    size, origin = _MILLISECONDS[length]
    return (period * size + origin) // _DAY, ((period + 1) * size + origin - 1) // _DAY


def name_of(period: int, length: Length) -> str:
    """When a period begins, for people to read."""
    size, origin = _MILLISECONDS[length]
    start = datetime(1970, 1, 1) + timedelta(milliseconds=period * size + origin)
    return start.strftime("%Y-%m-%d %H:00" if length == "hour" else "%Y-%m-%d")


def merged(sizes: Mapping[int, int], least: int) -> list[list[int]]:
    """Consecutive parts in groups of at least `least` rows. A small rest joins the last group."""
    groups: list[list[int]] = [[]]
    rows = 0
    for part in sorted(sizes):
        if rows >= least:
            groups.append([])
            rows = 0
        groups[-1].append(part)
        rows += sizes[part]
    if rows < least / 2 and len(groups) > 1:
        rest = groups.pop()
        groups[-1] += rest
    return groups if sizes else []


def span_without_strays(sizes: Mapping[int, int], length: Length) -> tuple[int, int]:
    """The first and last of these periods, apart from a few rows dated far from all others."""
    ordered = sorted(sizes.items())
    return _first_in_earnest(ordered, length), _first_in_earnest(ordered[::-1], length)


def _first_in_earnest(sizes: Sequence[tuple[int, int]], length: Length) -> int:
    """The first of these periods, in either order of time, that is not stray."""
    first, passed, total = sizes[0][0], 0, sum(rows for _, rows in sizes)
    for (period, rows), (following, _) in pairwise(sizes):
        passed += rows
        earlier, later = (days_of(each, length) for each in sorted([period, following]))
        gap = later[0] - earlier[1]
        if any(gap > days and passed <= share * total for days, share in _STRAY.items()):
            first = following
    return first
