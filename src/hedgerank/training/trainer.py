"""`fit` and `update`: one path from a log, and perhaps a model, to a new snapshot."""

import copy
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError
from hedgerank.core.parallel import importing, thread_count
from hedgerank.core.rows import Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.event_lists import learning_encoder
from hedgerank.io.spool import Spool
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.training.admission import Admission
from hedgerank.training.feed import Feed, log_spool, spooled
from hedgerank.training.monitor import check_finite
from hedgerank.training.request import Learned, TrainingRequest
from hedgerank.training.schedule import Period

if TYPE_CHECKING:
    import torch

_NO_CHOICES = (
    "An order of items could not be learned: no user chose an item that had an earlier event, over "
    "another that had one. Until the log has more, items come in the order of their retrieval."
)


def learn(
    config: Config, before: Snapshot | None, request: TrainingRequest
) -> tuple[Snapshot, Learned]:
    """Run the loop on from `before`, or from nothing. `before` is never changed."""
    return _Trainer(config, before, request).run()


class _Trainer:
    def __init__(self, config: Config, before: Snapshot | None, request: TrainingRequest) -> None:
        self.config, self.before, self.request = config, before, request
        self.threads = thread_count(request.threads)
        self.admission = Admission(config, before, request)
        self.manifest: dict[str, Any] = (
            copy.deepcopy(before.manifest)
            if before
            else {
                "updates": -1,
                "encoder": {"described": self.admission.tables.described()},
                "periods": [],
            }
        )
        self.saved = before.arrays if before else SavedArrays()
        own = self.saved.under("encoder").writable()
        if not before:
            own |= SavedArrays.of({"vectors": self.admission.vector_projections()})
        self.encoder = learning_encoder(
            config, self.manifest["encoder"] | {"posteriors": True}, own
        )
        self.upgrading = bool(before and not before.manifest["encoder"]["posteriors"])
        self.notes: list[str] = []

    def run(self) -> tuple[Snapshot, Learned]:
        admission = self.admission
        with log_spool(self.config) as log, Spool[Rows]() as candidates:
            with importing(["hedgerank.training.loop", "onnx"], self.threads):
                periods = admission.admit(self.encoder, log, candidates)
            if periods or not self.before:
                snapshot, seconds = self._train(periods, spooled(self.config, log, candidates))
            elif admission.tables_changed:
                snapshot, seconds = self._with_same_network(self.before), 0.0
            else:
                snapshot, seconds = self.before, 0.0
            if snapshot is not self.before:
                admission.review(self.encoder)
        left_out = snapshot.manifest["graph"]["left_out"]
        self.notes += [f"{column} is left out: {why}" for column, why in left_out.items()]
        return snapshot, Learned(
            version=snapshot.version,
            changed=snapshot is not self.before,
            rows=sum(period.rows for period in periods),
            late_rows=admission.late_rows,
            skipped_rows=admission.skipped_rows,
            periods=len(periods),
            seconds=seconds,
            notes=[*admission.notes, *self.notes],
        )

    def _train(self, periods: list[Period], feed: Feed) -> tuple[Snapshot, float]:
        from hedgerank.training.loop import Loop
        from hedgerank.training.network import Network
        from hedgerank.training.widening import with_new_inputs

        if self.upgrading and self.encoder.history.posteriors:
            self.encoder.seed_posteriors()
        with torch_for(self.threads, self.request.device) as device:
            network = Network(self.config, self.encoder.layout, device)
            if self.before:
                saved = self.saved.under("network")
                saved = with_new_inputs(network, saved) if self.upgrading else saved
                network.restore(saved, self.manifest["signals"])
            loop = Loop(
                encoder=self.encoder,
                network=network,
                feed=feed,
                records=self.manifest["periods"],
                guarded=bool(self.before) and not self.request.force,
                threads=self.threads,
            )
            start = time.perf_counter()
            if self.request.delegate and periods:
                self.notes += self.request.delegate(loop, periods)
                self.encoder = loop.encoder
            else:
                loop.run(periods)
            self.encoder.finish()
            seconds = time.perf_counter() - start
            if self.config.log.of_events and network.ranker and not network.ranker.optimiser.steps:
                self.notes.append(_NO_CHOICES)
            graph, self.manifest["graph"] = network.export()
            self.manifest["signals"] = {name: each.notes for name, each in network.signals.items()}
            return self._snapshot(graph, network.state(self.encoder.vocabulary.size)), seconds

    def _with_same_network(self, before: Snapshot) -> Snapshot:
        """With no rows to calibrate its signals on, a network must not be given new inputs."""
        self.encoder.notes["posteriors"] = not self.upgrading
        return self._snapshot(before.graph, self.saved.under("network"))

    def _snapshot(self, graph: bytes, network: SavedArrays) -> Snapshot:
        arrays = SavedArrays.of(
            {
                "encoder": self.encoder.state(),
                "network": network,
                "bookmarks": self.saved.under("bookmarks") | self.request.bookmarks(),
                "retired": self.saved.under("retired"),
            }
        )
        check_finite(network)
        arrays |= (ingested := self.admission.arrays())
        manifest = self.manifest | self.admission.manifest()
        manifest |= {
            "hedgerank": version("hedgerank"),
            "updates": self.manifest["updates"] + 1,
            "config": self.config.model_dump(mode="json"),
            "encoder": self.encoder.notes,
        }
        text = json.dumps(manifest)
        digest = hashlib.sha256(text.encode() + graph)
        for array in ingested.values():
            digest.update(array.tobytes())
        name = f"{manifest['updates']}-{digest.hexdigest()[:10]}"
        return Snapshot(json.loads(text) | {"version": name}, graph, arrays)


@contextmanager
def torch_for(threads: int, device: str) -> Iterator[torch.device]:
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
