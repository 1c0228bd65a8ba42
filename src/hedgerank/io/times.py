"""Any column as epoch milliseconds. The zone of the process plays no part."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import ConfigError
from hedgerank.io.columns import Column, present
from hedgerank.io.dates import read_dates, read_iso
from hedgerank.io.placeholders import without_placeholders
from hedgerank.io.strings import as_written, to_text
from hedgerank.io.time_formats import fits_format, read_format, short_year_format

NO_TIME = np.iinfo(np.int64).min
_DAY = 86_400_000
_DAY_NUMBERS = 100_000
_SERIAL_1970 = 25_569  # a spreadsheet counts days from 30 December 1899
_SERIAL_DAYS = (32_874, 54_789)  # 1990 to 2050
_LATEST = 10**14  # the year 5138
_COMPACT = {8: "000000", 10: "0000", 12: "00", 14: ""}  # digits of 20220425…, and what is left off
_REMEDY = (
    "Use epoch seconds or milliseconds, or a date such as 2022-04-25T13:05:00Z, or give "
    "`time_format`."
)
_DATE_LIKE = (
    r"^\s*(?:\d{4}-\d\d-\d\d|\d{1,4}/\d\d?/\d|\d\d?\.\d\d?\.\d{4})|\d:\d\d|\d[ -][A-Za-z]{3}"
)


def to_times(column: Column, timezone: str) -> NDArray[np.int64]:
    """Milliseconds since 1970 in UTC, with `NO_TIME` for missing and for placeholder dates."""
    values = column.values
    if values.dtype == pl.Duration:
        return values.dt.total_milliseconds().fill_null(NO_TIME).to_numpy(writable=True)
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        times = values.dt.epoch("ms")
    elif values.dtype in (pl.Datetime, pl.Date):
        times = _from_wall_clock(values.dt.epoch("ms"), timezone)
    elif form := _given_format(column):
        times = _from_format(column, form, timezone)
    elif values.dtype.is_numeric():
        times = _from_numbers(column, _as_numbers(values), timezone)
    else:
        times = _from_text(column, timezone)
    times = without_placeholders(times, timezone, spelled_as_dates=lambda: holds_dates(column))
    return times.fill_null(NO_TIME).to_numpy(writable=True)


def holds_dates(column: Column) -> bool:
    """Whether the column's values are dates, and so could not be taken for numbers."""
    values = column.values
    if values.dtype != pl.String:
        return values.dtype in (pl.Datetime, pl.Date)
    if values.head(1).cast(pl.Float64, strict=False).count():
        return False
    return bool(values.str.contains(_DATE_LIKE).any())


def holds_epochs(column: Column) -> bool:
    """Whether the column's values are numbers as large as recent epoch times."""
    return bool((_as_numbers(column.values.drop_nulls().head(100)) >= 10**9).any())


def _given_format(column: Column) -> str | None:
    """The option `time_format`, unless this column is spelled in another way, such as ISO 8601."""
    form = column.source.options.time_format
    if form is None or column.values.null_count() == len(column.values):
        return None
    return form if column.decided("time format", lambda: fits_format(column.values, form)) else None


def _from_format(column: Column, form: str, timezone: str) -> pl.Series:
    text = present(to_text(column.values))
    clock = read_format(text, form)
    _refuse(
        column,
        clock.is_null() & text.str.contains("[1-9]"),  # all zeros is a placeholder
        f'It does not fit `time_format`, "{form}".',
    )
    return clock if re.search(r"%[:#]*[zs+]", form) else _from_wall_clock(clock, timezone)


def _from_wall_clock(clock: pl.Series, timezone: str) -> pl.Series:
    """An hour that comes twice is the first; one that is skipped keeps the offset before it."""
    if timezone == "UTC":
        return clock

    def instants(shift: int) -> pl.Series:
        local = (clock - shift).cast(pl.Datetime("ms"))
        zoned = local.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        return zoned.dt.epoch("ms") + shift

    try:
        times = instants(0)
    except pl.exceptions.PolarsError:
        raise ConfigError(
            f'"{timezone}" is not a time zone. Use a name such as "UTC" or "Asia/Shanghai".'
        ) from None
    return times if times.null_count() == clock.null_count() else times.fill_null(instants(_DAY))


def _as_numbers(values: pl.Series) -> pl.Series:
    """Int64 where that is exact, since nanoseconds do not fit a float; null for other text."""
    if values.dtype.is_float() or values.dtype.is_decimal():
        return values.cast(pl.Float64).fill_nan(None)
    values = values if values.dtype.is_integer() else as_written(values)
    whole = values.cast(pl.Int64, strict=False)
    if whole.null_count() == values.null_count():
        return whole
    return values.cast(pl.Float64, strict=False).fill_nan(None)


