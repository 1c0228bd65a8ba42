"""Telling which of a log's rows a model has already learned, for `update` and `evaluate`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from hedgerank.core.arrays import Array
from hedgerank.core.errors import RefusedError
from hedgerank.core.periods import name_of
from hedgerank.core.rows import Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, row_periods
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries, rows_by_period
from hedgerank.training.time_shifts import ShiftCounts

# Where a model keeps its ingestion indexes. The server's log has its own, because its bookmarks
# already say which of its rows are new: it is only ever compared with what came from files.
FROM_FILES, FROM_SERVER = "ledger", "served"
_GIVEN_FILES = "given"


class LearnedRowsCheck:
    """Sums up a log's rows by source and period, and compares them with the learned ones.

    Args:
        parser: The model's parser.
        saved: The model's arrays, which are not changed.
        sources: Where the rows come from.
    """

    def __init__(self, parser: Parser, saved: SavedArrays, sources: Sequence[RowSource]) -> None:
        self._parser, self._log, self._sources = parser, parser.config.log, sources
        self._indexes = {
            name: IngestionIndex(saved.under(name)) for name in (FROM_FILES, FROM_SERVER)
        }
        self.found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)
        self._totals: defaultdict[int, Delivery] = defaultdict(Delivery)
        self._shifts: defaultdict[tuple[int, int, str], ShiftCounts] = defaultdict(ShiftCounts)

    def add(self, source: int, rows: Rows, periods: Array | None = None) -> None:
        """Take note of a chunk from the source with this index; `periods` saves finding them."""
        periods = row_periods(self._parser.config, rows) if periods is None else periods
        for period, delivery in deliveries(self._parser, rows, periods):
            self.found[source, period] += delivery
            self._totals[period] += delivery
        for name, index in self._compared_with(source).items():
            for period, chosen in rows_by_period(periods):
                self._shifts[source, period, name].add(self._log, index, period, rows, chosen)

    def count_given_files(self) -> None:
        """Compare the server's rows from now on with the files that were added so far, too."""
        if _GIVEN_FILES not in self._indexes:
            index = self._indexes[_GIVEN_FILES] = IngestionIndex()
            for (_, period), delivery in self.found.items():
                index.add(period, delivery)

    def rows_by_period(self) -> Counter[int]:
        """How many rows each period has."""
        return Counter({period: total.rows for period, total in self._totals.items()})

    def was_learned(self, period: int) -> bool:
        """Whether the model has learned any rows of a period."""
        return any(period in self._indexes[name] for name in (FROM_FILES, FROM_SERVER))

    def is_exact_repeat(self, source: int, period: int) -> bool:
        """Whether just these rows were learned: the source's, or those of all sources together."""
        return any(
            index.has(period, delivery)
            for index in self._compared_with(source).values()
            for delivery in (self.found[source, period], self._totals[period])
        )

    def resemblance(self, source: int, period: int) -> str | None:
        """How a source's rows of a period differ from learned ones that they repeat, if they do."""
        for name, index in self._compared_with(source).items():
            shifts = self._shifts[source, period, name]
            share = index.overlap(period, self.found[source, period])
            if name != self._index_of(source) and (share or shifts.are_seconds_off()):
                return "once from a file and once from the server's log"
            if share:
                return f"delivered again with changes (about {share:.0%} overlap)"
            if hours := shifts.hours_off():
                return (
                    f"delivered again with times {abs(hours):g} hour{'s' * (abs(hours) != 1)} "
                    f"{'later' if hours > 0 else 'earlier'}, as from another time zone"
                )
        return None

    def refuse_learned(self) -> None:
        """Raise a RefusedError if the rows are no test of the model, because it learned some."""
        for source, period in self.found:
            exact = self.is_exact_repeat(source, period)
            if exact or (how := self.resemblance(source, period)):
                raise RefusedError(
                    f"{self._sources[source].name} has {self.name_rows(period)} that the model "
                    f"has already learned{'' if exact else f', {how}'}, so they are no test. "
                    "Evaluate on later rows. `hedgerank inspect` shows how the model did on each "
                    "period before it learned it."
                )

    def name_rows(self, period: int) -> str:
        """How to refer to a period's rows in a message."""
        return f"rows for {name_of(period, self._log.period)}" if self._log.time else "rows"

    def record(self, source: int, period: int) -> None:
        """Count a source's rows of a period as learned from now on."""
        self._indexes[self._index_of(source)].add(period, self.found[source, period])

    def state(self) -> SavedArrays:
        """The indexes, with all that was recorded, as a part of a model's arrays."""
        return SavedArrays.of({n: self._indexes[n].state() for n in (FROM_FILES, FROM_SERVER)})

    def _index_of(self, source: int) -> str:
        return FROM_SERVER if self._sources[source].unlearned else FROM_FILES

    def _compared_with(self, source: int) -> dict[str, IngestionIndex]:
        names = [FROM_FILES, FROM_SERVER]
        if self._sources[source].unlearned:
            # With no times, a request that is made again would look like a learned row.
            names = [FROM_FILES, _GIVEN_FILES] if self._log.time else []
        return {name: self._indexes[name] for name in names if self._indexes.get(name)}
