"""Keeping every column of the user and item tables, feature or not, for policies to read."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.core.keys import MISSING
from hedgerank.core.saved import SavedArrays
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import chunks_of
from hedgerank.features.table_fields import KEY, table_from_bytes, table_to_bytes
from hedgerank.io.chunks import Chunk
from hedgerank.io.header import loose
from hedgerank.io.sources import Source
from hedgerank.io.strings import to_text

MAX_KEPT_BYTES = 2_000  # a column with a longer value, such as a description, is not kept
_FEW_VALUES = 20  # so few distinct texts are categories, however small the table


class TableMerger:
    """Brings the tables of one `fit` or `update` into those that the model keeps.

    Args:
        saved: What `state` gave in the run before.

    Attributes:
        changed: Whether any kept value differs from before.
    """

    def __init__(self, saved: SavedArrays) -> None:
        self._tables, self._digests = saved.under("tables"), saved.under("digests")
        self.changed = False

    def state(self) -> SavedArrays:
        """What to pass as `saved` next time. `KeptTables` reads the part under "tables"."""
        return SavedArrays.of({"tables": self._tables, "digests": self._digests})

    def merge(
        self, parser: Parser, role: str, sources: Sequence[Source], *, configured: bool
    ) -> None:
        """Take a table's values. Ids and columns that it leaves out keep those that they had.

        Args:
            parser: The model's parser.
            role: "user" or "item".
            sources: The table.
            configured: Whether it is the config's own, which every run reads. That counts only
                when it has changed, so it does not undo a table that was given since.
        """
        table = _read(parser, role, sources)
        if table.width == 1 or table.is_empty():
            return
        if configured:
            digest = hashlib.sha256(table_to_bytes(table)).digest()
            if role in self._digests and bytes(self._digests[role]) == digest:
                return
            self._digests[role] = np.frombuffer(digest, np.uint8)
        if role in self._tables:
            before = table_from_bytes(self._tables[role])
            table = _merged(before, table, parser.config.features.max_ids)
            if table.equals(before):
                return
        self._tables[role], self.changed = table_to_bytes(table), True


def _read(parser: Parser, role: str, sources: Sequence[Source]) -> pl.DataFrame:
    """A row for each id, in the order of the keys. Of several rows for one id, the last counts."""
    id_column = parser.config.log.ids[role]
    spellings: dict[str, str] = {}  # files that spell a column differently fill one column
    left_out = set(map(loose, [*parser.config.log.ids.values(), *parser.projections, KEY]))
    parts = [pl.DataFrame(schema={KEY: pl.UInt64})]

    def check(source: Source) -> None:
        source.require(id_column, f"the {role}'s id")

    for _, chunk in chunks_of(sources, check, f"Reading {role}s"):
        columns = {KEY: pl.Series(chunk.keys(id_column, parser.matching(id_column)))}
        for name in (*chunk.source.columns, *chunk.source.fields):
            if loose(name) not in left_out:
                if (texts := _texts(chunk, name)) is None:
                    left_out.add(loose(name))
                else:
                    columns[spellings.setdefault(loose(name), name)] = texts
        parts.append(pl.DataFrame(columns))
    table = pl.concat(parts, how="diagonal").filter(pl.nth(0) != int(MISSING))
    table = table.unique(KEY, keep="last").sort(KEY)
    kept = [
        column
        for column in table.get_columns()[1:]
        if loose(column.name) not in left_out and not (role == "user" and _names_people(column))
    ]
    return pl.DataFrame([table[KEY], *kept])


def _texts(chunk: Chunk, name: str) -> pl.Series | None:
    """A column as text that means the same without its file, or None if it cannot be kept.

    A column that nothing may ever read is no reason to refuse a table.
    """
    try:
        texts = chunk.text(name)
    except DataError:
        return None
    if (texts.str.len_bytes() > MAX_KEPT_BYTES).any():
        return None
    if texts.str.contains(r"^[^A-Za-z]*[0-9][.,][0-9][^A-Za-z]*$").any():
        with suppress(DataError):  # only the file tells what "1,250" or "1.250" is
            numbers = pl.Series(chunk.numbers(name), nan_to_null=True)
            misread = texts.cast(pl.Float64, strict=False).ne_missing(numbers)
            return to_text(numbers).zip_with(misread, texts)
    return texts


def _names_people(texts: pl.Series) -> bool:
    """Whether most users have a text of their own here, such as a name or an address."""
    words = texts.filter(~texts.str.contains(r"^[\d\s.,:/+\-TZeE]*$"))  # no numbers or times
    return words.n_unique() > max(_FEW_VALUES, len(words) / 2)


def _merged(before: pl.DataFrame, new: pl.DataFrame, max_ids: int) -> pl.DataFrame:
    """The new table, with the columns that it lacks and, while there is room, the ids."""
    spellings = {loose(name): name for name in before.columns}
    new = new.rename({name: spellings.get(loose(name), name) for name in new.columns})
    lacking = pl.DataFrame([c for c in before if c.name == KEY or c.name not in new.columns])
    others = before.join(new, on=KEY, how="anti", maintain_order="left")
    parts = [others.head(max(0, max_ids - len(new))), new.join(lacking, on=KEY, how="left")]
    return pl.concat(parts, how="diagonal").sort(KEY)
