"""What each column of a table looks like, judged from a bounded sample and its name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import words_of
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.columns import present
from hedgerank.io.header import looks_like_data
from hedgerank.io.limits import MAX_DRAFTED_COLUMNS
from hedgerank.io.readers import holds_lists_of_floats
from hedgerank.io.sources import Source
from hedgerank.io.time_formats import fits_format, short_year_format

_SAMPLE_CELLS = 2_000_000
_SAMPLE_FILES = 4
_DATE_NAME = re.compile("time|date|hour|day|^ts$|^dt$", re.IGNORECASE)
_VECTOR_START = r"^\s*[\[{(]?\s*-?\d*\.\d*(?:[eE][-+]?\d+)?[\s,;|]+-?\d*\.\d"
_LIST_WORDS = {"tag", "tags", "genre", "genres", "categories", "keywords", "topics"}
_AMOUNT_WORDS = {"count", "cnt", "weight", "quantity", "qty", "plays", "playcount", "listens"}
_CODE_WORDS = {"id", "type", "code", "category", "cat", "onehot", "status", "tab", "zip", "slot"}


@dataclass(frozen=True)
class Profile:
    """One column of the sample. `numbers` is None unless every value is a number."""

    name: str
    chunks: list[Chunk]
    text: pl.Series
    numbers: NDArray[np.float64] | None
    is_time: bool
    is_list: bool
    time_format: str | None = None  # of a time that cannot be read without one
    is_vector: bool = False  # then `text` is a hash of each vector

    @cached_property
    def words(self) -> list[str]:
        """The words of the name, in lower case: ``playTime_ms`` has play, time and ms."""
        return words_of(self.name)

    @cached_property
    def codes(self) -> NDArray[np.int64]:
        """A number from 1 for each distinct value, and 0 for missing."""
        return self.text.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()

    @cached_property
    def distinct(self) -> int:
        """How many values there are, besides missing."""
        return int(self.codes.max())

    @cached_property
    def known(self) -> NDArray[np.float64]:
        """The finite numbers."""
        return np.zeros(0) if self.numbers is None else self.numbers[np.isfinite(self.numbers)]

    @cached_property
    def is_binary(self) -> bool:
        """Whether all values are 0 or 1."""
        return len(self.known) > 0 and bool(np.isin(self.known, (0, 1)).all())

    @cached_property
    def is_whole(self) -> bool:
        """Whether all values are whole numbers."""
        return len(self.known) > 0 and not (self.known % 1).any()

    @cached_property
    def is_amount(self) -> bool:
        """Whether it holds numbers, and is named like a count."""
        return self.numbers is not None and not _AMOUNT_WORDS.isdisjoint(self.words)

    @cached_property
    def kind(self) -> Literal["categorical", "numeric", "tags", "vectors"]:
        """The kind of feature that the column would be."""
        if self.is_vector:
            return "vectors"
        if self.is_list or _LIST_WORDS.intersection(self.words[-1:]):
            return "tags"
        if self.numbers is None or self.text.str.contains(r"^0\d+$").any():
            return "categorical"
        coded = self.distinct <= 10 or _CODE_WORDS.intersection(self.words)
        return "categorical" if coded and (self.known % 1 == 0).all() else "numeric"

    @cached_property
    def has_times_of_day(self) -> bool:
        """Whether the column holds times that are finer than days."""
        if self.time_format:
            return "%H" in self.time_format
        try:
            times = np.concatenate([chunk.times(self.name, "UTC") for chunk in self.chunks])
        except DataError:
            return False
        # A zone with daylight saving has its midnights at two times of the UTC day.
        return len(np.unique(times[times != NO_TIME] % 86_400_000)) > 2

    @property
    def varies_within_stored_rows(self) -> bool:
        """Whether the impressions that come from one stored list ever differ in this column."""
        places = np.concatenate([chunk.places for chunk in self.chunks])
        return bool(((np.diff(places) == 0) & (np.diff(self.codes) != 0)).any())

    def describes(self, key: Profile) -> bool:
        """Whether the column keeps one value for each id, where chance would have changed it."""
        order = np.argsort(key.codes, kind="stable")
        ids, values = key.codes[order], self.codes[order]
        repeats = (ids[1:] == ids[:-1]) & (ids[1:] > 0)
        changes = np.count_nonzero(repeats & (values[1:] != values[:-1]))
        by_chance = repeats.sum() * (1 - ((np.bincount(values) / len(values)) ** 2).sum())
        return bool(by_chance >= 10 and changes <= 0.001 * by_chance)


def profile_table(sources: Sequence[Source]) -> list[Profile]:
    """The columns that the sampled files share, from the first rows of a few of them."""
    picked = sources[:: -(-len(sources) // _SAMPLE_FILES)]
    first = picked[0]
    structs = {".".join(path[:-1]) for path in first.fields.values()}
    names = [name for name in (*first.columns, *first.fields) if name not in structs]
    if len(names) > MAX_DRAFTED_COLUMNS:
        raise DataError(
            f"{first.name} has {len(names):,} columns, and `init` drafts from at most "
            f"{MAX_DRAFTED_COLUMNS:,}. Export fewer, or write the config by hand."
        )
    if first.separator and sum(looks_like_data([n]) for n in first.columns) * 3 >= len(
        first.columns
    ):
        raise DataError(
            f"{first.name}: its first line looks like data. If it has no header, name its "
            "columns: --columns user,item,…, or `columns` in Python."
        )
    rows = min(100_000, _SAMPLE_CELLS // max(len(names), 1)) // len(picked) + 1
    chunks = [chunk for source in picked if (chunk := next(source.chunks(rows=rows), None))]
    if not chunks:
        raise DataError(f"{first.name} has no rows to draft a config from.")
    shared = [name for name in names if all(source.has(name) for source in sources)]
    return [_profile(name, chunks) for name in shared]


def _profile(name: str, chunks: list[Chunk]) -> Profile:
    if (hashes := _vector_hashes(name, chunks)) is not None:
        return Profile(name, chunks, hashes, None, is_time=False, is_list=False, is_vector=True)
    text = present(pl.concat([chunk.text(name) for chunk in chunks]))
    stated = chunks[0].source.options.time_format
    if stated and stated != "%s" and text.count() and fits_format(text, stated):
        return Profile(name, chunks, text, None, is_time=True, is_list=False)
    with suppress(DataError):
        numbers = np.concatenate([chunk.numbers(name) for chunk in chunks])
        if _DATE_NAME.search(name) and (form := short_year_format(pl.Series(numbers))):
            return Profile(name, chunks, text, None, is_time=True, is_list=False, time_format=form)
        # With commas between fields, "1,2" is more often a list than a decimal.
        if chunks[0].source.separator != "," or not text.str.contains(r"^\d+,\d\d?$").any():
            return Profile(name, chunks, text, numbers, _are_epochs(numbers), is_list=False)
    with suppress(DataError):
        dated = text.drop_nulls().head(1).str.contains(r"\d.*[-/. ].*[-/. ].*\d").any()
        if dated and (chunks[0].times(name, "UTC") != NO_TIME).any():
            return Profile(name, chunks, text, None, is_time=True, is_list=False)
    try:
        tags = pl.concat([chunk.tags(name) for chunk in chunks])
    except DataError:  # words with spaces between them, which may be tags or prose
        return Profile(name, chunks, text, None, is_time=False, is_list=False)
    several = (tags.list.len() > 1).sum() > 0.05 * len(tags)
    written = tags.filter(text.is_first_distinct()).explode()
    reused = several and written.n_unique() < max(text.n_unique(), len(written) / 4)
    bracketed = text.drop_nulls().str.contains(r"^\[.*\]$").all()
    return Profile(name, chunks, text, None, is_time=False, is_list=bool(reused or bracketed))


def _vector_hashes(name: str, chunks: list[Chunk]) -> pl.Series | None:
    """A text for each row's vector, if all lists are equally long and some have fractions."""
    values = chunks[0].column(name).values.drop_nulls()
    if values.dtype == pl.String:
        if not values.head(100).str.contains(_VECTOR_START).any():
            return None
    elif not holds_lists_of_floats(values.dtype):
        return None
    hashes, width, has_fractions = [], None, False
    try:
        for chunk in chunks:
            hashes.append(np.full(len(chunk), np.nan))
            for rows, matrix in chunk.vectors(name, width):
                width = matrix.shape[1]
                has_fractions |= bool((matrix % 1).any())
                hashes[-1][rows] = (matrix * np.arange(1, width + 1) ** 0.5).sum(axis=1)
    except DataError:
        return None
    texts = pl.Series(np.concatenate(hashes), nan_to_null=True).cast(pl.String)
    return texts if has_fractions else None


def _are_epochs(numbers: NDArray[np.float64]) -> bool:
    """Whether the numbers lie between 2000 and 2040 in one unit of time, as ids seldom do."""
    known = numbers[np.isfinite(numbers)]
    ranges = [(9.4e8 * 1000**n, 2.3e9 * 1000**n) for n in range(4)] + [(20000101, 20401231)]
    return len(known) > 0 and any(low <= known.min() and known.max() <= up for low, up in ranges)
