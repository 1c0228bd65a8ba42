"""All that happens before anything is learned: the log and tables are read, checked and planned."""

import copy
from typing import Any

from hedgerank.config import Config
from hedgerank.core.parallel import thread_count
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import TableRows
from hedgerank.io.spool import Spool
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.training.attribute_tables import Tables
from hedgerank.training.ingestion import IngestionIndex
from hedgerank.training.intake import FOLDS, Intake
from hedgerank.training.monitor import check_dates
from hedgerank.training.request import TrainingRequest
from hedgerank.training.schedule import Period, plan


class Admission:
    """Decides what one `fit` or `update` learns, or refuses it. `before` is never changed."""

    def __init__(self, config: Config, before: Snapshot | None, request: TrainingRequest) -> None:
        self._config, self._before, self._request = config, before, request
        saved = before.arrays if before else SavedArrays()
        read = copy.deepcopy(before.manifest["attribute_digests"]) if before else None
        self.tables = Tables(config, request.tables, read)
        self._indexes = {
            name: IngestionIndex(saved.under(name)) for name in ("ledger", "candidates")
        }
        self.notes: list[str] = []  # for the user
        self.late_rows = self.skipped_rows = 0
        self.tables_changed = False

    def admit(
        self, encoder: Encoder, log: Spool[LoggedRows], candidates: Spool[Rows]
    ) -> list[Period]:
        """Spool the new rows, and enter changed tables in the encoder. Returns what to learn."""
        config, before, request = self._config, self._before, self._request
        intake = self._read(encoder, log, candidates)
        self.late_rows, self.skipped_rows = intake.late, intake.skipped
        records = before.manifest["periods"] if before else []
        self.tables_changed = self.tables.bring(encoder, len(records) + 1, force=request.force)
        self.notes += self.tables.notes
        in_folds = not before and len(intake.times) == 1
        periods = plan(
            config,
            log.sizes(),
            candidates.sizes(),
            learned=sum(record["rows"] for record in records),
            in_folds=in_folds,
            on_gpu=request.device != "cpu",
        )
        if before and not request.force:
            check_dates(encoder.notes.get("today"), periods)
        if strays := sum(period.strays for period in periods):
            self.notes.append(
                f"Rows dated far from all others, taken as on the nearest day: {strays:,}."
            )
        if in_folds:
            cause = "Every row has the same time" if config.log.time else "There is no time"
            self.notes.append(f"{cause}, so the log was cut into {FOLDS} seeded folds.")
        return periods

    def review(self, encoder: Encoder) -> None:
        """Once the log is learned: note tables that match it poorly."""
        self.notes += self.tables.coverage(encoder)

    def arrays(self) -> SavedArrays:
        """Its part of the new snapshot's arrays."""
        return SavedArrays.of({name: index.state() for name, index in self._indexes.items()})

    def manifest(self) -> dict[str, Any]:
        """Its part of the new snapshot's manifest."""
        return {"attribute_digests": self.tables.read}

    def _read(self, encoder: Encoder, log: Spool[LoggedRows], candidates: Spool[Rows]) -> Intake:
        parser, request = encoder.parser, self._request
        threads = thread_count(request.threads)
        files = [source.source for source in request.log if isinstance(source, TableRows)]
        if files and not self._before:
            self.tables.check_supplied(encoder, files)
        intake = Intake(parser, log, self._indexes["ledger"], threads)
        intake.read_log(request.log, request.redelivered)
        if not self._before:
            intake.check_learnable(request.log)
        others = Intake(parser, candidates, self._indexes["candidates"], threads)
        others.read_candidates(request.candidates)
        return intake
