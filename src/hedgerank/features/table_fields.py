"""The columns of the user and item tables, kept so that any later policy can read them.

A model does not know what a policy will read a column as, so it keeps the text. Each table is saved
as the bytes of one Parquet file, and a column is converted when a policy first needs it.
"""

import io
from functools import cached_property

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.keys import Keys
from hedgerank.core.saved import SavedArrays
from hedgerank.features.fields import read_field
from hedgerank.features.parsing import Parser
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.io.header import loose
from hedgerank.io.sources import open_sources
from hedgerank.policy.fields import CandidateField

KEY = "@key"  # the column with the key of each row's id


def table_to_bytes(table: pl.DataFrame) -> Array:
    """A table of `KEY` and then columns of text, as an array that a model can save."""
    table.rechunk().write_parquet(file := io.BytesIO(), statistics=False)
    return np.frombuffer(file.getvalue(), np.uint8)


def table_from_bytes(saved: Array) -> pl.DataFrame:
    """The table that `table_to_bytes` was given."""
    return pl.read_parquet(saved.tobytes())


class TableFields:
    """One saved table, ready for look-ups. Threads may share it.

    Args:
        parser: The model's parser.
        role: "user" or "item".
        saved: What `table_to_bytes` gave.
    """

    def __init__(self, parser: Parser, role: str, saved: Array) -> None:
        self.id_column = parser.config.log.ids[role]
        self._parser, self._role, self._saved = parser, role, saved
        self._converted: dict[CandidateField, Array] = {}

    @cached_property
    def names(self) -> list[str]:
        """Its columns, as the table spelled them."""
        return [name for name in pl.read_parquet_schema(self._saved.tobytes()) if name != KEY]

    def has(self, name: str) -> bool:
        """Whether there is such a column, ignoring case, spaces and hyphens as files do."""
        return loose(name) in self._places

    def slots(self, ids: Keys) -> Array:
        """Where each id is in the result of `column`. Every field of an unknown id is null."""
        vocabulary = self._index[0]
        return vocabulary.find(ids + vocabulary.salts[0])

    def column(self, field: CandidateField) -> Array:
        """A field's values, by slot. Raises a DataError if one cannot be read as it asks."""
        if field not in self._converted:
            texts = self._read(self._places[loose(field.name)]).alias(field.name)
            source = open_sources(texts.extend_constant(None, 1).to_frame())[0]
            source.name = f"The model's table of {self._role}s"
            values = read_field(self._parser, next(source.chunks(rows=len(texts) + 1)), field)
            self._converted[field] = values.take(self._index[1], axis=0)
        return self._converted[field]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {loose(name): place for place, name in enumerate(self.names, 1)}

    @cached_property
    def _index(self) -> tuple[Vocabulary, Array]:
        """The slots of the ids, and for each slot its row. The unknown slot has the row after."""
        ids = self._read(0).to_numpy(writable=True)
        vocabulary = Vocabulary([self.id_column], len(ids))
        slots = vocabulary.admit(0, ids, 1)
        rows = np.full(vocabulary.size, len(ids))
        rows[slots] = np.arange(len(ids))
        return vocabulary, rows

    def _read(self, place: int) -> pl.Series:
        return pl.read_parquet(self._saved.tobytes(), columns=[place]).to_series()


class KeptTables:
    """The tables that a model keeps: none, if it was given none or an older release saved it.

    Args:
        parser: The model's parser.
        saved: What `table_to_bytes` gave, by role.
    """

    def __init__(self, parser: Parser, saved: SavedArrays) -> None:
        self._tables = [TableFields(parser, role, table) for role, table in saved.items()]

    def holding(self, name: str) -> list[TableFields]:
        """The tables that have a column."""
        return [table for table in self._tables if table.has(name)]

    def have(self, name: str) -> bool:
        """Whether any table has a column."""
        return bool(self.holding(name))
