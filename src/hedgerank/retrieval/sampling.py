"""Replaying a log of events into lists to learn: what a user chose, among what was retrieved."""

import math
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.batches import LIST_SIZE
from hedgerank.core.compiled import compilable, compiled, subroutine
from hedgerank.core.keys import UNKNOWN, Keys, mix
from hedgerank.retrieval.affinity import Affinity, gather, workspace
from hedgerank.retrieval.candidates import CANDIDATES, Shortlist, choose
from hedgerank.retrieval.numbers import OF_USER, describe_item, describe_user
from hedgerank.state.traffic import (
    MOST_A_DAY,
    Events,
    Traffic,
    TrafficArrays,
    add_events,
    events_that_day,
)

_MOST_POSITIVES = 8  # in a list
_LISTS_A_DAY = 64  # for one user, so that a bot teaches the ranker little
_USER_NUMBERS = len(OF_USER)
_READ, _ADDED, _LISTS = range(3)  # the places of `progress`


class SampledLists(NamedTuple):
    """Each list has a request's positives, then its negatives, then any padding."""

    events: Array  # [lists]: the first event of its request
    items: Array  # [lists, LIST_SIZE]
    done: Array  # [lists, LIST_SIZE]: a bit for each task for which the item is a positive
    log_size: Array  # [lists, LIST_SIZE]: of the stratum that a row stands for; −∞ for padding
    numbers: Array  # [lists, LIST_SIZE, numbers]

    @classmethod
    def room(cls, lists: int, numbers: int) -> Self:
        """Room for so many lists, with so many numbers in each row."""
        shape = lists, LIST_SIZE
        return cls(
            events=np.zeros(lists, np.int64),
            items=np.zeros(shape, np.int64),
            done=np.zeros(shape, np.int64),
            log_size=np.full(shape, -np.inf, np.float32),
            numbers=np.zeros((*shape, numbers), np.float32),
        )


def sample_lists(
    traffic: Traffic, events: Events, moments: Array, tasks: Array, seeds: Keys, numbers: int
) -> SampledLists:
    """Learn events, and just before each moment's, make lists for some of its requests.

    A request is one user's events of one moment. It gives no list if none of its items was
    retrieved, or nothing else was.

    Args:
        traffic: The state, which the events move.
        events: In the order of their moments, and within one, of their users.
        moments: Of each event.
        tasks: For the first event of each request, a bit for each task that its list is to teach.
        seeds: For each event, the seed of its draws.
        numbers: How many numbers a row has.
    """
    lists = SampledLists.room(int(np.count_nonzero(tasks)), numbers)
    room = workspace(), Shortlist.of(CANDIDATES), np.zeros(CANDIDATES, np.int64)
    progress = np.zeros(3, np.int64)
    while not _replay(
        traffic.arrays, events.arrays(), (moments, tasks, seeds), room, lists, progress
    ):
        traffic.make_room()
    return SampledLists(*(array[: progress[_LISTS]] for array in lists))


@compiled
def _replay(
    traffic: TrafficArrays,
    events: tuple[Array, ...],
    requests: tuple[Array, Array, Keys],
    room: tuple[Affinity, Shortlist, Array],
    lists: SampledLists,
    progress: Array,
) -> bool:
    """Go on from `progress`. Returns False if the traffic needs more room first."""
    users, items, times, done, _ = events
    (moments, tasks, seeds), (affinity, shortlist, answers) = requests, room
    most_a_day = _LISTS_A_DAY if traffic.timed else MOST_A_DAY
    while progress[_ADDED] < len(users):
        first = progress[_READ]
        while first < len(users) and moments[first] == moments[progress[_ADDED]]:
            user, time, end = users[first], times[first], first + 1
            while (
                end < len(users) and user and (users[end], moments[end]) == (user, moments[first])
            ):
                end += 1
            if tasks[first] and events_that_day(traffic.days, user, time) < most_a_day:
                gather(traffic, affinity, user, items[:0], 0, time)
                count = choose(traffic, affinity, shortlist, seeds[:0], seeds[:0])
                candidates, at = shortlist.items[:count], progress[_LISTS]
                _find_answers(candidates, items[first:end], done[first:end], tasks[first], answers)
                size = _draw(candidates, answers, seeds[first], lists, at)
                if size:
                    _describe(traffic, affinity, time, lists.items[at, :size], lists.numbers[at])
                    lists.events[at], progress[_LISTS] = first, at + 1
            progress[_READ] = first = end
        progress[_ADDED] = add_events(traffic, events, progress[_ADDED], progress[_READ])
        if progress[_ADDED] < progress[_READ]:
            return False
    return True


@compilable
def _find_answers(candidates: Array, items: Array, done: Array, tasks: int, answers: Array) -> None:
    """Give each candidate a bit for each of the `tasks` that the request did with it."""
    for rank in range(len(candidates)):
        answers[rank] = 0
    for event in range(len(items)):
        for rank in range(len(candidates) if items[event] != UNKNOWN else 0):
            answers[rank] |= done[event] & tasks if candidates[rank] == items[event] else 0


@subroutine
def _draw(candidates: Array, answers: Array, seed: np.uint64, lists: SampledLists, at: int) -> int:
    """Fill list `at` with some positives, and with a negative from each stratum of the rest.

    Strata are runs of ranks that grow longer further down, so most negatives are hard ones.
    Returns the number of rows, or 0 if there is no list to make. `candidates` is overwritten.
    """
    positives = 0
    for rank in range(len(candidates)):
        positives += answers[rank] != 0
    negatives, kept = len(candidates) - positives, min(positives, _MOST_POSITIVES)
    if not positives or not negatives:
        return 0
    strata = min(negatives, LIST_SIZE - kept)
    spare, row, others = negatives - strata, 0, 0
    for rank in range(len(candidates)):
        if not answers[rank]:
            candidates[others], others = candidates[rank], others + 1
        elif _below(seed, LIST_SIZE + rank, positives - rank + others) < kept - row:
            stratum = 0
            while stratum < strata - 1 and _start(stratum + 1, strata, spare) <= others:
                stratum += 1
            size = _start(stratum + 1, strata, spare) - _start(stratum, strata, spare)
            lists.items[at, row], lists.done[at, row] = candidates[rank], answers[rank]
            lists.log_size[at, row], row = math.log(size), row + 1
    for stratum in range(strata):
        start = _start(stratum, strata, spare)
        size = _start(stratum + 1, strata, spare) - start
        lists.items[at, row] = candidates[start + _below(seed, stratum, size)]
        lists.log_size[at, row], row = math.log(size), row + 1
    return row


@compilable
def _start(stratum: int, strata: int, spare: int) -> int:
    """The first rank of a stratum, when there are `spare` more negatives than strata."""
    return stratum + spare * stratum**2 // strata**2


@compilable
def _below(seed: np.uint64, draw: int, limit: int) -> int:
    """A random whole number from 0 up to `limit`, which is left out."""
    return int(np.int64(mix(seed + np.uint64(draw)) % np.uint64(limit)))


@subroutine
def _describe(
    traffic: TrafficArrays, affinity: Affinity, time: int, items: Array, numbers: Array
) -> None:
    describe_user(traffic, affinity, time, numbers[0])
    for row in range(len(items)):
        for column in range(_USER_NUMBERS):
            numbers[row, column] = numbers[0, column]
        describe_item(traffic, affinity, items[row], time, numbers[row])
