"""Entering the features in a user or item table into a model."""

from collections.abc import Iterator

import numpy as np

from hedgerank.core.arrays import Columns, fingerprints
from hedgerank.core.errors import DataError
from hedgerank.core.keys import Keys, Matching
from hedgerank.features.attributes import is_missing
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import chunks_of
from hedgerank.features.strangers import is_learned
from hedgerank.io.chunks import Chunk
from hedgerank.io.sources import Source
from hedgerank.training.checks.refusal import refusal
from hedgerank.training.tables.table_checks import FEWEST_IDS, agreements, change_of_unit
from hedgerank.training.tables.table_sources import TableRecord, TableSource

_SAMPLED_IDS = 2000  # of each chunk
_SPELLING = "Check that both spell them alike, leading zeros included."


class AttributeTable:
    """One table on its way into a model.

    Args:
        table: It must hold at least one feature.
        record: What the model knows of the role's earlier tables. It is brought up to date.
        encoder: Where the features go.

    Attributes:
        rows: How many rows it has, once `enter` has read it.
        changed: Whether `enter` changed any value.
    """

    def __init__(self, table: TableSource, record: TableRecord, encoder: Encoder) -> None:
        self.table, self.record, self._encoder = table, record, encoder
        self._features, self._attributes = table.features(encoder), encoder.attributes[table.role]
        self._wanted = [self._attributes.id_column, *self._features]
        self._sample: Keys = np.zeros(0, np.uint64)  # some of its ids
        self.rows, self.changed = 0, False

    def enter(self, period: int, *, force: bool) -> None:
        """Take its values. Of several rows for one id, the last counts.

        The config's table counts only when it has changed, so it does not undo one given since.

        Args:
            period: The number of the next period.
            force: Take them even if they look broken.
        """
        digest = self._scan()
        if self.table.is_configured:
            if digest == self.record.digest:
                return
            self.record.digest = digest
        attributes = self._attributes
        before, filled, held = self._sampled_values(), self._filled(), _digest(attributes.columns())
        turned_away = int(attributes.ids.turned_away[0])
        for chunk in self._chunks():
            rows = self._encoder.parser.attributes(chunk, self._wanted)
            attributes.remember(rows, self._features, period)
        if attributes.ids.turned_away[0] > turned_away:
            raise DataError(
                f"{self.table.name} has more than {attributes.ids.cap:,} ids. Raise `max_ids` in "
                "[features], or leave out the ids that are no longer served."
            )
        self.changed = _digest(attributes.columns()) != held
        after = self._sampled_values()
        agreed = agreements(before, after)
        faults = [*self._blanked(filled), *self._misaligned(agreed), *self._rescaled(before, after)]
        if faults and not force:
            raise refusal(f"{self.table.name} {faults[0]}")
        if self.changed:
            self.record.volatile = [name for name, agrees in agreed.items() if not agrees]

    def coverage(self, encoder: Encoder) -> Iterator[str]:
        """A note if the table matches the log poorly, or an error if it never does.

        Args:
            encoder: The one that has learned the log.
        """
        role, name = self.table.role, self.table.name
        learned, _ = encoder.vocabulary.members(list(encoder.config.log.ids).index(role))
        if not len(learned):
            return
        lacking = np.mean(~encoder.attributes[role].knows(learned))
        if lacking == 1:
            column = self._attributes.id_column
            raise DataError(f'{name} has none of the log\'s ids in column "{column}". {_SPELLING}')
        if lacking > 0.5:
            yield f"{lacking:.0%} of the log's {role}s are not in {name}."
        elif self.changed and not is_learned(encoder, role, self._sample).any():
            yield f"The {role}s in {name} have not been in the log. If they should: {_SPELLING}"

    def _scan(self) -> str:
        """Count the rows and sample the ids. Returns a digest that ignores the order of rows."""
        total, samples = 0, [self._sample]
        parser = self._encoder.parser
        texts = [name for name in self._wanted if parser.types[name] == "text"]
        for chunk in self._chunks():
            # Texts are hashed, and not encoded: that is slow, and depends on the processor.
            rows = parser.attributes(chunk, [name for name in self._wanted if name not in texts])
            rows |= {name: chunk.keys(name, Matching.EXACT) for name in texts if chunk.has(name)}
            ids = rows[self._attributes.id_column]
            samples.append(ids[:: 1 + len(ids) // _SAMPLED_IDS].copy())
            total, self.rows = total + _digest(rows), self.rows + len(ids)
        self._sample = np.unique(np.concatenate(samples))
        return f"{total % (1 << 64):016x}"

    def _chunks(self) -> Iterator[Chunk]:
        role = self.table.role

        def columns(source: Source) -> list[str]:
            source.require(self._attributes.id_column, f"the {role}'s id")
            return list(map(self._encoder.parser.column, self._wanted))

        return (chunk for _, chunk in chunks_of(self.table.sources, columns, f"Reading {role}s"))

    def _sampled_values(self) -> Columns:
        values = self._attributes.looked_up({self._attributes.id_column: self._sample})
        return {name: values[name] for name in self._features}

    def _filled(self) -> dict[str, int]:
        columns = self._attributes.columns()
        return {name: int(np.count_nonzero(~is_missing(columns[name]))) for name in self._features}

    def _blanked(self, before: dict[str, int]) -> Iterator[str]:
        for name, now in self._filled().items():
            if before[name] >= FEWEST_IDS and now < before[name] / 2:
                yield (
                    f'would leave "{self._encoder.parser.column(name)}" known for {now:,} '
                    f"{self.table.role}s, down from {before[name]:,}. Check it for blank values."
                )

    def _misaligned(self, agreed: dict[str, bool]) -> Iterator[str]:
        """A column that is drawn anew with every table says nothing of the ids."""
        stable = [name for name in agreed if name not in self.record.volatile]
        moved = [f'"{self._encoder.parser.column(name)}"' for name in stable if not agreed[name]]
        if len(moved) > len(stable) / 2:
            role = self.table.role
            yield (
                f"gives most {role}s the {', '.join(moved[:3])} of other {role}s. Its ids look "
                "misaligned with its rows, or numbered anew."
            )

    def _rescaled(self, before: Columns, after: Columns) -> Iterator[str]:
        for name in self._features:
            is_number = self._encoder.parser.types[name] == "number"
            if is_number and (factor := change_of_unit(before[name], after[name])):
                yield (
                    f'multiplies "{name}" by about {factor:.4g} for most {self.table.role}s. It '
                    "looks like a number in another unit."
                )


def _digest(columns: Columns) -> int:
    """A hash of all the rows, in any order."""
    vectors = {  # each number's bits, and above them its place in the vector
        name: np.ascontiguousarray(column).view(np.uint32)
        + (np.arange(column.shape[1], dtype=np.uint64) << np.uint64(32))
        for name, column in columns.items()
        if column.dtype == np.float32
    }
    return int(fingerprints(columns | vectors).sum())
