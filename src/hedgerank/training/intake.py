"""Reading a whole log and setting aside what is new in it, before anything is learned."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.parallel import ahead
from hedgerank.core.periods import days_of, span_without_strays
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, names, row_periods, rows_of
from hedgerank.io.spool import Spool
from hedgerank.training.checks.summaries import Day, RowSummary, summarise
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries
from hedgerank.training.learned_rows import LearnedRowsCheck

Redelivered = Literal["refuse", "skip", "learn"]

FOLDS = 5  # a part of the spool is period × FOLDS + fold
_FEWEST_COMPARED = 10  # fewer rows of a period may look like another file's by chance
_QUARTER_HOUR = 900_000  # every midnight is a multiple


class Intake:
    """Fills a spool with those rows of a log that the model has not learned.

    Args:
        parser: The model's parser.
        saved: The model's arrays, which hold its ingestion indexes.
        sources: The log.
        spool: Where the new rows go.

    Attributes:
        learned: The ingestion indexes, in which `drop_learned` enters the new rows.
        skipped: How many rows were learned before.
        late: How many of the new rows belong to a period that was learned before.
    """

    def __init__(
        self,
        parser: Parser,
        saved: SavedArrays,
        sources: Sequence[RowSource],
        spool: Spool[LoggedRows],
    ) -> None:
        self._parser, self._sources, self._spool = parser, sources, spool
        self.learned = LearnedRowsCheck(parser, saved, sources)
        self._summaries: dict[tuple[int, int], RowSummary] = {}  # of new rows, by source and period
        self._late_periods: set[int] = set()
        self.times: set[int] = set()  # the first and last of each chunk
        self.skipped = self.late = 0

    def read(self, threads: int, observers: Sequence[Callable[[LoggedRows], None]]) -> None:
        """Spool and summarise every row, and show each chunk but corrections to the observers."""
        parser, sources = self._parser, self._sources
        rng = np.random.default_rng([parser.config.training.seed, *b"folds"])
        chunks = rows_of(sources, lambda source: source.logged(parser), "Reading")
        for source, given in ahead(chunks, threads):
            rows = replace(given, item_ids=None)
            periods = row_periods(parser.config, rows)
            if rows.learned_labels:
                # Corrections repeat learned rows on purpose. They are spooled as a source of
                # their own, so that they stay even if their period's other rows are skipped.
                self._spool.add(rows, periods * FOLDS, len(sources))
                continue
            self._spool.add(rows, _parts(rows, periods, rng), source)
            self.times |= _span(rows)
            if sources[source].unlearned:  # it comes after all files
                self.learned.count_given_files()
            self.learned.add(source, rows, periods)
            self._summarise(source, rows, periods)
            for observe in observers:
                observe(given)
        if not self.learned.found and not all(source.unlearned for source in sources):
            raise DataError(f"{names(sources)} has no rows. Name a log that has some.")

    def drop_learned(self, redelivered: Redelivered) -> None:
        """Take what was learned before out of the spool, and enter the rest in the index."""
        learned, new = self.learned, []
        copies: Counter[tuple[int, int, int]] = Counter()
        files = IngestionIndex()  # what has been accepted from them so far; the largest come first
        for (source, period), delivery in sorted(learned.found.items(), key=lambda e: -e[1].rows):
            is_served = self._sources[source].unlearned
            copies[summary := (period, delivery.rows, delivery.digest)] += 1
            known = learned.is_exact_repeat(source, period)
            known |= copies[summary] > 1 and not is_served
            if not known and redelivered != "learn":
                fault = self._repetition(source, period, IngestionIndex() if is_served else files)
                if fault and redelivered == "refuse":
                    raise RefusedError(f"{self._sources[source].name}: {fault}")
                known = bool(fault)
            if known:
                _discard(self._spool, source, period)
                del self._summaries[source, period]
                self.skipped += delivery.rows
            else:
                if not is_served:
                    files.add(period, delivery)
                new.append((source, period))
                if self._parser.config.log.time and learned.was_learned(period):
                    self.late += delivery.rows
                    self._late_periods.add(period)
        for source, period in new:
            learned.record(source, period)

    def days(self) -> list[Day]:
        """The new rows by day, oldest first, once the learned ones have been dropped.

        Late rows go with the first new day. An update at three in the morning then has one whole
        day, and not an unusual night.
        """
        log, sizes = self._parser.config.log, Counter[int]()
        for source, period in self._summaries:
            sizes[period] += self.learned.found[source, period].rows
        if not sizes:
            return []
        earliest, latest = span_without_strays(sizes, log.period)
        first_new = min(sizes.keys() - self._late_periods, default=max(sizes))
        days = defaultdict(list)
        for (_, period), summary in self._summaries.items():
            joined = max(period, first_new) if period in self._late_periods else period
            days[days_of(min(latest, max(earliest, joined)), log.period)[0]].append(summary)
        return [Day(day if log.time else None, reduce(add, days[day])) for day in sorted(days)]

    def _summarise(self, source: int, rows: LoggedRows, periods: Array) -> None:
        is_served = self._sources[source].unlearned
        for period, summary in summarise(self._parser, rows, periods, is_served=is_served):
            earlier = self._summaries.get((source, period))
            self._summaries[source, period] = earlier + summary if earlier else summary

    def _repetition(self, source: int, period: int, files: IngestionIndex) -> str | None:
        """Why a source's rows of a period would count twice, if they would."""
        delivery, what = self.learned.found[source, period], self.learned.name_rows(period)
        if how := self.learned.resemblance(source, period):
            return (
                f"its {what} look like ones already learned, {how}. Learning them would count "
                "those rows twice. Pass only the new rows; or use --redelivered skip to leave such "
                "periods out, or --redelivered learn to take them all; or roll back, and update "
                "with the corrected file."
            )
        share = files.overlap(period, delivery)
        # With no time of day, files may well share many pairs of a user and an item.
        least = 0 if any(time % _QUARTER_HOUR for time in self.times) else 0.9
        if delivery.rows >= _FEWEST_COMPARED and share > least:
            return (
                f"its {what} look like those of another file given with it (about {share:.0%} "
                "overlap). Learning both would count those rows twice. Leave one out; or, if they "
                "are different impressions, join the files into one."
            )
        return None


