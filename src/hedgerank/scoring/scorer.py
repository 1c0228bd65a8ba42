"""The one way in which rows get their signal columns, in a batch, a call or a request."""

from dataclasses import dataclass

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Rows, count, fingerprints, under
from hedgerank.core.keys import uniform
from hedgerank.core.links import from_link
from hedgerank.features.encoder import Encoder
from hedgerank.features.layout import FACTS, gather
from hedgerank.scoring.runtime import open_session
from hedgerank.scoring.snapshot import Snapshot

_ENCODED = 8192  # rows at a time, so that the work stays in the cache
_RUN = 512
_FEWEST = 4  # fewer rows would take other matrix kernels, which round differently
_LEVELS = np.array(["low", "high"])


@dataclass(frozen=True)
class Scored:
    """Rows with what they left out looked up, and their signal columns."""

    rows: Rows
    columns: Rows


class Scorer:
    """A snapshot, ready to score. Threads may share it."""

    def __init__(self, snapshot: Snapshot) -> None:
        manifest = snapshot.manifest
        self.snapshot = snapshot
        self.config = Config.parse(manifest["config"], "the model's config")
        self.encoder = Encoder(self.config, manifest["encoder"], under("encoder", snapshot.arrays))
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

    def score(self, rows: Rows) -> Scored:
        """Score parsed rows. A position counts only if the rows have one under "@position"."""
        rows, size = self.encoder.complete(rows), count(rows)
        outputs = np.empty((len(self._outputs), size), np.float32)
        facts = np.empty((len(FACTS), size), np.float32)
        for start in range(0, size, _ENCODED):
            block = slice(start, start + _ENCODED)
            part = (
                rows
                if size <= _ENCODED
                else {n: c[block] if len(c) > 1 else c for n, c in rows.items()}
            )
            batch = self.encoder.encode(part)
            facts[:, block] = batch["facts"].T
            if "noise" in self._direct:
                batch["noise"] = self._noise(part)
            for at in range(0, count(batch), _RUN) if self._outputs else ():
                ran = self._run(batch, slice(at, at + _RUN))
                outputs[:, start + at : start + at + ran.shape[1]] = ran
        return Scored(rows, self._named(rows, outputs, facts))

    def _run(self, batch: Rows, which: slice) -> Array:
        part = {name: batch[name][which] for name in ("slots", "tags", *self._direct)}
        feed = {name: part[name] for name in self._direct}
        feed |= {
            name: gather(table, part, fields) for name, (table, fields) in self._tables.items()
        }
        if (size := len(part["slots"])) < _FEWEST:
            feed = {name: array.repeat(_FEWEST, axis=0) for name, array in feed.items()}
            return self._session.run(None, feed)[0][:, ::_FEWEST]
        return self._session.run(None, feed)[0][:, :size]

    def _noise(self, rows: Rows) -> Array:
        text = self.config.features.text
        hashed = fingerprints(
            rows, [name for name in self.config.feature_names if name not in text]
        )
        return uniform(hashed, self.config.training.seed).astype(np.float32)

    def _named(self, rows: Rows, outputs: Array, facts: Array) -> Rows:
        columns = {
            name: values > 0 if kind == "flag" else values
            for (name, kind), values in zip(self._outputs.items(), outputs, strict=True)
        }
        columns |= dict(zip(FACTS, facts.astype(np.int64), strict=True))
        columns["activity"] = _LEVELS.take(columns["activity"])
        for name, task in self.config.tasks.items():
            if task.prediction:
                given = np.broadcast_to(rows[f"@prediction.{name}"], outputs.shape[1:])
                columns[name] = given if task.scale == "mean" else from_link(task.kind, given)
        return {name: columns[name] for name in self.columns}
