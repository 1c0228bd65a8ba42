"""The one encoder: `Rows` to the batch that training and scoring both read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.core.keys import MISSING, UNKNOWN, Keys, combine
from hedgerank.core.links import to_link
from hedgerank.core.periods import local_days
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.attributes import Attributes
from hedgerank.features.layout import FACTS, POSITIONS, Layout
from hedgerank.features.parsing import CREATED, Parser
from hedgerank.features.reading import Parsed
from hedgerank.features.scaling import Scaler
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.state.calendar import Calendar
from hedgerank.state.counters import Counters

_LARGEST_LABEL = 1e18  # leaves float32 room to add up many


class Encoder:
    """Vocabulary, scales, history and attributes. Reading changes nothing, so threads can share it.

    `notes` is its JSON state; `notes["described"]` lists for "user" and "item" the columns that are
    looked up when a row leaves them out.
    """

    def __init__(
        self, config: Config, notes: Mapping[str, Any], saved: SavedArrays | None = None
    ) -> None:
        self.config, self.notes, features = config, dict(notes), config.features
        saved, described = saved or SavedArrays(), self.notes["described"]
        self.layout = layout = Layout(config, described)
        optional = [name for names in described.values() for name in names]
        self.parser = Parser(config, optional, self._text_encoder())
        self._crosses = [key for key in layout.history_keys if len(key) > 1]
        self._keyed = [*config.categorical, *("×".join(key) for key in self._crosses)]
        self._history_rows = [self._keyed.index("×".join(key)) for key in layout.history_keys]
        fields = [*self._keyed, *features.tags]
        self.vocabulary = Vocabulary(fields, features.max_ids, saved.under("vocabulary"))
        self._scaler = Scaler(len(features.numeric), saved.get("scales"))
        self._history = Counters([config.kinds[t] for t in layout.labelled], saved.under("history"))
        self._calendar = Calendar(config.activity, saved.under("calendar"))
        self._ids = {role: self._keyed.index(name) for role, name in config.log.ids.items()}
        self.attributes = {
            role: Attributes(
                config.log.ids[role], self._blank(names), features.max_ids, saved.under(role)
            )
            for role, names in described.items()
            if names
        }

    def state(self) -> SavedArrays:
        """What to pass as `saved`, with `notes`, to get this encoder again."""
        size = self.vocabulary.size
        parts = {
            "vocabulary": self.vocabulary.state(),
            "history": self._history.state(size),
            "calendar": self._calendar.state(size),
        } | {role: attributes.state() for role, attributes in self.attributes.items()}
        arrays = SavedArrays.of(parts)
        arrays["scales"] = self._scaler.state
        return arrays

    def complete(self, rows: Parsed) -> Parsed:
        """The rows with what they leave out of their users and items looked up."""
        features = rows.features
        for attributes in self.attributes.values():
            features = features | attributes.looked_up(features)
        return replace(rows, features=features)

    def encode(self, rows: Rows) -> Batch:
        """Complete rows as a batch, as things stand; `layout` says what is in it."""
        keys, size = self._keys(rows), len(rows)
        salts, first_tag = self.vocabulary.salts, len(self._keyed)
        slots = self.vocabulary.find(keys + salts[:first_tag, None])
        tags = [
            self._padded(
                rows.features[name],
                self.vocabulary.find(rows.features[name] + salts[first_tag + n]),
            )
            for n, name in enumerate(self.config.features.tags)
        ]
        return self._batch(rows, size, keys, slots, tags)

    def open(self, today: int, days: tuple[int, int]) -> None:
        """Begin to learn a period that starts `today`, with rows between two days."""
        self.notes["today"] = today
        self._calendar.open(*days)
        self._resize()

    def learn(self, rows: LoggedRows, period: int) -> tuple[LabelledBatch, Array]:
        """Encode a period's rows, giving new ids a slot, and note them for the history.

        Also returns the slots that were evicted to make room.
        """
        given, rows = rows, self.complete(rows)
        keys, admit = self._keys(rows), self.vocabulary.admit
        slots = np.empty(keys.shape, np.int64)
        for field, column in enumerate(keys):
            slots[field] = admit(field, column, period)
        tags = [
            self._padded(rows.features[name], admit(field, rows.features[name].ravel(), period))
            for field, name in enumerate(self.config.features.tags, len(keys))
        ]
        evicted = self._resize()
        self._scaler.fit(self._numeric(rows, len(rows)))
        if rows.weight is not None and not self.notes.get("mean_weight"):
            self.notes["mean_weight"] = float(rows.weight.mean())
        owners = self._owners(keys, slots)
        batch = self._labelled(rows, self._batch(rows, len(rows), keys, slots, tags), owners)
        self._note(batch, owners)
        for role, attributes in self.attributes.items():
            attributes.remember(given.features, self.notes["described"][role], period, given.time)
        return batch, evicted

    def close(self, next_day: int) -> None:
        """Record the period in the history. Scores are then as of the start of `next_day`."""
        self._history.close()
        self._calendar.close()
        self.notes["today"] = next_day

    def _text_encoder(self) -> Any:
        if not (features := self.config.features).text:
            return None
        from hedgerank.features.text import TextEncoder

        pinned = self.notes.get("text_revision")
        text = TextEncoder(features.text_encoder, features.text_dimensions, revision=pinned)
        self.notes["text_revision"] = pinned or text.revision
        return text

    def _blank(self, names: Sequence[str]) -> Columns:
        blanks: Columns = {
            "key": np.full(1, MISSING),
            "tags": np.full((1, 1), MISSING),
            "text": np.zeros((1, self.config.features.text_dimensions), np.float32),
        }
        return {name: blanks.get(self.parser.types[name], np.full(1, np.nan)) for name in names}

    def _resize(self) -> Array:
        evicted = self.vocabulary.evicted()
        self._history.resize(self.vocabulary.size, evicted)
        self._calendar.resize(self.vocabulary.size, evicted)
        return evicted

    def _keys(self, rows: Rows) -> Keys:
        crosses = [reduce(combine, [rows.features[name] for name in key]) for key in self._crosses]
        for key, cross in zip(self._crosses, crosses, strict=True):
            for name in set(key) & set(self.config.log.ids.values()):
                cross *= rows.features[name] != MISSING
        columns = [*(rows.features[name] for name in self.config.categorical), *crosses]
        return _stack(columns, len(rows), np.uint64)

    def _numeric(self, rows: Rows, size: int) -> Array:
        return _stack(
            [rows.features[name] for name in self.config.features.numeric], size, np.float64
        )

    @staticmethod
    def _padded(keys: Keys, slots: Array) -> Array:
        """Tag slots with 0 for padding. No tags at all is a value of its own."""
        real = keys != MISSING
        real[:, 0] |= ~real.any(axis=1)
        return slots.reshape(keys.shape) * real

    def _owners(self, keys: Keys, slots: Array) -> Array:
        """The slots of the history keys. Rows with no id are not one very active user."""
        return slots[self._history_rows] * (keys[self._history_rows] != MISSING)

    def _batch(self, rows: Rows, size: int, keys: Keys, slots: Array, tags: list[Array]) -> Batch:
        width = max((each.shape[1] for each in tags), default=0)
        padded = np.zeros((size, len(tags), width), np.int64)
        for index, each in enumerate(tags):
            padded[:, index, : each.shape[1]] = each
        numbers, facts = self._numbers(rows, size, self._owners(keys, slots))
        given = np.full((size, len(self.config.tasks)), np.nan, np.float32)
        for index, (name, task) in enumerate(self.config.tasks.items()):
            if task.prediction:
                score = rows.scores[name]
                link = to_link(task.kind, score) if task.scale == "mean" else score
                given[:, index] = link.clip(-_LARGEST_LABEL, _LARGEST_LABEL)
        position = np.zeros(size, np.int64)
        if rows.position is not None:
            position += 1 + rows.position.clip(0, POSITIONS - 1).astype(np.int64)
        return Batch(
            slots=np.ascontiguousarray(slots[: self.layout.categorical].T),
            tags=padded,
            numbers=numbers,
            facts=facts,
            given=given,
            position=position,
        )

    def _numbers(self, rows: Rows, size: int, owners: Array) -> tuple[Array, Array]:
        features, ids = self.config.features, self._ids
        numbers = np.empty((len(self.layout.numbers), size), np.float32)
        facts = np.zeros((len(FACTS), size), np.float32)
        at = len(features.numeric)
        if at:
            self._scaler.transform(self._numeric(rows, size), numbers[:at], numbers[at : 2 * at])
        at *= 2
        for name in features.text:
            numbers[at : (at := at + features.text_dimensions)] = rows.features[name].T
        if len(owners):
            out = numbers[at : (at := at + self._history.width * len(owners))]
            views = self._history.features(owners, out.reshape(-1, len(owners), size))
            facts[1] = views[ids["item"]] if "item" in ids else 0
        timed, today = [], self.notes.get("today", 0)
        if "activity" in self.config.facts:
            facts[0], share, facts[3] = self._calendar.activity(owners[ids["user"]], today)
            timed = [share, facts[3]]
        if "item.age" in self.config.facts:
            facts[2] = self._age(rows, owners[ids["item"]], today)
            timed.insert(min(1, len(timed)), 0.3 * np.log1p(facts[2]))
        for row, values in zip(numbers[at:], timed, strict=True):
            row[:] = values
        return np.ascontiguousarray(numbers.T), np.ascontiguousarray(facts.T)

    def _age(self, rows: Rows, items: Array, today: int) -> Array:
        age = self._calendar.age(items, today)
        if CREATED not in rows.features:
            return age
        known = np.isfinite(rows.features[CREATED])
        created = local_days(
            np.where(known, rows.features[CREATED], 0).astype(np.int64), self.config.log.timezone
        )
        return np.where(known, np.maximum(0, today - created), age)

    def _labelled(self, rows: LoggedRows, batch: Batch, owners: Array) -> LabelledBatch:
        labels = np.full((len(rows), len(self.config.tasks)), np.nan, np.float32)
        for index, name in enumerate(self.config.tasks):
            if (label := rows.labels.get(name)) is not None:
                labels[:, index] = label.clip(-_LARGEST_LABEL, _LARGEST_LABEL)
        labels[~rows.impression] = np.nan
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        return LabelledBatch(
            **vars(batch),
            impression=rows.impression,
            labels=labels,
            weight=(weight / (self.notes.get("mean_weight") or 1)).astype(np.float32),
            ids=owners[: len(self._ids)].T,
            time=rows.time,
            request=None if rows.request_id is None else rows.requests(self.config.log.user),
            trial=rows.trial,
        )

    def _note(self, batch: LabelledBatch, owners: Array) -> None:
        shown = batch.impression
        owners = np.where(shown, owners, UNKNOWN)
        labelled = [list(self.config.tasks).index(name) for name in self.layout.labelled]
        self._history.note(owners, batch.labels.T[labelled], batch.weight)
        if batch.time is not None:
            user, item = (
                owners[self._ids[r]] if r in self._ids else None for r in ("user", "item")
            )
            self._calendar.note(user, item, local_days(batch.time, self.config.log.timezone))


def _stack(columns: Sequence[Array], size: int, dtype: type) -> Array:
    stacked: Array = np.empty((len(columns), size), dtype)
    for row, column in zip(stacked, columns, strict=True):
        row[:] = column
    return stacked
