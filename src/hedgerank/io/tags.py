"""Any column as lists of tags."""

import json
import re
from itertools import pairwise

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.core.missing import MISSING_TEXTS
from hedgerank.io.columns import Column
from hedgerank.io.limits import MAX_CELL_BYTES
from hedgerank.io.strings import to_text

IN_QUOTES = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""

_BRACKETED = r"^\[[\s\S]*\]$|^\{[\s\S]*\}$"
_LISTED = rf"{IN_QUOTES}|[^,|;\s][^,|;]*"
_QUOTED = r"""^"[\s\S]*"$|^'[\s\S]*'$"""
_ID = r"[A-Za-z_#:-]*[0-9][0-9A-Za-z_#:.-]*"
_SPACED_IDS = rf"^{_ID}(?: +{_ID})+$"


def to_tags(column: Column) -> pl.Series:
    """A list of tags for each row; a missing value has none."""
    values = column.values
    if isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if isinstance(values.dtype, pl.List):
        lists = values.fill_null([])
        flat = to_text(lists.filter(lists.list.len() > 0).explode())
        return _regroup(flat, lists.list.len()).alias(values.name)
    text = to_text(values).fill_null("")
    bracketed = text.str.contains(_BRACKETED)
    lists = text.str.extract_all(r"[^,|;\s](?:[^,|;]*[^,|;\s])?")
    if text.str.contains(" ", literal=True).any():
        column.decided("spaces", lambda: _refuse_lists_of_words(column, text))
        lists = text.str.extract_all(r"[^ ]+").zip_with(text.str.contains(_SPACED_IDS), lists)
    if bracketed.any():
        unique = text.filter(bracketed).unique()
        split = pl.Series([split_tags(each) for each in unique], dtype=pl.List(pl.String))
        listed = text.replace_strict(unique, split, default=None, return_dtype=split.dtype)
        lists = listed.zip_with(bracketed, lists)
    if text.str.contains_any(list(filter(None, MISSING_TEXTS))).any():
        lists = lists.list.filter(~pl.element().is_in(MISSING_TEXTS))
    return lists.alias(values.name)


def _refuse_lists_of_words(column: Column, text: pl.Series) -> None:
    """Refuse "red green" where the same words recur in ever new orders, as no tag's words do."""
    if text.str.contains(r"[,|;\[{]").any():
        return
    phrases = text.filter(~text.str.contains(_SPACED_IDS)).unique(maintain_order=True).head(1000)
    pairs = {pair for phrase in phrases for pair in pairwise(phrase.split()[:20])}
    both_ways = sum(first != second and (second, first) in pairs for first, second in pairs)
    words = {word for pair in pairs for word in pair}
    if both_ways > max(3, len(pairs) / 4) or len(pairs) > 8 * len(words):
        raise column.fault(
            text.str.contains(" ", literal=True).arg_true()[0],
            "tags with commas between them",
            "Its values look like lists with spaces between the tags, and a tag may hold spaces. "
            "Part them with commas, or list the column under `text` or `categorical`.",
        )


def _regroup(flat: pl.Series, lengths: pl.Series) -> pl.Series:
    owners = np.repeat(np.arange(len(lengths)), lengths.to_numpy())
    tags = pl.DataFrame({"row": owners, "tag": flat}).filter(~pl.col("tag").is_in(MISSING_TEXTS))
    groups = tags.set_sorted("row").group_by("row", maintain_order=True).agg("tag")
    places = np.full(len(lengths), len(groups))
    places[groups["row"].to_numpy()] = np.arange(len(groups))
    return pl.concat([groups["tag"], pl.Series([[]], dtype=pl.List(pl.String))]).gather(places)


def split_tags(text: str) -> list[str]:
    """The tags of one value: parted by ``,``, ``|`` or ``;``, or written as a JSON/Python list.

    Spaces part tags only where every word has a digit, as in ``N12 N7``.
    """
    if len(text) > MAX_CELL_BYTES:
        raise DataError(f"These tags are longer than the limit of {MAX_CELL_BYTES >> 20} MB.")
    text = text.strip()
    if re.match(_BRACKETED, text):
        spaced = re.match(_SPACED_IDS, " ".join(words := text[1:-1].split()))  # as NumPy prints
        tags = words if spaced else [unquote(t.strip()) for t in re.findall(_LISTED, text[1:-1])]
    elif re.match(_SPACED_IDS, text):
        tags = text.split(" ")
    else:
        tags = re.split(r"[,|;]", text)
    return [tag for tag in map(str.strip, tags) if tag not in MISSING_TEXTS]


def unquote(tag: str) -> str:
    """A value of a JSON or Python list, without any quotes around it."""
    if not re.match(_QUOTED, tag):
        return tag
    try:
        return json.loads(tag)
    except ValueError:
        return re.sub(r"\\(['\\])", r"\1", tag[1:-1])