def _from_text(column: Column, timezone: str) -> pl.Series:
    text = as_written(column.values)
    if not (iso := read_iso(text)):
        numbers = _as_numbers(text)
        if numbers.dtype.is_float():
            rounded = text.str.contains(r"^\s*\d[.,]\d{1,5}E\+\d+\s*$")
            _refuse(column, rounded, "A spreadsheet has rounded it: export it with every digit.")
        if numbers.null_count() == text.null_count():
            return _from_numbers(column, numbers, timezone)
        text = present(text)
        text = text.set(text.str.contains(r"^0+[-/.]0+[-/.]0+\b").fill_null(False), None)  # MySQL's
        iso = read_iso(text)
    if iso:
        clock, zoned = iso
        return clock if zoned else _from_wall_clock(clock, timezone)
    digits = _ungrouped(text)
    numbers = _as_numbers(digits)
    times = _from_numbers(column, numbers, timezone)
    if numbers.null_count() > text.null_count():
        clock, offset = read_dates(column, text.set(numbers.is_not_null(), None))
        times = times.fill_null(clock - offset).fill_null(_from_wall_clock(clock, timezone))
        _refuse(column, times.is_null() & text.is_not_null())
    return times


def _ungrouped(text: pl.Series) -> pl.Series:
    """The numbers among the text, without thousands separators and with decimal points."""
    text = text.set(~text.str.contains(r"^[-+]?\d[\d.,'\s]*(?:[eE]\+?\d+)?$").fill_null(True), None)
    grouped = text.str.contains(r"^\d{1,3}(?:[.,'\s]\d{3}){2,}$").fill_null(False)
    text = text.str.replace_all(r"\D", "").zip_with(grouped, text)
    return text.str.replace(",", ".", literal=True)


def _from_numbers(column: Column, numbers: pl.Series, timezone: str) -> pl.Series:
    if numbers.null_count() == len(numbers):
        return numbers.cast(pl.Int64)
    _refuse(column, numbers.cast(pl.Float64).abs() >= 9e18)
    kind = column.decided("time unit", lambda: _unit(column, numbers))
    if kind == "days":
        return _from_wall_clock((numbers * _DAY).round().cast(pl.Int64), timezone)
    if kind == "serial":
        seconds = ((numbers - _SERIAL_1970) * 86_400).round().cast(pl.Int64)
        return _from_wall_clock(seconds * 1000, timezone)
    if isinstance(kind, int):
        clock = _compact(numbers, kind)
        early = numbers < 2 * 10 ** (kind - 4)  # a placeholder such as 0, -1 or 00010101
        _refuse(column, clock.is_null() & ~early)
        clock = clock.set(early.fill_null(False), None)
        return _from_wall_clock(clock, timezone)
    values = numbers.fill_null(0).to_numpy()
    size = np.abs(values)
    times = values if kind == "ms" else np.where(size < 10**11, values * 1000, values)
    if size.max() >= _LATEST:
        times = np.where(size < _LATEST, times, values // np.where(size < 10**17, 10**3, 10**6))
    if times.dtype.kind == "f":
        times = np.floor(times + 1e-3).astype(np.int64)
    result = pl.Series(times)
    return result.set(numbers.is_null(), None) if numbers.has_nulls() else result


def _compact(numbers: pl.Series, digits: int) -> pl.Series:
    text = numbers.cast(pl.Int64).cast(pl.String) + _COMPACT[digits]
    return text.str.to_datetime("%Y%m%d%H%M%S", time_unit="ms", strict=False).dt.epoch("ms")


def _unit(column: Column, numbers: pl.Series) -> str | int:
    """Day numbers, a date written as so many digits, milliseconds, or epoch time of any unit."""
    # Placeholders may be the commonest values, and say nothing about the unit.
    compact = numbers.cast(pl.String).str.contains(r"^99991231|^10101(00)*(\.0)?$")
    telling = numbers.filter((numbers > 0) & ~compact)
    numbers = telling if len(telling) else numbers
    typical = np.median(numbers.drop_nulls().to_numpy())
    digits = str(int(typical))
    if len(digits) in _COMPACT and digits.startswith("20" if len(digits) > 8 else ("19", "20")):
        share = _compact(numbers.drop_nulls().head(1000), len(digits)).is_not_null().mean()
        if share > 0.9:  # type: ignore[operator]
            return len(digits)
    if form := short_year_format(numbers):
        raise column.fault(
            column.values.is_not_null().arg_true()[0],
            "a time",
            "That is ambiguous: it may be a date with a two-digit year, or a count of seconds. "
            f'Set `time_format = "{form}"` in [log], or "%s" for seconds (--time-format for `init` '
            "and `ab`).",
        )
    if abs(typical) >= 10**8:
        return "epoch"
    if re.search(r"(^|[_ ])(ms|millis|milliseconds)$", column.values.name.strip().lower()):
        return "ms"  # a clock that starts near zero has no telling size
    serial = bool(typical)
    for values in column.everywhere():
        numbers = _as_numbers(values if values.dtype.is_numeric() else present(as_written(values)))
        if (numbers.abs() >= _DAY_NUMBERS).any():
            return "epoch"
        serial = serial and (numbers.is_between(*_SERIAL_DAYS) | (numbers == 0)).all()
    return "serial" if serial else "days"


def _refuse(column: Column, wrong: pl.Series, remedy: str = _REMEDY) -> None:
    if wrong.any():
        raise column.fault(wrong.arg_true()[0], "a time", remedy)
