"""The one way in which rows get their signal columns, in a batch, a call or a request."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns, concat, count, fingerprints, take
from hedgerank.core.batches import Batch
from hedgerank.core.errors import ConfigError, RefusedError
from hedgerank.core.keys import Keys, uniform
from hedgerank.core.links import from_link, information
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.features.catalogue import ItemId
from hedgerank.features.encoder import Encoder
from hedgerank.features.layout import FACTS
from hedgerank.features.overlay import Overlay
from hedgerank.features.retriever import NO_ITEMS, RECENT, Retriever
from hedgerank.policy.estimators import PART_OF
from hedgerank.scoring.runtime import open_session
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.state.pending import PendingImpressions

RETIRED = "retired/keys"  # of a snapshot's arrays: see `Retriever.retrieve`

_ENCODED = 8192  # rows at a time, so that the work stays in the cache
_RUN = 512
_FEWEST = 4  # fewer rows would take other matrix kernels, which round differently
_LEVELS = np.array(["low", "high"])


@dataclass(frozen=True)
class Scored[Parsed: Rows]:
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
        self._overlay: Overlay | None = None
        self._overlay_lock = threading.Lock()
        self.pending: PendingImpressions | None = None  # only if there is something to explore by
        if any(name.endswith(f".{PART_OF['item']}") for name in self.columns):
            self.pending = PendingImpressions(self.config.serving.wait_minutes, self.newest)
        self._session = open_session(snapshot.graph)
        inputs = [each.name for each in self._session.get_inputs()]
        tables = manifest["graph"]["tables"]
        self._direct = [name for name in inputs if name not in tables]
        self._tables = {
            name: (snapshot.arrays[f"network/tables/{name}/rows"], tables[name])
            for name in inputs
            if name in tables
        }

    @property
    def newest(self) -> int:
        """The time of the newest row that was learned, in epoch milliseconds; 0 if none has one."""
        return self.encoder.history.clock

    @property
    def retriever(self) -> Retriever:
        """Of a model that can recommend, with all that has been observed."""
        retriever = (self._overlay or self.encoder).retriever
        assert retriever is not None
        return retriever

    def score[Parsed: Rows](self, rows: Parsed) -> Scored[Parsed]:
        """Score parsed rows. A position counts only if the rows have one."""
        rows = self.encoder.complete(rows)
        if len(rows) <= _ENCODED:
            return Scored(rows, self.columns_of(rows, self._encode(rows)))
        parts = [self.columns_of(part, self._encode(part)) for part in rows.blocks(_ENCODED)]
        return Scored(rows, concat(parts))

    def observe(self, rows: LoggedRows) -> None:
        """Let outcomes count from now on, in memory only. The snapshot stays as it is.

        An impression with no label is pending, until one with its user and item brings a label.
        """
        with self._overlay_lock:
            self._overlay = self._overlay or Overlay(self.encoder)
            self._overlay.observe(self.encoder.complete(rows))
            if self.pending:
                self._note_pending(self.pending, rows, self._overlay.history.clock)

    def pending_information(self, scored: Scored[Rows], task: str) -> Array:
        """The precision that the pending impressions of each row's item will add to its link, if
        each is as informative as this row would be."""
        assert self.pending is not None
        rows, kind = scored.rows, self.config.kinds[task]
        time = int(rows.time.max()) if rows.time is not None and len(rows.time) else None
        counts = self.pending.counts(rows.features[str(self.config.log.item)], time)
        unit = self.snapshot.manifest["signals"]["uncertainty"]["tasks"][task]["unit"]
        each = information(kind, scored.columns[task] / unit)
        return counts * (each / unit**2 if kind == "real" else each)

    def retrieve(
        self, user: Keys, recent: Keys, excluded: Keys, size: int
    ) -> tuple[list[ItemId], Keys]:
        """The ids and the keys of candidates that are not retired: see `Retriever.retrieve`."""
        retired = self.snapshot.arrays.get(RETIRED, NO_ITEMS)
        with self._overlay_lock:
            retriever = self.retriever
            numbers = retriever.retrieve(user, recent, excluded, retired, size)
            return retriever.catalogue.ids(numbers), retriever.catalogue.keys(numbers)

    def history_of(self, rows: Rows, columns: Sequence[str]) -> Columns:
        """The columns `seen` and `done.TASK`: whether each row's user has had its item, and done
        that with it. There is one entry if all rows share both ids."""
        log, interactions = self.config.log, (self._overlay or self.encoder).history.interactions
        if not (interactions and log.user and log.item):
            raise ConfigError(f'"{columns[0]}" needs [log] to name both `user` and `item`.')
        if self.encoder.notes["exact_keys"]:
            raise RefusedError(
                f'"{columns[0]}" needs to know who has had which item, which this model did not '
                "keep when it was first fitted. Run `fit` again."
            )
        found = interactions.read(
            rows.features[log.user], items := rows.features[log.item], columns
        )
        if RECENT in rows.features and "seen" in found:
            found["seen"] |= (items[:, None] == rows.features[RECENT]).any(axis=1)
        return found

    def item_rates(self, rows: Rows) -> Columns:
        """For each labelled task, a number that rises with the smoothed mean label of each row's
        item as it was saved, and is 0 for an unseen item."""
        vocabulary, item = self.encoder.vocabulary, str(self.config.log.item)
        slots = vocabulary.find(
            rows.features[item] + vocabulary.salts[vocabulary.fields.index(item)]
        )
        rates = self.encoder.history.counters.features(slots)[0].T[1:]
        return dict(zip(self.encoder.layout.labelled, rates, strict=True))

    def columns_of(self, rows: Rows, batch: Batch) -> Columns:
        """The signal columns of complete rows, given their batch."""
        inputs = {
            name: self._noise(rows) if name == "noise" else getattr(batch, name)
            for name in self._direct
        }
        for name, (table, fields) in self._tables.items():
            inputs[name] = batch.gather(table, fields)
        size = len(batch.facts)
        if not self._outputs or not size:
            outputs = np.empty((len(self._outputs), size), np.float32)
        elif size <= _RUN:
            outputs = self._run(inputs, size)
        else:
            parts = (take(inputs, slice(start, start + _RUN)) for start in range(0, size, _RUN))
            outputs = np.hstack([self._run(part, count(part)) for part in parts])
        return self._named(rows, outputs, batch.facts.T)

    def _note_pending(self, pending: PendingImpressions, rows: LoggedRows, clock: int) -> None:
        log, labelled = self.config.log, np.zeros(len(rows), bool)
        for labels in rows.labels.values():
            labelled |= ~np.isnan(labels)
        items, users = rows.features[str(log.item)], rows.viewers(log.user)
        shown, times = np.flatnonzero(rows.impression & ~labelled), None
        if rows.time is not None:
            shown = shown[np.argsort(rows.time[shown], kind="stable")]
            times = rows.time[shown].clip(max=clock)
        pending.add(users[shown], items[shown], times)
        pending.end(users[labelled], items[labelled])

    def _encode(self, rows: Rows) -> Batch:
        if not self._overlay:
            return self.encoder.encode(rows)
        with self._overlay_lock:
            return self._overlay.encode(rows)

    def _run(self, inputs: Columns, size: int) -> Array:
        if size < _FEWEST:
            inputs = {name: array.repeat(_FEWEST, axis=0) for name, array in inputs.items()}
            return self._session.run(None, inputs)[0][:, ::_FEWEST]
        return self._session.run(None, inputs)[0]

    def _noise(self, rows: Rows) -> Array:
        names = (n for n in self.config.feature_names if n not in self.config.features.dense)
        hashed = fingerprints({name: rows.features[name] for name in names}, len(rows))
        return uniform(hashed, self.config.training.seed).astype(np.float32)

    def _named(self, rows: Rows, outputs: Array, facts: Array) -> Columns:
        columns = {
            name: values > 0 if kind == "flag" else values
            for (name, kind), values in zip(self._outputs.items(), outputs, strict=True)
        }
        columns |= dict(zip(FACTS, facts.astype(np.int64, order="C"), strict=True))
        columns["activity"] = _LEVELS.take(columns["activity"])
        for name, task in self.config.tasks.items():
            if task.prediction:
                given = np.broadcast_to(rows.scores[name], outputs.shape[1:])
                columns[name] = given if task.scale == "mean" else from_link(task.kind, given)
        return {name: columns[name] for name in self.columns}
