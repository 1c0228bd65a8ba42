"""The items that a model can name: each one's number, its key, and its id as the log has it."""

import copy
from functools import reduce
from typing import Self

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, grown
from hedgerank.core.keys import MISSING, UNKNOWN, Keys
from hedgerank.core.saved import SavedArrays
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.io.strings import to_text

ItemId = int | str

_EXACT_IN_JSON = 1 << 53
_ROUND = 1 << 16  # rows; an item that was in the latest round is not evicted
_ROWS, _TEXT_BYTES, _AS_NUMBERS = range(3)  # the places of `_tally`


def ids_of(column: pl.Series, *, typed: bool) -> pl.DataFrame:
    """A column of item ids as `Catalogue.add` takes it. A CSV file's columns are not `typed`."""
    return column.to_frame("typed" if typed else "text")


class Catalogue:
    """Numbers items from 1. Past `cap` items, it evicts those that were listed longest ago.

    Ids come back as integers if the first log had them so, and otherwise as text. An id that is a
    whole number is kept as one in either case, which takes less room and time.

    Args:
        cap: The most items to keep.
        saved: What `state` gave, or nothing.
    """

    def __init__(self, cap: int, saved: SavedArrays) -> None:
        self._numbers, self._is_first_log = Vocabulary(["item"], cap, saved.under("ids")), not saved
        # For each item, its id and 0; or where its id starts in `_text`, and how long it is.
        self._ids = saved["places"] if saved else np.zeros((1, 2), np.int64)
        self._text = saved["text"] if saved else np.zeros(0, np.uint8)
        self._tally = saved["tally"] if saved else np.array([0, 0, 1])

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this catalogue again."""
        saved = SavedArrays.of({"ids": self._numbers.state()})
        text = self._text[: self._tally[_TEXT_BYTES]]
        saved.update(places=self._ids[: self.size], text=text, tally=self._tally)
        return saved

    def copy(self) -> Self:
        """A catalogue that goes its own way from here."""
        other = copy.copy(self)
        other._numbers = self._numbers.copy()
        other._ids, other._text = self._ids.copy(), self._text.copy()
        other._tally = self._tally.copy()
        return other

    def __len__(self) -> int:
        return int(self._numbers.counts[0])

    @property
    def size(self) -> int:
        """One more than the highest number so far."""
        return self._numbers.size

    @property
    def salted_keys(self) -> Keys:
        """By number, what `salted` makes of each item's key."""
        return self._numbers.salted_keys

    @property
    def dtype(self) -> type[pl.DataType]:
        """The type of a column that can hold every id."""
        return pl.Int64 if self._tally[_AS_NUMBERS] and not self._tally[_TEXT_BYTES] else pl.String

    def salted(self, keys: Keys) -> Keys:
        """Keys as the catalogue holds them."""
        return keys + self._numbers.salts[0]

    def find(self, keys: Keys) -> Array:
        """The numbers of items, in any shape; 0 for one that is not listed."""
        return self._numbers.find(self.salted(keys))

    def keys(self, numbers: Array) -> Keys:
        """The keys of listed items."""
        return self.salted_keys.take(numbers) - self._numbers.salts[0]

    def ids(self, numbers: Array) -> list[ItemId]:
        """The ids of listed items."""
        places, as_numbers = self._ids.take(numbers, axis=0), self._tally[_AS_NUMBERS]
        if self.dtype == pl.Int64:
            return places[:, 0].tolist()
        text, whole = self._text.data, int if as_numbers else str
        return [str(text[at : at + n], "utf-8") if n else whole(at) for at, n in places.tolist()]

    def add(self, keys: Keys, ids: pl.DataFrame) -> Array:
        """List the items of some rows, given what `ids_of` made of their ids.

        Returns the numbers of the items that were evicted, which may stand for others already.
        """
        has_id = np.any([column.is_not_null().to_numpy() for column in ids], axis=0)
        rows = np.flatnonzero(has_id & (keys != MISSING))
        numbers, firsts, evicted = self._admit(keys[rows], self.find(keys[rows]))
        if len(numbers):
            self._name(numbers, ids[rows[firsts]])
        return evicted

    def adopt(self, keys: Keys, source: Catalogue) -> Array:
        """Like `add`, for items whose ids another catalogue has, if this one does not."""
        if not len(self):
            self._tally[_AS_NUMBERS] = source._tally[_AS_NUMBERS]
        is_named = (found := self.find(keys)) != UNKNOWN
        is_named[~is_named] = source.find(keys[~is_named]) != UNKNOWN
        numbers, firsts, evicted = self._admit(keys := keys[is_named], found[is_named])
        self._ids[numbers] = source._ids[source.find(keys[firsts])]
        self._copy_text(numbers[self._ids[numbers, 1] > 0], source._text)
        return evicted

    def _admit(self, keys: Keys, found: Array) -> tuple[Array, Array, Array]:
        """The numbers of the new items, the first row of each, and the numbers evicted."""
        is_new, this_round = found == UNKNOWN, 1 + int(self._tally[_ROWS]) // _ROUND
        self._tally[_ROWS] += len(keys)
        numbers = self._numbers.admit(0, keys, this_round, found)
        self._ids = grown(self._ids, self.size)
        if len(evicted := self._numbers.evicted()):  # take back the room of their ids
            self._ids[evicted] = self._tally[_TEXT_BYTES] = 0
            self._copy_text(np.flatnonzero(self._ids[:, 1]), self._text)
        new = np.flatnonzero(is_new & (numbers != UNKNOWN))
        numbers, firsts = np.unique(numbers[new], return_index=True)
        return numbers, new[firsts], evicted

    def _name(self, numbers: Array, ids: pl.DataFrame) -> None:
        given = ids.to_series()
        # Rows that were joined from a typed source and another have a column for each.
        texts = reduce(pl.Series.fill_null, map(to_text, ids))
        wholes = texts.cast(pl.Int64, strict=False)
        is_text = wholes.cast(pl.String).ne_missing(texts).to_numpy()
        if self._is_first_log:
            as_numbers = given.dtype.is_numeric() or (
                given.name == "text" and wholes.is_between(-_EXACT_IN_JSON, _EXACT_IN_JSON).all()
            )
            self._tally[_AS_NUMBERS] &= as_numbers and not is_text.any()
        self._ids[numbers, 0], self._ids[numbers, 1] = wholes.fill_null(0).to_numpy(), 0
        if is_text.any():
            texts = texts.filter(is_text)
            joined = np.frombuffer(texts.str.join("").cast(pl.Binary).item(), np.uint8)
            self._append(numbers[is_text], joined, texts.str.len_bytes().to_numpy())

    def _append(self, numbers: Array, joined: Array, lengths: Array) -> None:
        start, lengths = int(self._tally[_TEXT_BYTES]), lengths.astype(np.int64)
        self._text = grown(self._text, end := start + len(joined))
        self._text[start:end], self._tally[_TEXT_BYTES] = joined, end
        self._ids[numbers] = np.column_stack([start + lengths.cumsum() - lengths, lengths])

    def _copy_text(self, numbers: Array, text: Array) -> None:
        """Append the ids of some items, whose places are so far those in `text`."""
        starts, lengths = self._ids[numbers].T
        moves = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
        self._append(numbers, text[moves + np.arange(len(moves))], lengths)
