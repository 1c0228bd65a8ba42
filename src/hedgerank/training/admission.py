"""All that happens before anything is learned: the log and tables are read, checked and planned."""

import time
from collections.abc import Sequence
from typing import Any

from hedgerank.config import Config
from hedgerank.core.errors import DataError
from hedgerank.core.parallel import thread_count
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import names
from hedgerank.features.strangers import RETURNING_IDS
from hedgerank.features.vectors import fit_projections
from hedgerank.io.spool import Spool
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.training.checks.feed_history import FeedHistory
from hedgerank.training.checks.learnable import LearnableCheck
from hedgerank.training.checks.refusal import refusal
from hedgerank.training.ingestion import IngestionIndex
from hedgerank.training.intake import FOLDS, Intake, spool_candidates
from hedgerank.training.request import TrainingRequest
from hedgerank.training.schedule import Period, plan
from hedgerank.training.tables.table_intake import TableIntake
from hedgerank.training.tables.table_sources import TableSources

_LONGEST_LEAP = 366  # days


class Admission:
    """Decides what one `fit` or `update` learns, or refuses it. `before` is never changed.

    Attributes:
        tables: The user and item tables that it reads.
        notes: For the user.
    """

    def __init__(self, config: Config, before: Snapshot | None, request: TrainingRequest) -> None:
        self._config, self._before, self._request = config, before, request
        self._saved = before.arrays if before else SavedArrays()
        self._arrays = SavedArrays()
        self._is_checked = bool(before) and not request.force
        records = before.manifest["tables"] if before else None
        self._files = [each.source for each in request.log if each.source is not None]
        self.tables = TableSources(config, request.tables, records)
        self._table_intake = TableIntake(self.tables, self._saved.under("fields"))
        self.notes: list[str] = list(self.tables.notes)
        self.late_rows = self.skipped_rows = 0
        self.tables_changed = False

    def vector_projections(self) -> SavedArrays:
        """For a `fit`: the projection of each vector feature, from the tables or else the log."""
        tables = [source for table in self.tables.by_role.values() for source in table.sources]
        return fit_projections(self._config.features, [*tables, *self._files])

    def admit(
        self, encoder: Encoder, log: Spool[LoggedRows], candidates: Spool[Rows]
    ) -> list[Period]:
        """Spool the new rows, and enter changed tables in the encoder. Returns what to learn."""
        before, request = self._before, self._request
        intake = self._read_log(encoder, log)
        self._read_candidates(encoder, candidates)
        records = before.manifest["periods"] if before else []
        in_folds = not before and len(intake.times) == 1
        if in_folds and self._config.live and not self._config.log.of_events:
            raise DataError(
                f"Every row of {names(request.log)} has the same time, so [live] cannot tell what "
                "was known before what. Give each row its time of day, or remove [live]."
            )
        periods = plan(
            self._config,
            log.sizes(),
            candidates.sizes(),
            learned=sum(record["rows"] for record in records),
            in_folds=in_folds,
            on_gpu=request.device != "cpu",
        )
        if self._is_checked:
            _check_dates(encoder.notes.get("today"), periods)
        self._compare_days(encoder, intake)
        self.notes += self._table_intake.enter(encoder, len(records) + 1, force=request.force)
        self.tables_changed = self._table_intake.changed
        if strays := sum(period.strays for period in periods):
            self.notes.append(
                f"Rows dated far from all others, taken as on the nearest day: {strays:,}."
            )
        if in_folds:
            cause = "Every row has the same time" if self._config.log.time else "There is no time"
            self.notes.append(f"{cause}, so the log was cut into {FOLDS} seeded folds.")
        return periods

    def review(self, encoder: Encoder) -> None:
        """Once the log is learned: note tables that match it poorly."""
        self.notes += self._table_intake.coverage(encoder)

    def arrays(self) -> SavedArrays:
        """Its part of the new snapshot's arrays."""
        arrays = self._arrays | SavedArrays.of({"fields": self._table_intake.state()})
        return SavedArrays(sorted(arrays.items()))  # the version's digest reads them in order

    def manifest(self) -> dict[str, Any]:
        """Its part of the new snapshot's manifest."""
        return {"tables": self.tables.state()}

    def _read_log(self, encoder: Encoder, spool: Spool[LoggedRows]) -> Intake:
        request, is_fit = self._request, not self._before
        if self._files and is_fit:
            self.tables.check_supplied(encoder, self._files)
        learnable = LearnableCheck(self._config)
        observers = self._table_intake.observers(encoder) + [learnable.add] * is_fit
        if encoder.retriever:
            observers.append(encoder.retriever.note_ids)
        intake = Intake(encoder.parser, self._saved, request.log, spool)
        intake.read(thread_count(request.threads), observers)
        intake.drop_learned(request.redelivered)
        if is_fit:
            learnable.check(names(request.log))
        self.late_rows, self.skipped_rows = intake.late, intake.skipped
        self._arrays |= intake.learned.state()
        return intake

    def _read_candidates(self, encoder: Encoder, spool: Spool[Rows]) -> None:
        request, index = self._request, IngestionIndex(self._saved.under("candidates"))
        threads = thread_count(request.threads)
        spool_candidates(encoder.parser, index, request.candidates, spool, threads)
        self._arrays |= SavedArrays.of({"candidates": index.state()})

    def _compare_days(self, encoder: Encoder, intake: Intake) -> None:
        """Check each new day against the days before it, and then count it among them."""
        history = FeedHistory(encoder, self._saved.under("feed"))
        for day in intake.days():
            if self._is_checked and (fault := history.fault(day)):
                raise refusal(f"{day.when}, {fault}")
            history.add(day)
        encoder.notes[RETURNING_IDS] = history.usually_returning()
        self._arrays |= SavedArrays.of({"feed": history.state()})


def _check_dates(today: int | None, periods: Sequence[Period]) -> None:
    """Refuse a leap into the future, after which every real day would be late."""
    latest = max(today or 0, time.time() // 86_400) + _LONGEST_LEAP
    for period in periods:
        if period.days and period.days[1] > latest:
            raise refusal(f"{period.name} reaches more than a year into the future.")
