"""Any column as numbers. Text is cast by Polars; only what that cannot read is looked at."""

import math
import re
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError
from hedgerank.core.missing import MISSING_NUMBERS
from hedgerank.io.columns import Column
from hedgerank.io.strings import as_written

_WORDS = {
    **dict.fromkeys(MISSING_NUMBERS, math.nan),
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
}
_GAP = "[ '’\u00a0\u202f]"  # groups thousands whatever the decimal mark
_AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _spelling(mark: str, group: str) -> str:
    whole = (
        rf"[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{group}]|{_GAP})[0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"  # lakhs and crores
    )
    return rf"^[-+]?(?:{whole})(?:[{mark}][0-9]*)?(?:e[-+]?[0-9]+)?$"


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_GROUPING = {".": f",|{_GAP}", ",": rf"\.|{_GAP}"}


def to_numbers(column: Column) -> NDArray[np.float64]:
    """Floats, with NaN for missing. A duration counts seconds."""
    values = column.values
    dtype = values.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return _array(values)
    text = as_written(values)
    key = (values.name, "decimal mark")
    if key not in column.source.spellings:
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return _array(whole)
        if text.str.contains_any([".", ","]).any():
            column.source.spellings[key] = _decimal_mark(column)
    mark = column.source.spellings.get(key, ".")
    numbers = text.cast(pl.Float64, strict=False)
    if mark == "." and numbers.null_count() == text.null_count():
        return _array(numbers)
    odd = numbers.is_null() & text.is_not_null()
    if mark != ".":
        odd |= text.str.contains(".", literal=True)
    rows = odd.arg_true()
    result = _array(numbers)
    result[rows.to_numpy()] = _read_leniently(column, text.gather(rows), rows, mark)
    return result


def _array(values: pl.Series) -> NDArray[np.float64]:
    return values.cast(pl.Float64).to_numpy(writable=True)


def _tidy(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().str.replace("−", "-", literal=True)


def _read_leniently(
    column: Column, text: pl.Series, rows: pl.Series, mark: str | None
) -> NDArray[np.float64]:
    text = _tidy(text)
    numbers = text.replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
    if numbers.has_nulls():
        plain = text.str.replace_all(_GROUPING[mark or "."], "").str.replace(",", ".", literal=True)
        fits = text.str.contains(_SPELLINGS[mark or "."] + "|^[-+]?inf")
        if mark is None:
            fits &= ~text.str.contains(_AMBIGUOUS)
        numbers = numbers.fill_null(plain.cast(pl.Float64, strict=False).set(~fits, None))
    if numbers.has_nulls():
        first = numbers.is_null().arg_true()[0]
        raise column.fault(rows[first], "a number", _remedy(text[first], mark))
    return _array(numbers)


def _remedy(text: str, mark: str | None) -> str:
    if mark is None and re.match(_AMBIGUOUS, text):
        return (
            f'That is ambiguous: "{text[-4]}" may be a decimal mark or a thousands separator, and '
            "no other value tells. Save the file without thousands separators, with decimal points."
        )
    if re.search(r"\d", text) and any(re.match(form, text) for form in _SPELLINGS.values()):
        return f'Other values have "{mark}" as their decimal mark. Use one mark throughout.'
    return "Correct it, or leave it blank if it is unknown."


def _decimal_mark(column: Column) -> str | None:
    """The mark that the column shows, or else its neighbours; None if it may be either."""
    commas = False
    for values in column.everywhere():
        text = as_written(values)
        if marks := _marks_shown([text.head(64)]) or _marks_shown([text]):
            return marks[0]
        commas = commas or bool(text.str.contains(",", literal=True).any())
    # Lists such as "1,2" pass for decimals, so neighbours count only where commas are not the
    # separator, and only columns that hold nothing but numbers.
    separator = column.source.separator
    head = next(column.source.frames(None, rows=1000))
    neighbours = [other for other in head if other.dtype == pl.String and _all_numbers(other)]
    marks = _marks_shown(neighbours)
    if len(set(marks)) == 1 and (marks[0] == "." or separator not in (",", None)):
        return marks[0]
    return None if commas or separator == ";" else "."


def _all_numbers(text: pl.Series) -> bool:
    text = _tidy(text.drop_nulls())
    return any(
        (text.str.contains(f) | text.is_in(MISSING_NUMBERS)).all() for f in _SPELLINGS.values()
    )


def _marks_shown(columns: Iterable[pl.Series]) -> list[str]:
    """For each column, the decimal mark of the first value that can be read in only one way."""
    marks = []
    for values in columns:
        text = _tidy(values.filter(values.str.contains("[0-9][.,]|[.,][0-9]")))
        point, comma = (text.str.contains(_SPELLINGS[mark]) for mark in ".,")
        if len(telling := point.filter(point != comma)):
            marks.append("." if telling[0] else ",")
    return marks


def parse_number(text: str) -> float:
    """One value by the rules of a column; NaN if it is missing."""
    tidy = text.strip().lower().replace("−", "-")
    if tidy in _WORDS:
        return _WORDS[tidy]
    if re.fullmatch(r"[-+]?inf(inity)?", tidy):
        return float(tidy)
    ambiguous = "," in tidy and re.match(_AMBIGUOUS, tidy)
    for mark, form in _SPELLINGS.items():
        if not ambiguous and re.match(form, tidy) and re.match(r"[-+]?[.,]?[0-9]", tidy):
            return float(re.sub(_GROUPING[mark], "", tidy).replace(",", "."))
    if ambiguous:
        raise DataError(f'"{text}" is ambiguous. Leave out thousands separators, and use a point.')
    raise DataError(f'"{text[:60]}" is not a number. Correct it, or send null if it is unknown.')
