"""Any column as text."""

import numpy as np
import polars as pl


def to_text(values: pl.Series) -> pl.Series:
    """Trimmed text, with whole numbers as their digits and null for a blank or NaN."""
    dtype = values.dtype
    if dtype.is_integer() or dtype == pl.Null:
        return values.cast(pl.String)
    if dtype == pl.Boolean:
        return values.cast(pl.UInt8).cast(pl.String)
    if dtype.is_float():
        return _float_text(values)
    if dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "$1")
    text = as_written(values)
    trimmed = text.str.strip_chars()
    if trimmed.str.len_bytes().min() == 0:
        return trimmed.set((trimmed == "").fill_null(False), None)
    return trimmed


def as_written(values: pl.Series) -> pl.Series:
    """The text that stands for each value in a CSV file; JSON for lists and structs."""
    dtype = values.dtype
    if dtype == pl.String:
        return values
    if dtype.is_nested():
        wrapped = values.to_frame("v").select(pl.struct("v").struct.json_encode()).to_series()
        text = wrapped.str.slice(len('{"v":')).str.strip_suffix("}")
        return text.set(values.is_null(), None).alias(values.name)
    if dtype == pl.Object:
        return pl.Series(values.name, [v if v is None else str(v) for v in values], pl.String)
    if dtype == pl.Duration:
        return (values.dt.total_microseconds() / 1e6).cast(pl.String)
    if dtype == pl.Binary:
        try:
            return values.cast(pl.String)
        except pl.exceptions.PolarsError:
            return values.bin.encode("hex")
    return values.cast(pl.String)


def _float_text(values: pl.Series) -> pl.Series:
    numbers = values.cast(pl.Float64).to_numpy()
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 1e38)
    digits = values.cast(pl.Int128, strict=False).cast(pl.String)
    if (whole | np.isnan(numbers)).all():
        return digits
    return digits.zip_with(pl.Series(whole), values.fill_nan(None).cast(pl.String))


def longest_text(values: pl.Series) -> pl.Series | None:
    """The bytes of each value, or of the longest in each list; None for a type of fixed size."""
    if isinstance(values.dtype, pl.List) and values.dtype.inner == pl.String:
        return values.list.eval(pl.element().str.len_bytes()).list.max()
    if values.dtype == pl.Binary:
        return values.bin.size()
    if values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Object):
        return as_written(values).str.len_bytes()
    return None
