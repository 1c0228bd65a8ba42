"""The one encoder: parsed `Rows` to the `Batch` that training and scoring both read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.batches import Batch
from hedgerank.core.keys import MISSING, Keys, combine
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.attributes import Attributes
from hedgerank.features.history_inputs import HistoryInputs
from hedgerank.features.labels import given_links, label_matrices, positions
from hedgerank.features.layout import Layout
from hedgerank.features.parsing import Parser
from hedgerank.features.retriever import Retriever
from hedgerank.features.scaling import Scaler
from hedgerank.features.vectors import saved_projections
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.state.calendar import Calendar
from hedgerank.state.counters import Counters, mean_and_spread
from hedgerank.state.history import History, Readings
from hedgerank.state.interactions import Interactions
from hedgerank.state.outcomes import NO_CLOCK, Outcomes, RowKeys
from hedgerank.state.posteriors import Posteriors

_LONGEST_WAIT = 30 * 86_400  # seconds from a row until its outcome is complete


class Encoder:
    """Vocabulary, scales, attributes and history. Encoding changes nothing, so threads share it.

    Args:
        config: The model's.
        notes: Its state as JSON. Under "described", they list for "user" and "item" the features
            that are looked up when a row leaves them out.
        saved: What `state` gave, or nothing.
    """

    def __init__(
        self, config: Config, notes: Mapping[str, Any], saved: SavedArrays | None = None
    ) -> None:
        self.config, features, saved = config, config.features, saved or SavedArrays()
        self.notes = {"exact_keys": False, "posteriors": True, "catalogue": True, **notes}
        described = self.notes["described"]
        self._vectors = saved.under("vectors")
        projections = saved_projections(features, self._vectors)
        self.layout = layout = Layout(
            config,
            described,
            vectors={name: each.dimensions for name, each in projections.items()},
            posteriors=self.notes["posteriors"],
        )
        optional = [name for names in described.values() for name in names]
        text, exact_keys = self._text_encoder(), self.notes["exact_keys"]
        self.parser = Parser(config, optional, text, projections=projections, exact_keys=exact_keys)
        fields = [*map("×".join, layout.keyed), *features.tags]
        self.vocabulary = Vocabulary(fields, features.max_ids, saved.under("vocabulary"))
        self.scaler = Scaler(len(features.numeric), saved.get("scales"))
        self.calendar = Calendar(config.activity, saved.under("calendar"))
        self.attributes = {
            role: Attributes(
                config.log.ids[role],
                {name: self.parser.unknown(name, 1) for name in names},
                features.max_ids,
                saved.under(role),
            )
            for role, names in described.items()
            if names
        }
        self._history_inputs = HistoryInputs(config, layout, self.calendar)
        self._lengths = np.array([features.numeric.index(n) for n in layout.lengths], np.int64)
        self.history = self._history(saved.under("history"))
        self.retriever: Retriever | None = None
        if (
            self.notes["catalogue"]
            and config.log.item
            and not self.parser.predictions
            and config.tasks
        ):
            self.retriever = Retriever(config, saved.under("retriever"))

    def state(self) -> SavedArrays:
        """What to pass as `saved`, with `notes`, to get this encoder again."""
        size = self.vocabulary.size
        parts = {
            "vocabulary": self.vocabulary.state(),
            "vectors": self._vectors,
            "history": self.history.state(size),
            "calendar": self.calendar.state(size),
            "retriever": self.retriever.state() if self.retriever else {},
        }
        arrays = SavedArrays.of(parts | {r: each.state() for r, each in self.attributes.items()})
        arrays["scales"] = self.scaler.state
        return arrays

    def complete[Parsed: Rows](self, rows: Parsed) -> Parsed:
        """The rows with what they leave out of their users and items looked up."""
        features = rows.features
        for attributes in self.attributes.values():
            features = features | attributes.looked_up(features)
        return rows if features is rows.features else replace(rows, features=features)

    def encode(self, rows: Rows, history: History | None = None) -> Batch:
        """Complete rows as a batch, by the history as it stands or by an older copy."""
        size, history = len(rows), history or self.history
        numbers = self._own_numbers(rows, size)
        keys = self._row_keys(rows, numbers, self._slots)
        readings = history.readings(size)
        history.read(keys, np.arange(size), self._times(rows), readings)
        batch = self._batch(rows, keys, self._tag_slots(keys.tags), numbers, readings)
        if self.retriever and (width := self.layout.from_events):
            times = self._times(rows) if self.config.live else 0
            usual_task = int(history.counters.moments[1].argmax())
            self.retriever.describe(rows, times, usual_task, batch.numbers[:, -width:])
        return batch

    def context_of(self, rows: Rows) -> Columns:
        """The features of some rows that do not describe the item."""
        of_item = {self.config.log.item, *self.notes["described"].get("item", ())}
        return {name: column for name, column in rows.features.items() if name not in of_item}

    def _times(self, rows: Rows) -> Array | int:
        """As of when the state is read. Only a live model's scores depend on the time."""
        if not self.config.live:
            return NO_CLOCK
        return self.history.clock if rows.time is None else rows.time

    def _own_numbers(self, rows: Rows, size: int) -> Array:
        """A batch's numbers, with those that come from the rows alone filled in."""
        features = self.config.features
        numbers = np.empty((size, len(self.layout.numbers)), np.float32)
        self.scaler.transform(self._numeric(rows, size), numbers)
        at = 2 * len(features.numeric)
        for name, dimensions in self.layout.dense.items():
            numbers[:, at : (at := at + dimensions)] = rows.features[name]
        return numbers

    def _numeric(self, rows: Rows, size: int) -> Array:
        numeric = np.empty((len(self.config.features.numeric), size))
        for index, name in enumerate(self.config.features.numeric):
            numeric[index] = rows.features[name]
        return numeric

    def _row_keys(self, rows: Rows, numbers: Array, slots_of: Callable[[Keys], Array]) -> RowKeys:
        size, features, keyed = len(numbers), rows.features, self.layout.keyed
        keys = np.empty((size, len(keyed)), np.uint64)
        for column, names in enumerate(keyed):
            keys[:, column] = features[names[0]] if len(names) == 1 else self._cross(rows, names)
        lists = [features[name] for name in self.config.features.tags]
        tags = np.zeros((size, len(lists), max([1, *(each.shape[1] for each in lists)])), np.uint64)
        for field, each in enumerate(lists):
            tags[:, field, : each.shape[1]] = each
        lengths = numbers.take(self._lengths, axis=1)
        return RowKeys(keys=keys, slots=slots_of(keys), tags=tags, lengths=lengths)

    def _cross(self, rows: Rows, names: Sequence[str]) -> Keys:
        """The key of several columns together; MISSING if one of them is a missing id."""
        cross = reduce(combine, [rows.features[name] for name in names])
        for name in names:
            if name in (self.config.log.user, self.config.log.item):
                cross = cross * (rows.features[name] != MISSING)
        return cross

    def _slots(self, keys: Keys) -> Array:
        return self.vocabulary.find(keys + self.vocabulary.salts[: keys.shape[1]])

    def _tag_slots(self, tags: Keys) -> Array:
        if not tags.size:
            return tags.view(np.int64)
        slots = self.vocabulary.find(tags + self.vocabulary.salts[-tags.shape[1] :, None])
        return without_padding(tags, slots)

    def _batch(
        self, rows: Rows, keys: RowKeys, tag_slots: Array, numbers: Array, readings: Readings
    ) -> Batch:
        """Completes the numbers with what the history and the calendar say."""
        size, today = len(numbers), self.notes.get("today", 0)
        slots = self._learned(keys.slots[:, : self.layout.categorical])
        facts = self._history_inputs.write(rows, slots, readings, today, numbers)
        return Batch(
            slots=slots,
            tags=tag_slots,
            numbers=numbers,
            facts=facts,
            given=given_links(self.config, rows, size),
            position=positions(rows, size),
            explained=self._history_inputs.explained(readings),
        )

    def _learned(self, slots: Array) -> Array:
        """The slots by which the per-id tables are read."""
        return np.ascontiguousarray(slots)

    def _outcomes(self, rows: LoggedRows, keys: RowKeys, known_at: Array) -> Outcomes:
        labels, learned = label_matrices(rows, self.layout.labelled)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        return Outcomes(
            **vars(keys),
            time=known_at.astype(np.int64),
            labels=labels,
            learned=learned,
            weight=(weight / (self.notes.get("mean_weight") or 1)).astype(np.float32),
            seen=rows.impression.copy(),
            counted=rows.impression.copy(),
        )

    def _engaged(self, outcomes: Outcomes) -> Array:
        """Which impressions retrieval takes for events: those above the first task's mean label."""
        mean = mean_and_spread(self.history.counters.moments_so_far)[0][0]
        return outcomes.seen & (outcomes.labels[:, 0] > mean)

    def _known_at(self, rows: LoggedRows, times: Array) -> Array:
        """When a live model learns each outcome of a log: always later than the row's own time."""
        assert self.config.live is not None
        after = 0 if rows.after is None else np.nan_to_num(rows.after).clip(0, _LONGEST_WAIT)
        wait = np.rint(1000 * (after + self.config.live.delay)).astype(np.int64)
        return times + np.maximum(1, wait)

    def _history(self, saved: SavedArrays) -> History:
        config, layout, log = self.config, self.layout, self.config.log
        most_bytes = config.state.max_megabytes << 20
        counters = Counters(
            [config.kinds[task] for task in layout.labelled],
            [layout.keyed.index(key) for key in layout.history_keys],
            [log.user in key for key in layout.history_keys],
            saved.under("counters"),
        )
        posteriors = interactions = None
        if layout.posteriors:
            posteriors = Posteriors(layout.posteriors, most_bytes, saved.under("posteriors"))
        if log.user and log.item:
            interactions = Interactions(layout.labelled, most_bytes, saved.under("interactions"))
        nothing = Outcomes.none(
            len(layout.keyed), len(config.features.tags), len(layout.lengths), len(layout.labelled)
        )
        return History(counters, posteriors, interactions, nothing, saved)

    def _text_encoder(self) -> Any:
        if not (features := self.config.features).text:
            return None
        from hedgerank.features.text import TextEncoder

        pinned = self.notes.get("text_revision")
        text = TextEncoder(features.text_encoder, features.text_dimensions, revision=pinned)
        self.notes["text_revision"] = pinned or text.revision
        return text


def without_padding(tags: Keys, slots: Array) -> Array:
    """The slots of [n, fields, width] tags, with 0 for padding. No tags is a value of its own."""
    real = tags != MISSING
    real[:, :, 0] |= ~real.any(axis=2)
    return slots * real
