"""What to compare, and which columns hold what."""

import datetime as dt
import math
import zoneinfo
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, get_args

from hedgerank.core.errors import ConfigError, suggest

Correction = Literal["holm", "fdr", "none"]

EACH_ROW = "row"  # as the unit, this says that rows were randomised one by one

# 1, 3, 10, 30, …: about two buckets to a power of ten, whatever the unit of length.
LENGTH_BUCKETS = tuple(float(f"{digit}e{power}") for power in range(-2, 10) for digit in (1, 3))


@dataclass(frozen=True, kw_only=True)
class Design:
    """The options of `ab`. Where a column holds numbers, a SQL expression will do as well.

    `hedgerank ab --help` describes each of them.
    """

    arm: str
    control: Any
    unit: str | None = None  # the column of what was randomised
    final: bool = False  # the test has reached its planned end

    shares: Mapping[Any, float] = field(default_factory=dict)  # each arm's planned share of units
    covariates: Mapping[str, str] = field(default_factory=dict)  # metric: column known beforehand
    by: str | Sequence[str] | None = None  # columns to slice by; activity, if it can be had
    cap: float | None = None  # the quantile at which units' totals are winsorised
    alpha: float = 0.05
    correction: Correction = "holm"

    time: str | None = None
    timezone: str = "UTC"
    start: str | dt.date | None = None  # earlier rows only give covariates and activity
    end: str | dt.date | None = None  # later rows are left out

    watch: str | None = None
    engagement: str | None = None
    category: str | None = None
    length: str | None = None
    length_buckets: Sequence[float] = LENGTH_BUCKETS
    item: str | None = None
    new: str | None = None  # above zero on the rows of a new item
    breakout_views: int = 100
    click: str | None = None
    request: str | None = None  # the search that a row belongs to; each row is one by default
    idle_minutes: float = 30

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise ConfigError(f"alpha must lie between 0 and 1, but is {self.alpha}.")
        if self.cap is not None and not 0.5 <= self.cap < 1:
            raise ConfigError(f"cap is a quantile from 0.5 to below 1, like 0.99, not {self.cap}.")
        if self.correction not in (known := get_args(Correction)):
            raise ConfigError(f'No correction "{self.correction}". {suggest("", known)}')
        if self.timezone != "UTC" and self.timezone not in (
            zones := zoneinfo.available_timezones()
        ):
            # The name nearest to an abbreviation is that of another zone: "MST" for "PST".
            named = 'Use a name such as "America/New_York".'
            advice = suggest(self.timezone, zones) if "/" in self.timezone else named
            raise ConfigError(f'No timezone "{self.timezone}". {advice}')
        positive = {"idle_minutes": self.idle_minutes, "breakout_views": self.breakout_views}
        for name, value in (
            positive | {f'The share of "{k}"': v for k, v in self.shares.items()}
        ).items():
            if not 0 < value < math.inf:
                raise ConfigError(f"{name} must be above zero, but is {value}.")
        if not all(low < high for low, high in pairwise(self.length_buckets)):
            raise ConfigError("length_buckets must rise: list the lengths at which buckets begin.")
        if self.first_day is not None:
            self.require("start", "time")
        if self.last_day is not None:
            self.require("end", "time")

    @property
    def first_day(self) -> int | None:
        """`start` in days since 1970."""
        return _day("start", self.start)

    @property
    def last_day(self) -> int | None:
        """`end` in days since 1970."""
        return _day("end", self.end)

    def require(self, what: str, *options: str) -> None:
        """Raise a ConfigError unless these options name their columns."""
        if unset := [option for option in options if getattr(self, option) is None]:
            flags = " ".join(f"--{option} COLUMN" for option in unset)
            raise ConfigError(f'"{what}" needs {" and ".join(unset)} to be set: {flags}.')


def _day(option: str, day: str | dt.date | None) -> int | None:
    try:
        return None if day is None else (dt.date.fromisoformat(str(day)) - dt.date(1970, 1, 1)).days
    except ValueError:
        raise ConfigError(f'{option} must be a day like 2024-05-31, not "{day}".') from None
