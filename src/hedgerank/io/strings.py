"""Any column as text or as lists of tags."""

import json
import re

import numpy as np
import polars as pl

_BRACKETED = r"^\[[\s\S]*\]$|^\{[\s\S]*\}$"
_LISTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,|;\s][^,|;]*"""
_QUOTED = r"""^"[\s\S]*"$|^'[\s\S]*'$"""
_NO_TAG = ("", "NA", "N/A", "#N/A", "NULL", "null", "None", "nan", "NaN", "\\N")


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


def to_tags(values: pl.Series) -> pl.Series:
    """A list of tags for each row; a missing value has none."""
    if isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        lists = values.fill_null([])
        flat = to_text(lists.filter(lists.list.len() > 0).explode())
        return _regroup(flat, lists.list.len()).alias(values.name)
    text = to_text(values).fill_null("")
    bracketed = text.str.contains(_BRACKETED)
    lists = text.str.extract_all(r"[^,|;\s](?:[^,|;]*[^,|;\s])?")
    if bracketed.any():
        unique = text.filter(bracketed).unique()
        split = pl.Series([split_tags(each) for each in unique], dtype=pl.List(pl.String))
        listed = text.replace_strict(unique, split, default=None, return_dtype=split.dtype)
        lists = listed.zip_with(bracketed, lists)
    return lists.list.filter(~pl.element().is_in(_NO_TAG)).alias(values.name)


def _regroup(flat: pl.Series, lengths: pl.Series) -> pl.Series:
    owners = np.repeat(np.arange(len(lengths)), lengths.to_numpy())
    tags = pl.DataFrame({"row": owners, "tag": flat}).filter(~pl.col("tag").is_in(_NO_TAG))
    groups = tags.set_sorted("row").group_by("row", maintain_order=True).agg("tag")
    places = np.full(len(lengths), len(groups))
    places[groups["row"].to_numpy()] = np.arange(len(groups))
    return pl.concat([groups["tag"], pl.Series([[]], dtype=pl.List(pl.String))]).gather(places)


def split_tags(text: str) -> list[str]:
    """The tags of one value: parted by ``,``, ``|`` or ``;``, or written as a JSON/Python list."""
    text = text.strip()
    if re.match(_BRACKETED, text):
        tags = [_unquote(tag.strip()) for tag in re.findall(_LISTED, text[1:-1])]
    else:
        tags = re.split(r"[,|;]", text)
    return [tag for tag in map(str.strip, tags) if tag not in _NO_TAG]


def _unquote(tag: str) -> str:
    if not re.match(_QUOTED, tag):
        return tag
    try:
        return json.loads(tag)
    except ValueError:
        return re.sub(r"\\(['\\])", r"\1", tag[1:-1])
