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
from hedgerank.io.chunks import NO_TIME, Chunk
from hedgerank.io.columns import present
from hedgerank.io.header import looks_like_data
from hedgerank.io.sources import Source

_SAMPLE_CELLS = 2_000_000
_SAMPLE_FILES = 4
_LIST_WORDS = {"tag", "tags", "genre", "genres", "categories", "keywords", "topics"}
_CODE_WORDS = {"id", "type", "code", "category", "cat", "onehot", "status", "tab", "zip", "slot"}


@dataclass(frozen=True)
class Profile:
    """One column of the sample. `numbers` is None unless every value is a number."""

    name: str
    text: pl.Series
    numbers: NDArray[np.float64] | None
    is_time: bool
    is_list: bool

    @cached_property
    def words(self) -> list[str]:
        """The words of the name, in lower case: ``playTime_ms`` has play, time and ms."""
        return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name).lower())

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
    def kind(self) -> Literal["categorical", "numeric", "tags"]:
        """The kind of feature that the column would be."""
        if self.is_list or _LIST_WORDS.intersection(self.words[-1:]):
            return "tags"
        if self.numbers is None or self.text.str.contains(r"^0\d+$").any():
            return "categorical"
        coded = self.distinct <= 10 or _CODE_WORDS.intersection(self.words)
        return "categorical" if coded and (self.known % 1 == 0).all() else "numeric"

    def describes(self, key: "Profile") -> bool:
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
    if first.separator and sum(looks_like_data([n]) for n in first.columns) * 3 >= len(
        first.columns
    ):
        raise DataError(
            f"{first.name}: its first line looks like data. If it has no header, name its "
            "columns with `columns`."
        )
    rows = min(100_000, _SAMPLE_CELLS // max(len(first.columns), 1)) // len(picked) + 1
    chunks = [chunk for source in picked if (chunk := next(source.chunks(rows=rows), None))]
    if not chunks:
        raise DataError(f"{first.name} has no rows to draft a config from.")
    shared = [name for name in first.columns if all(source.has(name) for source in sources)]
    return [_profile(name, chunks) for name in shared]


def _profile(name: str, chunks: list[Chunk]) -> Profile:
    text = present(pl.concat([chunk.text(name) for chunk in chunks]))
    with suppress(DataError):
        numbers = np.concatenate([chunk.numbers(name) for chunk in chunks])
        # With commas between fields, "1,2" is more often a list than a decimal.
        if chunks[0].source.separator != "," or not text.str.contains(r"^\d+,\d\d?$").any():
            return Profile(name, text, numbers, _are_epochs(numbers), is_list=False)
    with suppress(DataError):
        dated = text.drop_nulls().head(1).str.contains(r"\d.*[-/. ].*[-/. ].*\d").any()
        if dated and (chunks[0].times(name, "UTC") != NO_TIME).any():
            return Profile(name, text, None, is_time=True, is_list=False)
    tags = pl.concat([chunk.tags(name) for chunk in chunks])
    several = (tags.list.len() > 1).sum() > 0.05 * len(tags)
    reused = several and tags.explode().n_unique() < text.n_unique()
    bracketed = text.drop_nulls().str.contains(r"^\[.*\]$").all()
    return Profile(name, text, None, is_time=False, is_list=bool(reused or bracketed))


def _are_epochs(numbers: NDArray[np.float64]) -> bool:
    """Whether the numbers lie between 2000 and 2040 in one unit of time, as ids seldom do."""
    known = numbers[np.isfinite(numbers)]
    ranges = [(9.4e8 * 1000**n, 2.3e9 * 1000**n) for n in range(4)] + [(20000101, 20401231)]
    return len(known) > 0 and any(low <= known.min() and known.max() <= up for low, up in ranges)
