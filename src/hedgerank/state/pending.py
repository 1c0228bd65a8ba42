"""Impressions that have been served, and whose outcomes the model has not learned yet.

An upper confidence bound that moves only when outcomes are learned sends every user to the same
uncertain item until then. `explore` therefore counts these impressions as evidence on its way.
"""

import threading
from collections import Counter, OrderedDict
from itertools import repeat, takewhile
from time import monotonic

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING, Keys, combine

_MOST = 100_000  # pairs that wait for feedback, and as many that have had it: 40 MB in all


class PendingImpressions:
    """Counts them for each item, once for each user. Threads may share it.

    Its clock is the newest time that it was given, and runs on from there with the machine's.

    Args:
        wait_minutes: How long an impression with no feedback counts.
        now: The clock at the start, in epoch milliseconds.
        most: How many pairs of a user and an item it holds of each kind. Beyond that the oldest go.
    """

    PLACES = 10  # only so many of a ranking's first places are likely to be seen

    def __init__(self, wait_minutes: float, now: int = 0, most: int = _MOST) -> None:
        self._wait, self._most = 60_000 * wait_minutes, most
        self._newest, self._newest_since = now, monotonic()
        self._waiting = OrderedDict[int, tuple[int, float]]()  # by pair: its item and its deadline
        self._answered = OrderedDict[int, int]()  # by pair: its item
        self._counts = Counter[int]()  # by item
        self._lock = threading.Lock()

    def add(self, users: Keys, items: Keys, times: Array | int | None = None) -> None:
        """Count impressions, unless that user and item count already.

        Args:
            users: A key for each impression. Where there is no user, give the request's key.
            items: A key for each impression.
            times: When they were served, in epoch milliseconds and in order; None for now.
        """
        with self._lock:
            served = np.broadcast_to(self._now() if times is None else times, len(items)).tolist()
            if served and times is not None and max(served) > self._newest:
                self._newest, self._newest_since = max(served), monotonic()
            now = self._now()
            self._drop_waiting(len(self._overdue(now)))
            for (pair, item), time in zip(_pairs(users, items), served, strict=True):
                is_new = pair not in self._waiting and pair not in self._answered
                if is_new and item != MISSING and time + self._wait > now:
                    self._waiting[pair] = item, time + self._wait
                    self._counts[item] += 1
            self._drop_waiting(len(self._waiting) - self._most)

    def keep(self, users: Keys, items: Keys) -> None:
        """These have had feedback that the next update will learn, so they count until then."""
        with self._lock:
            for pair, item in _pairs(users, items):
                if self._waiting.pop(pair, None):
                    self._answered[pair] = item
            while len(self._answered) > self._most:
                item = self._answered.popitem(last=False)[1]
                if len(self._counts) > 2 * self._most:  # else its count can outlive the pair
                    self._uncount(item)

    def end(self, users: Keys, items: Keys) -> None:
        """Stop counting impressions whose outcomes have been learned."""
        with self._lock:
            for pair, item in _pairs(users, items):
                if self._waiting.pop(pair, None) or self._answered.pop(pair, None):
                    self._uncount(item)

    def counts(self, items: Keys, time: int | None = None) -> Array:
        """How many are pending for each item, now or as of a later time."""
        with self._lock:
            now, keys = self._now(), items.tolist()
            self._drop_waiting(len(self._overdue(now)))
            counts = np.fromiter(map(self._counts.get, keys, repeat(0)), np.float64, len(keys))
            if time is not None and (overdue := Counter(self._overdue(time))):
                counts -= [overdue[key] for key in keys]
            return counts

    def _now(self) -> float:
        return self._newest + 1000 * (monotonic() - self._newest_since)

    def _overdue(self, time: float) -> list[int]:
        """The items of the oldest pairs, as far as their wait is over by a time."""
        return [item for item, _ in takewhile(lambda e: e[1] <= time, self._waiting.values())]

    def _drop_waiting(self, oldest: int) -> None:
        for _ in range(oldest):
            item, _ = self._waiting.popitem(last=False)[1]
            self._uncount(item)

    def _uncount(self, item: int) -> None:
        self._counts[item] -= 1
        if not self._counts[item]:
            del self._counts[item]


def _pairs(users: Keys, items: Keys) -> zip[tuple[int, int]]:
    return zip(combine(users, items).tolist(), items.tolist(), strict=True)
