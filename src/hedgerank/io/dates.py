"""Dates and times written as text."""

import polars as pl

from hedgerank.io.columns import Column
from hedgerank.io.strings import as_written

_ISO = [f"%Y-%m-%d{gap}%H:%M:%S%.f{zone}" for gap in "T " for zone in ("", "%#z")] + ["%Y-%m-%d"]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SPELLED = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<gap>[-/., 年]+)"
    r"(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月]+(?<c>\d{1,4})日?"
    r"(?:(?:[t_:]|,? +(?:at )?)(?<hour>\d{1,2})(?::(?<minute>\d\d))?"
    r"(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)? *(?<half>[ap]m)?)?"
    r" *(?<utc>z|utc|gmt)?(?:(?<sign>[-+])(?<hours>\d{1,2}):?(?<minutes>\d\d)?)?(?: utc)?$"
)


def read_iso(text: pl.Series) -> tuple[pl.Series, bool] | None:
    """Milliseconds, and whether they are zoned, if every value has one ISO 8601 form."""
    first = text.drop_nulls().head(1)
    if not first.str.contains(r"^\d{4}-\d\d-\d\d").any():
        return None
    for form in _ISO:
        if not _iso(first, form).has_nulls():
            clock = _iso(text, form)
            # Polars also takes "25-04-22", as a date in the year 25.
            if clock.null_count() == text.null_count() and (clock > -(10**13)).all():
                return clock, "z" in form
    return None


def read_dates(column: Column, text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """What the clock showed, and its offset from UTC if that is given, both in milliseconds."""
    parts = _parts(text)
    open_order = parts.select(_order_is_open() & (_number("a") != _number("b"))).to_series()
    day_first = False
    if open_order.any():
        day_first = column.decided(
            "day first", lambda: _day_first(column, open_order.arg_true()[0])
        )
    clock, offset = parts.select(clock=_clock(day_first), offset=_offset())
    return clock, offset


def _iso(text: pl.Series, form: str) -> pl.Series:
    return text.str.to_datetime(form, time_unit="ms", strict=False).dt.epoch("ms")


def _parts(text: pl.Series) -> pl.DataFrame:
    text = text.str.to_lowercase().str.replace_all(r"\s", " ")
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?", "$1-$2-$3 $4:$5:")
    return text.str.strip_chars(" :").str.extract_groups(_SPELLED).struct.unnest()


def _number(part: str) -> pl.Expr:
    return pl.col(part).cast(pl.Int64, strict=False)


def _month(part: str) -> pl.Expr:
    named = pl.col(part).str.slice(0, 3).replace_strict(_MONTHS, range(1, 13), default=None)
    return _number(part).fill_null(named)


def _order_is_open() -> pl.Expr:
    return (pl.col("a").str.len_bytes() <= 2) & _number("b").is_not_null()


def _day_first(column: Column, row: int) -> bool:
    for values in column.everywhere():
        parts = _parts(as_written(values)).filter(_order_is_open())
        days_first, days_second = parts.select((_number(part) > 12).any() for part in "ab").row(0)
        if days_first or days_second:
            return days_first
    raise column.fault(
        row,
        "a time",
        "That is ambiguous: no date in the column tells whether the day or the month comes first. "
        'Write dates as 2022-04-25, or give `time_format`, such as "%d/%m/%Y %H:%M".',
    )


def _clock(day_first: bool) -> pl.Expr:
    year_first = pl.col("a").str.contains(r"^\d{4}$")
    month_first = _number("a").is_null() | (_order_is_open() & (not day_first))
    digits = pl.when(year_first).then("a").otherwise("c")
    year = digits.cast(pl.Int64, strict=False)
    century = pl.when(digits.str.len_bytes() > 2).then(0).when(year < 69).then(2000).otherwise(1900)
    year = (century + year).cast(pl.String).str.zfill(4)
    month = pl.when(month_first).then(_month("a")).otherwise(_month("b"))
    day = pl.when(year_first).then("c").when(month_first).then("b").otherwise("a")
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    hour, minute, second = (_number(part).fill_null(0) for part in ("hour", "minute", "second"))
    valid = (hour <= 24) & (minute < 60) & (second <= 60)
    hour = (hour % 12 + 12 * (pl.col("half") == "pm")).fill_null(hour)
    fraction = (pl.col("fraction") + "00").str.slice(0, 3).cast(pl.Int64, strict=False).fill_null(0)
    seconds = (hour * 60 + minute) * 60 + second
    return pl.when(valid).then(date.dt.epoch("ms") + seconds * 1000 + fraction)


def _offset() -> pl.Expr:
    size = (_number("hours") * 60 + _number("minutes").fill_null(0)) * 60_000
    signed = pl.when(pl.col("sign") == "-").then(-size).otherwise(size)
    return signed.fill_null(pl.when(pl.col("utc").is_not_null()).then(0))
