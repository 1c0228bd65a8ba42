"""The encoder while it learns a log of events, which it turns into lists of candidates."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LIST_SIZE, LabelledBatch
from hedgerank.core.errors import ConfigError
from hedgerank.core.keys import Keys, combine, uniform
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.learning import LearningEncoder
from hedgerank.features.retriever import Retriever, task_bits
from hedgerank.retrieval.sampling import SampledLists, sample_lists
from hedgerank.state.counters import mean_and_spread
from hedgerank.state.outcomes import Outcomes

_ALL_LEARNED = 2048  # requests of a task; after n of them, the share learned is √(this / n)
_REQUESTS = 2048  # in a batch, about
_MOST_AT_ONCE = 8192  # requests of one time that are learned
_FEWEST_REPEATS, _CONSTANT = 200, 0.98  # to tell that a feature describes the item


def learning_encoder(
    config: Config, notes: Mapping[str, Any], saved: SavedArrays
) -> LearningEncoder:
    """The encoder that learns a config's kind of log."""
    return (EventEncoder if config.log.of_events else LearningEncoder)(config, notes, saved)


class EventEncoder(LearningEncoder):
    """A batch holds lists: the items of a request, among others that were retrieved just before.

    Only the events themselves move the state. Chunks must come in the order of time, and the
    events of one time in one chunk. With no times, each event is a request of its own.
    """

    @property
    def _retriever(self) -> Retriever:
        assert self.retriever is not None
        return self.retriever

    def pieces(self, rows: LoggedRows) -> Iterator[LoggedRows]:
        """See `LearningEncoder`."""
        if not self.history.counters.moments.any():  # in the model's first period
            self._check_context(rows)
        if rows.time is not None:
            rows = rows.take(np.lexsort((rows.features[str(self.config.log.user)], rows.time)))
        cuts = np.arange(0, len(rows), int(_REQUESTS / _share(self._retriever.counted)))
        if rows.time is not None:
            cuts = np.unique(np.searchsorted(rows.time, rows.time[cuts]))
        return (rows.take(slice(start, end)) for start, end in pairwise([*cuts, len(rows)]))

    def learn(self, rows: LoggedRows, period: int) -> tuple[LabelledBatch, Array]:
        """See `LearningEncoder`."""
        self._period = period
        self._remember_attributes(rows)
        rows = self.complete(rows)
        _, keys, _, evicted = self._admit_rows(rows)
        times = self._sound_times(rows)
        moments = times if rows.time is not None else np.arange(1, len(rows) + 1)
        outcomes = self._outcomes(rows, keys, moments + 1)
        self.history.counters.note(outcomes)
        counts = self._retriever.counted * mean_and_spread(self.history.counters.moments_so_far)[0]
        done = task_bits(outcomes.labels)
        self._retriever.list_noted(rows)
        events = self._retriever.events(rows, times, done, rows.impression)
        first = np.uint64(self._retriever.counted + (self.config.training.seed << 32) % (1 << 63))
        seeds = combine(outcomes.keys[:, 0], first + np.arange(len(rows), dtype=np.uint64))
        tasks = _tasks_to_learn(events.users, moments, done, counts, seeds)
        lists = sample_lists(
            self._retriever.traffic, events, moments, tasks, seeds, self.layout.from_events
        )
        order = np.argsort(seeds[lists.events])  # so that a step has lists of many users
        lists = SampledLists(*(array.take(order, axis=0) for array in lists))
        self._note_days(rows, keys)
        return self._encode_lists(rows, lists, moments, outcomes), evicted

    def _encode_lists(
        self, events: LoggedRows, lists: SampledLists, moments: Array, outcomes: Outcomes
    ) -> LabelledBatch:
        """Also lets the counters learn the events, each after the lists of its time."""
        owners, log_size = lists.events.repeat(LIST_SIZE), lists.log_size.ravel()
        shared = {name: column[owners] for name, column in self.context_of(events).items()}
        items = {str(self.config.log.item): self._retriever.catalogue.keys(lists.items.ravel())}
        rows, size = self.complete(Rows(features=shared | items)), len(owners)
        numbers = self._own_numbers(rows, size)
        numbers[:, -self.layout.from_events :] = lists.numbers.reshape(
            size, self.layout.from_events
        )
        keys, readings = self._row_keys(rows, numbers, self._slots), self.history.readings(size)
        self.history.learn_between(keys, moments[owners], outcomes, readings)
        is_real, done = np.isfinite(log_size), lists.done.reshape(-1, 1)
        labels = (done >> np.arange(len(self.config.tasks)) & 1).astype(np.float32)
        taught = np.bitwise_or.reduce(lists.done, axis=1).repeat(LIST_SIZE)[:, None]
        is_taught = (taught >> np.arange(len(self.config.tasks)) & 1) > 0
        # An item that the request had for another task was not drawn as a negative for this one.
        labels[~(is_taught & is_real[:, None] & ((labels > 0) | (done == 0)))] = np.nan
        return LabelledBatch(
            **vars(self._batch(rows, keys, self._tag_slots(keys.tags), numbers, readings)),
            impression=is_real,
            labels=labels,
            weight=outcomes.weight[owners] * is_real,
            ids=self._id_slots(keys),
            time=None if events.time is None else events.time[owners],
            log_size=log_size,
        )

    def _check_context(self, rows: LoggedRows) -> None:
        """A feature of the chosen item, taken for context, would give the answer away."""
        log = self.config.log
        items = rows.features[str(log.item)]
        order = np.argsort(items, kind="stable")
        pairs = np.flatnonzero(items[order[1:]] == items[order[:-1]])
        for name, column in self.context_of(rows).items():
            if name == log.user or len(pairs) < _FEWEST_REPEATS:
                continue
            same_item = _alike(column, order[pairs], order[pairs + 1])
            other_item = _alike(column, order, np.roll(order, len(order) // 2))
            if 1 - same_item < (1 - _CONSTANT) * (1 - other_item):
                raise ConfigError(
                    f'"{name}" is the same in every event of an item, so it is not known before '
                    "the item is chosen. List it in `of_item` in [features]."
                )


def _share(requests: Array | int) -> Array:
    """Of a task's requests, the share that is learned once it has had so many."""
    return np.sqrt(_ALL_LEARNED / np.maximum(requests, _ALL_LEARNED))


def _tasks_to_learn(users: Array, moments: Array, done: Array, counts: Array, seeds: Keys) -> Array:
    """For the first event of each request, a bit for each of its tasks that is drawn."""
    is_first = np.append(True, (np.diff(users) != 0) | (np.diff(moments) != 0)) | (users == 0)
    firsts, tasks = np.flatnonzero(is_first), np.zeros(len(users), np.int64)
    _, moment, at_once = np.unique(moments[firsts], return_inverse=True, return_counts=True)
    requests = counts * len(firsts) / len(users)
    shares = np.minimum(_share(requests), _MOST_AT_ONCE / at_once[moment, None])
    drawn = task_bits(uniform(seeds[firsts])[:, None] < shares)
    tasks[firsts] = np.bitwise_or.reduceat(done, firsts) & drawn
    return tasks


def _alike(column: Array, rows: Array, others: Array) -> float:
    """The share of pairs of rows in which a column has one value, or is missing in both."""
    first, second = (np.nan_to_num(column[each]).reshape(len(rows), -1) for each in (rows, others))
    return float((first == second).all(axis=1).mean())
