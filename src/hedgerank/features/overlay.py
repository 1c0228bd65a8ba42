"""A saved encoder with the events since its save."""

import time
from dataclasses import replace

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.batches import Batch
from hedgerank.core.keys import Keys
from hedgerank.core.rows import LoggedRows
from hedgerank.features.encoder import Encoder
from hedgerank.features.retriever import task_bits
from hedgerank.state.outcomes import Outcomes, RowKeys

_DAY = 86_400_000
_NO_PERIOD = 0  # earlier than any, so that a new id evicts no learned one


class Overlay(Encoder):
    """Has its own copy of the history and the vocabulary, within the caps that those have.

    A new id gets counters and posteriors at once. It has no embedding until the next update.
    """

    def __init__(self, saved: Encoder) -> None:
        vars(self).update(vars(saved))
        self._saved, self.vocabulary = saved, saved.vocabulary.copy()
        self.history = saved.history.copy()
        self._shares_retriever = True  # until an event is observed, which `replay` never does

    def observe(self, rows: LoggedRows) -> None:
        """Learn complete rows' outcomes at once, as of their times.

        A row with no time, or one more than a day ahead of both the model and the present, counts
        as of the newest time so far.
        """
        history = self.history
        newest = max(history.clock, 1)  # never 0, which would pass the limit on floods
        times = np.full(len(rows), newest) if rows.time is None else rows.time
        sound = times <= max(1000 * time.time(), self._saved.history.clock) + _DAY
        history.clock = int(times.max(initial=history.clock, where=sound))
        keys = self._row_keys(rows, self._own_numbers(rows, len(rows)), self._admit)
        outcomes = self._events(rows, keys, np.where(sound, times, history.clock))
        history.update(outcomes)
        self._move_retriever(rows, outcomes)

    def replay(self, rows: LoggedRows, as_of: Array) -> Batch:
        """Encode complete rows as a server would, had each outcome been sent when known."""
        assert rows.time is not None
        numbers = self._own_numbers(rows, len(rows))
        keys, readings = (
            self._row_keys(rows, numbers, self._admit),
            self.history.readings(len(rows)),
        )
        outcomes = self._events(rows, keys, self._known_at(rows, rows.time))
        requests = rows.requests(self.config.log.user)
        resumed = np.flatnonzero(self.history.replay(keys, as_of, requests, outcomes, readings))
        self._saved.history.read(keys, resumed, as_of[resumed], readings)
        return self._batch(rows, keys, self._tag_slots(keys.tags), numbers, readings)

    def _move_retriever(self, rows: LoggedRows, outcomes: Outcomes) -> None:
        if not self.retriever:
            return
        if self._shares_retriever:
            self.retriever, self._shares_retriever = self.retriever.copy(), False
        self.retriever.list_items(rows)
        happened = outcomes.seen if self.config.log.of_events else self._engaged(outcomes)
        done = task_bits(outcomes.labels)
        # As in training, popularity fades after each event of a log that has no times.
        times = outcomes.time if self.config.log.time else np.zeros(len(rows), np.int64)
        if rows.time is None:
            self.retriever.traffic.popularity.end_moment()
        self.retriever.traffic.add(self.retriever.events(rows, times, done, happened))

    def _events(self, rows: LoggedRows, keys: RowKeys, known_at: Array) -> Outcomes:
        """A row with no label was shown and is pending: it is no view until its outcome comes.

        No event weighs more than a learned row has, or else one could do the work of a flood.
        """
        if heaviest := self.notes.get("heaviest_weight") or self.notes.get("mean_weight"):
            weight = np.ones(len(rows)) if rows.weight is None else rows.weight
            rows = replace(rows, weight=np.minimum(weight, heaviest))
        outcomes = self._outcomes(rows, keys, known_at)
        if self.config.log.of_events:
            return outcomes
        return replace(outcomes, counted=outcomes.seen & ~np.isnan(outcomes.labels).all(axis=1))

    def _admit(self, keys: Keys) -> Array:
        slots = self._slots(keys)
        for field in map(self.layout.keyed.index, self.layout.history_keys):
            self.vocabulary.admit(field, keys[:, field], _NO_PERIOD, slots[:, field])
        self.history.resize(self.vocabulary.size, self.vocabulary.evicted())
        return slots

    def _learned(self, slots: Array) -> Array:
        return slots * (slots < self._saved.vocabulary.size)
