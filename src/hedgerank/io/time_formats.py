"""Times in a stated format, with the codes of `strftime`."""

import re

import polars as pl

from hedgerank.core.errors import ConfigError
from hedgerank.io.columns import present
from hedgerank.io.strings import to_text

_SHORT_YEAR_FORMATS = {6: "%y%m%d", 8: "%y%m%d%H", 10: "%y%m%d%H%M", 12: "%y%m%d%H%M%S"}


def read_format(text: pl.Series, form: str) -> pl.Series:
    """Milliseconds by the format, with null for what does not fit it."""
    pattern = form.replace(".%f", "%.f")  # Python's way to write a fraction of a second
    if re.fullmatch("(%[YymdHMS])+", form):  # saved as a number, 090131 loses its first digit
        digits = len(form) + 2 * form.count("%Y")
        text = text.str.replace(rf"^(\d{{{digits - 1}}})$", "0$1")
        text = text.set((text.str.len_bytes() != digits).fill_null(False), None)
    if re.search("%[HI]", form) and "%M" not in form:  # Polars wants minutes with an hour
        text, pattern = text + " 00", pattern + " %M"
    try:
        return text.str.to_datetime(pattern, time_unit="ms", strict=False).dt.epoch("ms")
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f'"{form}" is not a time format ({cause}).') from None


def fits_format(values: pl.Series, form: str) -> bool:
    """Whether the format reads at least half of a column's first distinct values."""
    text = present(to_text(values)).drop_nulls().unique(maintain_order=True).head(1000)
    return 2 * read_format(text, form).null_count() <= len(text)


def short_year_format(numbers: pl.Series) -> str | None:
    """The format by which numbers such as 14102100 are all dates, if chance cannot explain that."""
    numbers = numbers.filter(numbers > 0)
    distinct = to_text(numbers.unique(maintain_order=True).head(1000))
    digits = len(distinct[0]) if len(distinct) else 0
    # Epoch times have ten digits or more, and one in a few hundred passes for a date.
    enough = len(distinct) >= 20 if digits >= 10 else len(distinct) >= 3 or len(numbers) >= 1000
    form = _SHORT_YEAR_FORMATS.get(digits) if enough else None
    return form if form and not read_format(distinct, form).has_nulls() else None
