"""All that past outcomes say about keys, behind the one `replay` that training and serving call."""

import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.saved import SavedArrays
from hedgerank.state.counters import Counters
from hedgerank.state.floods import FloodGuard
from hedgerank.state.interactions import Interactions
from hedgerank.state.key_set import KeySet
from hedgerank.state.outcomes import NO_READS, Outcomes, RowKeys, Schedule
from hedgerank.state.posteriors import Posteriors
from hedgerank.state.waiting import WaitingOutcomes

_REMEMBERED_REQUESTS = 4_000_000
_EVER = np.iinfo(np.int64).max  # a time by which every outcome is known


class Readings(NamedTuple):
    """Room for what the history says of some rows."""

    counters: Array  # [n, 1 + tasks, counted keys]
    views: Array  # [n, counted keys]
    posteriors: Array  # [n, outputs]


class History:
    """The counters, the posteriors and the interactions, and outcomes that are not yet known.

    Args:
        counters: Of views and labels.
        posteriors: None if there are none.
        interactions: None unless the log has users and items, which are then the first two keys.
        nothing: No outcomes, in the shape that they have.
        saved: Of what `state` gave, this reads "clock" and "waiting".
    """

    def __init__(
        self,
        counters: Counters,
        posteriors: Posteriors | None,
        interactions: Interactions | None,
        nothing: Outcomes,
        saved: SavedArrays,
    ) -> None:
        self.counters, self.posteriors, self.interactions = counters, posteriors, interactions
        self.clock = int(saved["clock"][0]) if "clock" in saved else 0  # the newest time, or 0
        self._nothing, self._no_excess = nothing, np.zeros(0, bool)
        waiting = saved.under("waiting")
        self._waiting = WaitingOutcomes(Outcomes(**waiting) if waiting else nothing)
        self._floods: FloodGuard | None = None
        self._requests: KeySet | None = None

    def state(self, slots: int) -> SavedArrays:
        """The arrays of every part, for a vocabulary with so many slots."""
        waiting, _ = self._waiting.split(_EVER, self._nothing)
        arrays = SavedArrays.of(
            {
                "counters": self.counters.state(slots),
                "posteriors": self.posteriors.state() if self.posteriors else {},
                "interactions": self.interactions.state() if self.interactions else {},
                "waiting": vars(waiting) if waiting else {},
            }
        )
        arrays["clock"] = np.array([self.clock])
        return arrays

    def copy(self) -> Self:
        """A history that goes its own way from here."""
        other = copy.copy(self)
        other.counters, other._floods, other._requests = self.counters.copy(), None, None
        other.posteriors = self.posteriors and self.posteriors.copy()
        other.interactions = self.interactions and self.interactions.copy()
        return other

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self.counters.resize(size, evicted)
        if len(evicted):
            self._waiting = self._waiting.without_slots(evicted)

    def read(self, rows: RowKeys, which: Array, times: Array | int, readings: Readings) -> None:
        """Read some of the rows, as of these times. It changes nothing."""
        self._run(rows, Schedule.reading(which, times), self._nothing, self._no_excess, readings)

    def update(self, outcomes: Outcomes) -> None:
        """Learn outcomes now, in the order given."""
        self._learn(self._nothing, NO_READS, outcomes, self.readings(0))

    def replay(
        self, rows: RowKeys, as_of: Array, requests: Keys, outcomes: Outcomes, readings: Readings
    ) -> Array:
        """Read each row after learning the outcomes that are known by the time of its request.

        Calls must come in the order of time. Outcomes that are known only later wait for the next
        call, or for `release`.

        Returns:
            Which rows belong to a request of an earlier call. What was read for those may hold
            the request's own outcomes, so read them again from an older copy.
        """
        resumed = np.zeros(len(as_of), bool)
        if (named := requests != MISSING).any():
            self._requests = self._requests or KeySet(_REMEMBERED_REQUESTS)
            distinct, which = np.unique(requests, return_inverse=True)
            first = np.full(len(distinct), as_of.max())
            np.minimum.at(first, which, as_of)
            as_of = np.where(named, first[which], as_of)
            resumed = self._requests.has(distinct)[which] & named
            self._requests.add(distinct)
        known, self._waiting = self._waiting.split(as_of.max(), outcomes)
        self.learn_between(rows, as_of, known, readings)
        return resumed

    def learn_between(
        self, rows: RowKeys, as_of: Array, outcomes: Outcomes, readings: Readings
    ) -> None:
        """Learn all of some outcomes, which are in order, and read each row when its time comes."""
        self._learn(rows, Schedule.in_time(as_of, outcomes.time), outcomes, readings)

    def release(self) -> None:
        """Learn the outcomes that still wait, as of the newest time so far at the latest."""
        waiting, self._waiting = self._waiting.split(_EVER, self._nothing)
        self.update(replace(waiting, time=waiting.time.clip(max=self.clock)))

    def close(self) -> None:
        """End a period."""
        self.counters.close()
        self._floods = self._requests = None

    def readings(self, rows: int) -> Readings:
        """Room for so many rows."""
        keys, tasks = self.counters.shape
        return Readings(
            np.empty((rows, 1 + tasks, keys), np.float32),
            np.empty((rows, keys), np.float32),
            np.empty((rows, self.posteriors.layout.width if self.posteriors else 0), np.float32),
        )

    def _learn(
        self, rows: RowKeys, schedule: Schedule, outcomes: Outcomes, readings: Readings
    ) -> None:
        excess = np.zeros(len(outcomes), bool)
        if self.interactions:
            users, items = outcomes.keys[:, 0], outcomes.keys[:, 1]
            self.interactions.add(users, items, outcomes.seen, outcomes.labels)
            self._floods = self._floods or FloodGuard()
            moves = outcomes.counted | ~np.isnan(outcomes.labels).all(axis=1)  # or is a correction
            watched = moves & (outcomes.time != 0)
            excess = self._floods.excess(users * watched, items, outcomes.time)
        self._run(rows, schedule, outcomes, excess, readings)

    def _run(
        self, rows: RowKeys, schedule: Schedule, outcomes: Outcomes, excess: Array, into: Readings
    ) -> None:
        self.counters.replay(rows, schedule, outcomes, excess, into.counters, into.views)
        if self.posteriors:
            self.posteriors.replay(rows, schedule, outcomes, excess, into.posteriors)
