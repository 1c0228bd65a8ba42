"""The encoder while it learns a log, period by period."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array, fingerprints
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.core.keys import MISSING, UNKNOWN, Keys, combine, uniform
from hedgerank.core.periods import local_days
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.encoder import Encoder, without_padding
from hedgerank.features.labels import label_matrices
from hedgerank.state.history import History, Readings
from hedgerank.state.outcomes import NO_CLOCK, Outcomes, RowKeys
from hedgerank.state.prior_search import PriorSearch, SampledRows

# A live model reads the state of the period's start for this share of its visits, so that it still
# ranks well when no events reach it.
_STALE_SHARE = 0.25
_VISIT = 30 * 60_000
_DAY = 86_400_000


class LearningEncoder(Encoder):
    """For each period call `begin`, `open`, `learn` with each chunk, and `close`; last, `finish`.

    Outcomes move the history as they come, while rows read a copy from the start of their period.
    Rows of a live model, which must come in the order of time, read the history itself.
    """

    def __init__(
        self, config: Config, notes: Mapping[str, Any], saved: SavedArrays | None = None
    ) -> None:
        super().__init__(config, notes, saved := saved or SavedArrays())
        self.parser.keeps_item_ids = self.retriever is not None
        self._search = PriorSearch(saved.under("search"), live=bool(config.live))
        self._at_start: History | None = None
        self._period, self._latest = 0, 0  # its number, and the time after which a row is a stray

    def state(self) -> SavedArrays:
        return SavedArrays(super().state() | SavedArrays.of({"search": self._search.state()}))

    def begin(self, rows: int) -> None:
        """Get ready for a period with so many rows."""
        if self.history.posteriors:
            self._search.before_period(rows, self.history.posteriors)

    def open(self, today: int, days: tuple[int, int]) -> None:
        """Begin a period that starts `today`, with rows between two days. Only with times."""
        self.notes["today"], self._latest = today, (max(today, days[1]) + 2) * _DAY
        self.calendar.open(*days)

    def pieces(self, rows: LoggedRows) -> Iterator[LoggedRows]:
        """A chunk in the pieces that `learn` takes."""
        yield rows

    def learn(self, rows: LoggedRows, period: int) -> tuple[LabelledBatch, Array]:
        """Encode some of a period's rows, giving new ids a slot, and learn their outcomes.

        Also returns the slots that were evicted to make room.
        """
        given, rows = rows, self.complete(rows)
        self._period, self._at_start = period, self._at_start or self.history.copy()
        numbers, keys, tag_slots, evicted = self._admit_rows(rows)
        self._at_start.resize(self.vocabulary.size, evicted)
        times = self._sound_times(rows)
        known_at = self._known_at(rows, times) if self.config.live else times
        outcomes = self._outcomes(rows, keys, known_at)
        readings, stale = self._read_and_learn(rows, times, outcomes, self._at_start)
        batch = self._labelled(
            rows, self._batch(rows, keys, tag_slots, numbers, readings), outcomes, stale
        )
        if self.retriever:
            self.retriever.learn_impressions(rows, times, self._engaged(outcomes))
        self._note_days(rows, outcomes)
        self._remember_attributes(given)
        return batch, evicted

    def encode_candidates(self, rows: Rows) -> Batch:
        """Rows of the period that have no outcomes, as of its start."""
        return self.encode(self.complete(rows), self._at_start)

    def close(self, next_day: int) -> None:
        """End the period. Scores are then as of the start of `next_day`."""
        self.history.close()
        self.calendar.close()
        self.notes["today"], self._at_start = next_day, None

    def finish(self) -> None:
        """Learn the outcomes that were not yet known at the time of the last row."""
        self.history.release()
        if self.retriever:
            self.retriever.forget_noted()

    def seed_posteriors(self) -> None:
        """Start the posteriors of users and items from their counters."""
        counters, posteriors = self.history.counters, self.history.posteriors
        assert posteriors is not None
        posteriors.scale_by(counters.moments)
        for field, column in enumerate(self.config.log.ids.values()):
            keys, slots = self.vocabulary.members(field)
            posteriors.seed(column, keys, *np.hsplit(counters.counts[slots, 1:], 2))

    def _admit_rows(self, rows: LoggedRows) -> tuple[Array, RowKeys, Array, Array]:
        """The numbers, keys and tags' slots of complete rows, and the slots that were evicted."""
        if rows.weight is not None:
            self._note_weights(rows.weight)
        self.scaler.fit(self._numeric(rows, len(rows)))
        numbers = self._own_numbers(rows, len(rows))
        keys = self._row_keys(rows, numbers, self._admit)
        tag_slots = self._admit_tags(keys.tags)
        evicted = self.vocabulary.evicted()
        for part in (self.history, self.calendar):
            part.resize(self.vocabulary.size, evicted)
        return numbers, keys, tag_slots, evicted

    def _note_weights(self, weights: Array) -> None:
        """The mean of the first weights stays the unit of all."""
        notes = self.notes
        notes["mean_weight"] = notes.get("mean_weight") or float(weights.mean())
        notes["heaviest_weight"] = float(weights.max(initial=notes.get("heaviest_weight", 0)))

    def _admit(self, keys: Keys) -> Array:
        slots = self._slots(keys)
        for field in range(keys.shape[1]):
            self.vocabulary.admit(field, keys[:, field], self._period, slots[:, field])
        return slots

    def _admit_tags(self, tags: Keys) -> Array:
        slots, first = np.zeros(tags.shape, np.int64), len(self.layout.keyed)
        for field in range(tags.shape[1]):
            given = self.vocabulary.admit(first + field, tags[:, field].ravel(), self._period)
            slots[:, field] = given.reshape(len(tags), -1)
        return without_padding(tags, slots)

    def _sound_times(self, rows: LoggedRows) -> Array:
        """The rows' times, which move the clock. One that is dated far ahead does not."""
        if rows.time is None:
            return np.zeros(len(rows), np.int64)
        history, sound = self.history, rows.time < self._latest
        history.clock = int(rows.time.max(initial=history.clock, where=sound & rows.impression))
        return np.where(sound, rows.time, history.clock)

    def _read_and_learn(
        self, rows: LoggedRows, times: Array, outcomes: Outcomes, at_start: History
    ) -> tuple[Readings, Array | None]:
        """What each row reads, and `LabelledBatch.stale`."""
        history, user, size = self.history, self.config.log.user, len(times)
        history.counters.note(outcomes)
        numbers = (
            np.arange(size, dtype=np.uint64) + times.view(np.uint64) + np.uint64(self._period << 40)
        )
        users = np.where(outcomes.keys[:, 0], outcomes.keys[:, 0], numbers) if user else numbers
        if history.posteriors:
            history.posteriors.scale_by(history.counters.moments_so_far)
            self._sample(outcomes, times, uniform(users))
        readings = history.readings(size)
        if not self.config.live:
            at_start.read(outcomes, np.arange(size), NO_CLOCK, readings)
            history.update(outcomes)
            return readings, None
        resumed = history.replay(outcomes, times, rows.requests(user), outcomes, readings)
        visits = combine(users, (times // _VISIT).view(np.uint64))
        stale = resumed | (uniform(visits) < _STALE_SHARE)
        at_start.read(outcomes, np.flatnonzero(stale), times[stale], readings)
        return readings, stale

    def _sample(self, outcomes: Outcomes, times: Array, draws: Array) -> None:
        if len(rows := np.flatnonzero(outcomes.counted & (draws <= self._search.share))):
            outcomes, period = outcomes.take(rows), np.full(len(rows), self._period)
            live = self.config.live
            asked, released = (times[rows], outcomes.time) if live else (period, period + 1)
            self._search.add(
                SampledRows(**vars(outcomes), asked=asked, released=released, draw=draws[rows])
            )

    def _labelled(
        self, rows: LoggedRows, batch: Batch, outcomes: Outcomes, stale: Array | None
    ) -> LabelledBatch:
        labels, changes = outcomes.labels, None
        if rows.learned_labels or labels.shape[1] < len(self.config.tasks):
            labels, learned = label_matrices(rows, list(self.config.tasks))
            changes = np.nan_to_num(labels - learned) if rows.learned_labels else None
            labels[~np.isnan(learned)] = np.nan
        return LabelledBatch(
            **vars(batch),
            impression=rows.impression,
            labels=labels,
            label_changes=changes,
            row_key=self._served_keys(rows),
            weight=outcomes.weight,
            ids=self._id_slots(outcomes),
            time=rows.time,
            request=None if rows.request_id is None else rows.requests(self.config.log.user),
            trial=rows.trial,
            stale=stale,
        )

    def _served_keys(self, rows: LoggedRows) -> Keys | None:
        """A hash of each served row's request and of what that request said of it."""
        if rows.served is None or rows.request_id is None:
            return None
        types, described = self.parser.types, self.parser.described
        names = [n for n in types if types[n] in ("key", "number") and n not in described]
        given = {name: rows.features[name] for name in names}
        return np.where(rows.served, fingerprints(given | {"@request": rows.request_id}), MISSING)

    def _id_slots(self, keys: RowKeys) -> Array:
        ids = len(self.config.log.ids)
        return keys.slots[:, :ids] * (keys.keys[:, :ids] != MISSING)

    def _note_days(self, rows: LoggedRows, keys: RowKeys) -> None:
        if rows.time is not None:
            slots = np.where(rows.impression, self._id_slots(keys).T, UNKNOWN)
            ids = dict(zip(self.config.log.ids, slots, strict=True))
            days = local_days(rows.time, self.config.log.timezone)
            self.calendar.note(ids.get("user"), ids.get("item"), days)

    def _remember_attributes(self, rows: LoggedRows) -> None:
        if rows.learned_labels:  # a correction's values are older than its time
            rows = rows.take(rows.impression)
        for role, attributes in self.attributes.items():
            names = self.notes["described"][role]
            attributes.remember(rows.features, names, self._period, rows.time, served=rows.served)
