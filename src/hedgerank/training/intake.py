"""Reading a whole log, checking it, and setting aside what is new, before anything is learned."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hedgerank.core.arrays import Rows, count
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.parallel import ahead
from hedgerank.core.periods import name_of
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import chunks_of, names, row_periods
from hedgerank.io.chunks import NEW, Chunk
from hedgerank.io.sources import Source
from hedgerank.io.spool import Spool
from hedgerank.training.ingestion import Delivery, IngestionIndex, deliveries

Redelivered = Literal["refuse", "skip", "learn"]

FOLDS = 5  # a part of the spool is period × FOLDS + fold
_FEWEST_COMPARED = 10  # fewer rows of a period may look like another file's by chance
_QUARTER_HOUR = 900_000  # every midnight is a multiple


@dataclass
class Intake:
    """Fills a spool with rows that the ledger has not seen, and enters them in the ledger."""

    parser: Parser
    spool: Spool
    ledger: IngestionIndex
    threads: int
    skipped: int = 0
    late: int = 0
    times: set[int] = field(default_factory=set)  # the first and last of each chunk
    _weighed: bool = False  # some row has a weight above 0
    _labels: defaultdict[str, set[float]] = field(default_factory=lambda: defaultdict(set))

    def read_log(self, sources: Sequence[Source], redelivered: Redelivered) -> None:
        """Take in rows with labels."""
        found = self._read(sources, labelled=True)
        if sources and not found:
            raise DataError(f"{names(sources)} has no rows. Name a log that has some.")
        self._admit(sources, found, redelivered)

    def read_candidates(self, sources: Sequence[Source]) -> None:
        """Take in rows with no labels. They may overlap earlier ones, but not repeat them."""
        self._admit(sources, self._read(sources, labelled=False), "learn")

    def check_learnable(self, sources: Sequence[Source]) -> None:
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
        self, sources: Sequence[Source], *, labelled: bool
    ) -> dict[tuple[int, int], Delivery]:
        parser, config = self.parser, self.parser.config
        found: defaultdict[tuple[int, int], Delivery] = defaultdict(Delivery)
        rng = np.random.default_rng(config.training.seed)

        def columns(source: Source) -> list[str]:
            if labelled:
                return parser.require_log(source)
            return [*parser.require_features(source), *filter(None, [config.log.time])]

        def parse(read: tuple[int, Chunk]) -> tuple[int, Rows]:
            source, chunk = read
            if labelled:
                return source, parser.log(chunk)
            timed = config.log.time and chunk.has(config.log.time)
            times = {"@time": parser.times(chunk)} if timed else {}
            return source, parser.features(chunk, scores_may_lack=True) | times

        chunks = chunks_of(sources, columns, "Reading")
        for source, rows in ahead(map(parse, chunks), self.threads):
            periods = row_periods(config, rows)
            span = {int(rows["@time"].min()), int(rows["@time"].max())} if "@time" in rows else {0}
            folds = rng.integers(FOLDS, size=count(rows)) if len(span) == 1 else 0
            self.spool.add(rows, periods * FOLDS + folds, source)
            self.times |= span
            for period, delivery in deliveries(parser, rows, periods):
                found[source, period] += delivery
            self._note_labels(rows)
        return found

    def _note_labels(self, rows: Rows) -> None:
        counts = rows.get("@weight", 1) > 0
        self._weighed |= bool(np.any(counts))
        for name in self.parser.config.tasks:
            if (labels := rows.get(f"@label.{name}")) is not None and len(self._labels[name]) < 2:
                known = labels[~np.isnan(labels) & rows["@impression"] & counts]
                self._labels[name] |= {known.min(), known.max()} if len(known) else set()

    def _admit(
        self,
        sources: Sequence[Source],
        found: dict[tuple[int, int], Delivery],
        redelivered: Redelivered,
    ) -> None:
        ledger, new = self.ledger, []
        totals: defaultdict[int, Delivery] = defaultdict(Delivery)
        for (_, period), delivery in found.items():
            totals[period] += delivery
        copies: Counter[tuple[int, int, int]] = Counter()
        together = IngestionIndex()  # what these sources have given so far; the largest come first
        for (source, period), delivery in sorted(found.items(), key=lambda each: -each[1].rows):
            copies[summary := (period, delivery.rows, delivery.digest)] += 1
            known = ledger.has(period, delivery) or ledger.has(period, totals[period])
            known |= copies[summary] > 1
            if sources[source].has(NEW):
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
                self.late += delivery.rows * (
                    period in ledger and bool(self.parser.config.log.time)
                )
        for period, delivery in new:
            ledger.add(period, delivery)

    def _repetition(self, period: int, delivery: Delivery, together: IngestionIndex) -> str | None:
        log = self.parser.config.log
        what = f"its rows for {name_of(period, log.period)}" if log.time else "its rows"
        if share := self.ledger.overlap(period, delivery):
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
