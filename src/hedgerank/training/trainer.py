"""`fit` and `update`: one path from a log, and perhaps a model, to a new snapshot."""

import copy
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from hedgerank.config import Config
from hedgerank.core.arrays import Rows, nested, under
from hedgerank.core.errors import ConfigError
from hedgerank.core.parallel import importing, thread_count
from hedgerank.features.encoder import Encoder
from hedgerank.features.reading import open_log, open_rows
from hedgerank.io.spool import Spool
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.training.attribute_tables import Tables
from hedgerank.training.feed import spooled
from hedgerank.training.ingestion import IngestionIndex
from hedgerank.training.intake import FOLDS, Intake, Redelivered
from hedgerank.training.monitor import check_dates, check_finite
from hedgerank.training.schedule import Stretch, plan

if TYPE_CHECKING:
    import torch

    from hedgerank.training.loop import Loop
    from hedgerank.training.network import Network


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """What one `fit` or `update` is given."""

    log: Any = None
    candidates: Any = None
    tables: Mapping[str, Any] = field(default_factory=dict)
    bookmarks: Rows = field(default_factory=dict)  # how far growing logs have now been read
    redelivered: Redelivered = "refuse"
    force: bool = False
    threads: int | None = None
    device: str = "cpu"
    # Leaves a loop as its own `run` would, by running it elsewhere. Returns notes for the user.
    delegate: Callable[["Loop", list[Stretch]], list[str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Learned:
    """What one `fit` or `update` did."""

    version: str
    changed: bool
    rows: int  # learned, the late ones included
    late_rows: int  # that belong to a period learned before
    skipped_rows: int  # learned before
    periods: int
    seconds: float  # in the loop: encoding, history, prequential predictions and learning
    notes: list[str]


def learn(
    config: Config, before: Snapshot | None, request: TrainingRequest
) -> tuple[Snapshot, Learned]:
    """Run the loop on from `before`, or from nothing. `before` is never changed."""
    return _Run(config, before, request).finish()


class _Run:
    def __init__(self, config: Config, before: Snapshot | None, request: TrainingRequest) -> None:
        self.config, self.before, self.request = config, before, request
        self.threads = thread_count(request.threads)
        self.sources = [] if request.log is None else open_log(config, request.log)
        read = copy.deepcopy(before.manifest["attribute_digests"]) if before else None
        self.tables = Tables(config, request.tables, read)
        self.manifest: dict[str, Any] = (
            copy.deepcopy(before.manifest)
            if before
            else {
                "updates": -1,
                "encoder": {"described": self.tables.described()},
                "periods": [],
            }
        )
        self.saved = before.arrays if before else {}
        own = {name: array.copy() for name, array in under("encoder", self.saved).items()}
        self.encoder = Encoder(config, self.manifest["encoder"], own)
        self.ledgers = {
            name: IngestionIndex(under(name, self.saved)) for name in ("ledger", "candidates")
        }
        self.notes: list[str] = []

    def finish(self) -> tuple[Snapshot, Learned]:
        with Spool() as log, Spool() as candidates:
            with importing(["hedgerank.training.loop", "onnx"], self.threads):
                intake = self._read(log, candidates)
            period = len(self.manifest["periods"]) + 1
            brought = self.tables.bring(self.encoder, period, force=self.request.force)
            self.notes += self.tables.notes
            in_folds = not self.before and len(intake.times) == 1
            learned = sum(record["rows"] for record in self.manifest["periods"])
            stretches = plan(
                self.config,
                log.sizes(),
                candidates.sizes(),
                learned=learned,
                in_folds=in_folds,
                on_gpu=self.request.device != "cpu",
            )
            if self.before and not self.request.force:
                check_dates(self.encoder.notes.get("today"), stretches)
            if strays := sum(stretch.strays for stretch in stretches):
                self.notes.append(
                    f"Rows dated far from all others, taken as on the nearest day: {strays:,}."
                )
            if in_folds:
                cause = (
                    "Every row has the same time" if self.config.log.time else "There is no time"
                )
                self.notes.append(f"{cause}, so the log was cut into {FOLDS} seeded folds.")
            if self.before and not stretches and not brought:
                snapshot, seconds = self.before, 0.0
            else:
                snapshot, seconds = self._train(stretches, log, candidates)
                self.notes += self.tables.coverage(self.encoder)
        self.notes += [
            f"{c} is left out: {why}" for c, why in snapshot.manifest["graph"]["left_out"].items()
        ]
        return snapshot, Learned(
            version=snapshot.version,
            changed=snapshot is not self.before,
            rows=sum(stretch.rows for stretch in stretches),
            late_rows=intake.late,
            skipped_rows=intake.skipped,
            periods=len(stretches),
            seconds=seconds,
            notes=self.notes,
        )

    def _read(self, log: Spool, candidates: Spool) -> Intake:
        parser, request = self.encoder.parser, self.request
        if not self.before:
            self.tables.check_supplied(self.encoder, self.sources)
        intake = Intake(parser, log, self.ledgers["ledger"], self.threads)
        intake.read_log(self.sources, request.redelivered)
        if not self.before:
            intake.check_learnable(self.sources)
        if request.candidates is not None:
            others = Intake(parser, candidates, self.ledgers["candidates"], self.threads)
            others.read_candidates(open_rows(self.config, request.candidates))
        return intake

    def _train(
        self, stretches: list[Stretch], log: Spool, candidates: Spool
    ) -> tuple[Snapshot, float]:
        from hedgerank.training.loop import Loop
        from hedgerank.training.network import Network

        with torch_for(self.threads, self.request.device) as device:
            network = Network(self.config, self.encoder.layout, device)
            if self.before:
                network.restore(under("network", self.saved), self.manifest["signals"])
            loop = Loop(
                encoder=self.encoder,
                network=network,
                feed=spooled(self.config, log, candidates),
                records=self.manifest["periods"],
                guarded=bool(self.before) and not self.request.force,
                threads=self.threads,
            )
            start = time.perf_counter()
            if self.request.delegate and stretches:
                self.notes += self.request.delegate(loop, stretches)
                self.encoder = loop.encoder
            else:
                loop.run(stretches)
            seconds = time.perf_counter() - start
            return self._snapshot(network), seconds

    def _snapshot(self, network: "Network") -> Snapshot:
        graph, description = network.export()
        arrays: Rows = nested("encoder", self.encoder.state())
        arrays |= nested("network", network.state(self.encoder.vocabulary.size))
        check_finite(under("network", arrays))
        for name, ledger in self.ledgers.items():
            arrays |= nested(name, ledger.state())
        arrays |= nested("bookmarks", under("bookmarks", self.saved) | self.request.bookmarks)
        manifest = self.manifest | {
            "hedgerank": version("hedgerank"),
            "updates": self.manifest["updates"] + 1,
            "config": self.config.model_dump(mode="json"),
            "encoder": self.encoder.notes,
            "attribute_digests": self.tables.read,
            "graph": description,
            "signals": {name: signal.notes for name, signal in network.signals.items()},
        }
        text = json.dumps(manifest)
        digest = hashlib.sha256(text.encode() + graph + arrays["ledger/deliveries"].tobytes())
        name = f"{manifest['updates']}-{digest.hexdigest()[:10]}"
        return Snapshot(json.loads(text) | {"version": name}, graph, arrays)


@contextmanager
def torch_for(threads: int, device: str) -> Iterator["torch.device"]:
    """Set torch up for the loop, and put the caller's settings back afterwards."""
    import torch

    if device != "cpu" and not (device.startswith("cuda") and torch.cuda.is_available()):
        raise ConfigError(f'Device "{device}" is not available. Use "cpu", or "cuda" with a GPU.')
    usual = torch.get_num_threads()
    torch.set_num_threads(max(1, min(4, threads - 1)))  # steps are too small to share further
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]):
            yield torch.device(device)
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(usual)
