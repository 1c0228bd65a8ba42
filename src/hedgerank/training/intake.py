"""Reading a whole log, checking it, and setting aside what is new, before anything is learned."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.parallel import ahead
from hedgerank.core.periods import name_of
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import RowSource, names, row_periods, rows_of
from hedgerank.io.spool import Spool
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries

Redelivered = Literal["refuse", "skip", "learn"]

FOLDS = 5  # a part of the spool is period × FOLDS + fold
_FEWEST_COMPARED = 10  # fewer rows of a period may look like another file's by chance
_QUARTER_HOUR = 900_000  # every midnight is a multiple


@dataclass
class Intake:
    """Fills a spool with rows that the index has not seen, and enters them in the index."""

    parser: Parser
    spool: Spool[Any]
    index: IngestionIndex
    threads: int
    skipped: int = 0
    late: int = 0
    times: set[int] = field(default_factory=set)  # the first and last of each chunk
    _weighed: bool = False  # some row has a weight above 0
    _labels: defaultdict[str, set[float]] = field(default_factory=lambda: defaultdict(set))

    def read_log(self, sources: Sequence[RowSource], redelivered: Redelivered) -> None:
        """Take in rows with labels."""
        found = self._read(sources, lambda source: source.logged(self.parser))
        if not found and not all(source.unlearned for source in sources):
            raise DataError(f"{names(sources)} has no rows. Name a log that has some.")
        self._admit(sources, found, redelivered)

    def read_candidates(self, sources: Sequence[RowSource]) -> None:
        """Take in rows with no labels. They may overlap earlier ones, but not repeat them."""
        self._admit(
            sources, self._read(sources, lambda source: source.candidates(self.parser)), "learn"
        )

    def check_learnable(self, sources: Sequence[RowSource]) -> None:
        """Refuse a first log from which nothing can be learned."""
        if not self._weighed:
            raise DataError(
                f'{names(sources)}: the weight, "{self.parser.config.log.weight}", is 0 in every '
                "row, so nothing would be learned. Fix it, or remove `weight` from [log]."
            )
        for name, task in self.parser.config.tasks.items():
            if task.label and len(values := self._labels[name]) < 2:
                found = f"is {values.pop():g} in every row" if values else "is missing in every row"
                raise DataError(
                    f'{names(sources)}: the label of task "{name}", "{task.label}", {found}. A '
                    "ranker needs more than one outcome: log the impressions that were ignored "
                    "too, or fix the label."
                )

    def _read(
        self, sources: Sequence[RowSource], read: Callable[[RowSource], Iterator[Rows]]
    ) -> dict[tuple[int, int], Delivery]:
        parser, config = self.parser, self.parser.config
        found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)
        rng = np.random.default_rng(config.training.seed)
        for source, rows in ahead(rows_of(sources, read, "Reading"), self.threads):
            periods = row_periods(config, rows)
            span = {0} if rows.time is None else {int(rows.time.min()), int(rows.time.max())}
            folds = rng.integers(FOLDS, size=len(rows)) if len(span) == 1 else 0
            self.spool.add(rows, periods * FOLDS + folds, source)
            self.times |= span
            for period, delivery in deliveries(parser, rows, periods):
                found[source, period] += delivery
            if isinstance(rows, LoggedRows):
                self._note_labels(rows)
        return found

    def _note_labels(self, rows: LoggedRows) -> None:
        counts = True if rows.weight is None else rows.weight > 0
        self._weighed |= bool(np.any(counts))
        for name, labels in rows.labels.items():
            if len(self._labels[name]) < 2:
                known = labels[~np.isnan(labels) & rows.impression & counts]
                self._labels[name] |= {known.min(), known.max()} if len(known) else set()

    def _admit(
        self,
        sources: Sequence[RowSource],
        found: dict[tuple[int, int], Delivery],
        redelivered: Redelivered,
    ) -> None:
        index, new = self.index, []
        totals: defaultdict[int, Delivery] = defaultdict(Delivery)
        for (_, period), delivery in found.items():
            totals[period] += delivery
        copies: Counter[tuple[int, int, int]] = Counter()
        together = IngestionIndex()  # what these sources have given so far; the largest come first
        for (source, period), delivery in sorted(found.items(), key=lambda each: -each[1].rows):
            copies[summary := (period, delivery.rows, delivery.digest)] += 1
            known = index.has(period, delivery) or index.has(period, totals[period])
            known |= copies[summary] > 1
            if sources[source].unlearned:
                known = False
            elif not known and redelivered != "learn":
                fault = self._repetition(period, delivery, together)
                if fault and redelivered == "refuse":
                    raise RefusedError(f"{sources[source].name}: {fault}")
                if not (known := bool(fault)):
                    together.add(period, delivery)
            if known:
                self.spool.discard(range(period * FOLDS, (period + 1) * FOLDS), source)
                self.skipped += delivery.rows
            else:
                new.append((period, delivery))
                self.late += delivery.rows * (period in index and bool(self.parser.config.log.time))
        for period, delivery in new:
            index.add(period, delivery)

    def _repetition(self, period: int, delivery: Delivery, together: IngestionIndex) -> str | None:
        log = self.parser.config.log
        what = f"its rows for {name_of(period, log.period)}" if log.time else "its rows"
        if share := self.index.overlap(period, delivery):
            return (
                f"{what} look like ones already learned, delivered again with changes (about "
                f"{share:.0%} overlap). Learning them would count those rows twice. Pass only the "
                "new rows; or use --redelivered skip to leave such periods out, or --redelivered "
                "learn to take them all; or roll back, and update with the corrected file."
            )
        if delivery.rows < _FEWEST_COMPARED or not (share := together.overlap(period, delivery)):
            return None
        # With no time of day, files may well share many pairs of a user and an item.
        if share > 0.9 or any(time % _QUARTER_HOUR for time in self.times):
            return (
                f"{what} look like those of another file given with it (about {share:.0%} "
                "overlap). Learning both would count those rows twice. Leave one out; or, if they "
                "are different impressions, join the files into one."
            )
        return None
