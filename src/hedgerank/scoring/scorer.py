"""The one way in which rows get their signal columns, in a batch, a call or a request."""

from dataclasses import dataclass
from typing import Generic

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns, count, fingerprints, take
from hedgerank.core.keys import uniform
from hedgerank.core.links import from_link
from hedgerank.core.rows import Rows
from hedgerank.features.encoder import Encoder
from hedgerank.features.layout import FACTS
from hedgerank.features.reading import Parsed
from hedgerank.scoring.runtime import open_session
from hedgerank.scoring.snapshot import Snapshot

_ENCODED = 8192  # rows at a time, so that the work stays in the cache
_RUN = 512
_FEWEST = 4  # fewer rows would take other matrix kernels, which round differently
_LEVELS = np.array(["low", "high"])


@dataclass(frozen=True)
class Scored(Generic[Parsed]):
    """Rows with what they left out looked up, and their signal columns."""

    rows: Parsed
    columns: Columns


class Scorer:
    """A snapshot, ready to score. Threads may share it."""

    def __init__(self, snapshot: Snapshot) -> None:
        manifest = snapshot.manifest
        self.snapshot = snapshot
        self.config = Config.parse(manifest["config"], "the model's config")
        self.encoder = Encoder(self.config, manifest["encoder"], snapshot.arrays.under("encoder"))
        self.left_out: dict[str, str] = manifest["graph"]["left_out"]
        self.columns = [name for name in self.config.columns if name not in self.left_out]
        self._outputs: dict[str, str] = manifest["graph"]["columns"]
        self._session = open_session(snapshot.graph)
        inputs = [each.name for each in self._session.get_inputs()]
        tables = manifest["graph"]["tables"]
        self._direct = [name for name in inputs if name not in tables]
        self._tables = {
            name: (snapshot.arrays[f"network/tables/{name}/rows"], tables[name])
            for name in inputs
            if name in tables
        }

    def score(self, rows: Parsed) -> Scored[Parsed]:
        """Score parsed rows. A position counts only if the rows have one."""
        rows, size = self.encoder.complete(rows), len(rows)
        outputs = np.empty((len(self._outputs), size), np.float32)
        facts = np.empty((len(FACTS), size), np.float32)
        for start, part in zip(range(0, size, _ENCODED), rows.blocks(_ENCODED), strict=True):
            batch = self.encoder.encode(part)
            facts[:, start : start + _ENCODED] = batch.facts.T
            inputs = {
                name: self._noise(part) if name == "noise" else getattr(batch, name)
                for name in self._direct
            }
            inputs |= {name: batch.gather(*table) for name, table in self._tables.items()}
            for at in range(0, len(batch), _RUN) if self._outputs else ():
                ran = self._run(take(inputs, slice(at, at + _RUN)))
                outputs[:, start + at : start + at + ran.shape[1]] = ran
        return Scored(rows, self._named(rows, outputs, facts))

    def _run(self, inputs: Columns) -> Array:
        if count(inputs) < _FEWEST:
            inputs = {name: array.repeat(_FEWEST, axis=0) for name, array in inputs.items()}
            return self._session.run(None, inputs)[0][:, ::_FEWEST]
        return self._session.run(None, inputs)[0]

    def _noise(self, rows: Rows) -> Array:
        names = (n for n in self.config.feature_names if n not in self.config.features.text)
        hashed = fingerprints({name: rows.features[name] for name in names}, len(rows))
        return uniform(hashed, self.config.training.seed).astype(np.float32)

    def _named(self, rows: Rows, outputs: Array, facts: Array) -> Columns:
        columns = {
            name: values > 0 if kind == "flag" else values
            for (name, kind), values in zip(self._outputs.items(), outputs, strict=True)
        }
        columns |= dict(zip(FACTS, facts.astype(np.int64), strict=True))
        columns["activity"] = _LEVELS.take(columns["activity"])
        for name, task in self.config.tasks.items():
            if task.prediction:
                given = np.broadcast_to(rows.scores[name], outputs.shape[1:])
                columns[name] = given if task.scale == "mean" else from_link(task.kind, given)
        return {name: columns[name] for name in self.columns}