def spool_candidates(
    parser: Parser,
    index: IngestionIndex,
    sources: Sequence[RowSource],
    spool: Spool[Rows],
    threads: int,
) -> None:
    """Spool rows with no labels, and index them. They may overlap earlier ones, but not repeat."""
    found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)
    totals: defaultdict[int, Delivery] = defaultdict(Delivery)
    rng = np.random.default_rng([parser.config.training.seed, *b"folds"])
    chunks = rows_of(sources, lambda source: source.candidates(parser), "Reading")
    for source, rows in ahead(chunks, threads):
        periods = row_periods(parser.config, rows)
        spool.add(rows, _parts(rows, periods, rng), source)
        for period, delivery in deliveries(parser, rows, periods):
            found[source, period] += delivery
            totals[period] += delivery
    repeated = {period for period, total in totals.items() if index.has(period, total)}
    for (source, period), delivery in found.items():
        if (period in repeated or index.has(period, delivery)) and not sources[source].unlearned:
            _discard(spool, source, period)
        else:
            index.add(period, delivery)


def _span(rows: Rows) -> set[int]:
    return {0} if rows.time is None else {int(rows.time.min()), int(rows.time.max())}


def _parts(rows: Rows, periods: Array, rng: np.random.Generator) -> Array:
    """Each row's part of the spool. Rows that all have one time are dealt into folds."""
    return periods * FOLDS + (rng.integers(FOLDS, size=len(rows)) if len(_span(rows)) == 1 else 0)


def _discard(spool: Spool[LoggedRows] | Spool[Rows], source: int, period: int) -> None:
    spool.discard(range(period * FOLDS, (period + 1) * FOLDS), source)
