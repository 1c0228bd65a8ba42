"""The numbers by which a model of events ranks an item for a user. Most are between 0 and 2."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, compiled, subroutine
from hedgerank.retrieval import affinity as sums_of
from hedgerank.retrieval.affinity import Affinity, entry_of, gather
from hedgerank.state import recent_items
from hedgerank.state.lists import ITEM, LENGTH
from hedgerank.state.popularity import ALL_TIME, ARRIVED, EVENTS, HALF_LIVES, LATEST, USERS
from hedgerank.state.recent_items import DONE, HABIT, SECOND, VISIT, VISITS, faded, second_of
from hedgerank.state.traffic import WINDOW, TrafficArrays

# How long ago something was is a ramp from 1 to 0 between each two of these seconds, on a log
# scale. So a gap that is shorter or longer than any in the log reads like the log's own extremes.
_SPANS = {"moment": 1, "minutes": 120, "hour": 3600, "day": 86_400, "months": 64 * 86_400}
_RAMPS = tuple(pairwise(map(math.log, _SPANS.values())))
_WITHIN = [f"within_{span}" for span in list(_SPANS)[1:]]

OF_USER = (
    *("items", "repeats", "last_popularity", "mean_popularity", "mean_trend"),
    *(f"active_{span}" for span in _WITHIN),
)
OF_ITEM = (
    *(f"popularity_{half_life:.0f}" for half_life in HALF_LIVES),
    *("repeats", "events_since_first", "events_since_last"),
)
_OF_PAIR = (
    *("near", "near_cosine", "wide", "wide_cosine", "strongest_cosine", "shares", "support"),
    *("with_last", "after_last", "after_near"),
    *("had", "events", "visits", "habit", "latest", "items_since"),
    *(f"had_{span}" for span in _WITHIN),
)
_ITEM_AT, _RELATED_AT = len(OF_USER), len(OF_USER) + len(OF_ITEM)
_OWN_AT = _RELATED_AT + _OF_PAIR.index("had")
_DONE_AT = _RELATED_AT + len(_OF_PAIR)
_SLOW = HALF_LIVES.index(10_000)


def of_pair(tasks: Sequence[str]) -> list[str]:
    """The names of the numbers that follow those of the user and the item."""
    return [*_OF_PAIR, *(f"done_{task}" for task in tasks)]


@compiled
def describe_rows(
    traffic: TrafficArrays,
    affinity: Affinity,
    requests: tuple[Array, Array, Array],
    done: int,
    items: Array,
    order: Array,
    numbers: Array,
) -> None:
    """Write each row's numbers, going in an `order` that keeps a request's rows together.

    `requests` has the rows' users, times and recent items. An array with one entry stands for all
    rows. For `done`, see `gather`.
    """
    users, times, recent = requests
    previous = -1
    for row in order:
        user, time = users[min(row, len(users) - 1)], times[min(row, len(times) - 1)]
        if previous < 0 or _differ(requests, row, previous):
            gather(traffic, affinity, user, recent[min(row, len(recent) - 1)], done, time)
            describe_user(traffic, affinity, time, numbers[row])
        else:
            for column in range(_ITEM_AT):
                numbers[row, column] = numbers[previous, column]
        describe_item(traffic, affinity, items[min(row, len(items) - 1)], time, numbers[row])
        previous = row


@subroutine
def describe_user(traffic: TrafficArrays, affinity: Affinity, time: int, numbers: Array) -> None:
    """Write the first of a row's numbers, `OF_USER`, after `gather`."""
    pool, length = affinity.history.pool, affinity.history.heads[0, LENGTH]
    popular, unit = traffic.popularity.items, traffic.popularity.unit
    for column in range(_ITEM_AT):
        numbers[column] = 0
    if not length:
        return
    events = visits = 0
    for index in range(length):
        events, visits = events + pool[recent_items.EVENTS, index], visits + pool[VISITS, index]
    numbers[0], numbers[1] = _log1p(length) / 3, _log1p((events + visits) / (2 * length) - 1)
    numbers[2] = _log1p(popular[pool[ITEM, length - 1], USERS]) / 4
    latest = min(length, WINDOW) if traffic.timed else length
    for item in pool[ITEM, length - latest : length]:
        numbers[3] += _log1p(popular[item, USERS]) / (4 * latest)
        numbers[4] += popular[item, _SLOW] / unit[_SLOW] / (1 + popular[item, ALL_TIME]) / latest
    _write_ramps(second_of(time) - pool[SECOND, length - 1], numbers, 5)


@subroutine
def describe_item(
    traffic: TrafficArrays, affinity: Affinity, item: int, time: int, numbers: Array
) -> None:
    """Write the rest of a row's numbers, after `gather`."""
    popular, unit = traffic.popularity.items[item], traffic.popularity.unit
    for rate in range(len(HALF_LIVES)):
        numbers[_ITEM_AT + rate] = _log1p(2 * popular[rate] / unit[rate]) / 3
    at, now = _ITEM_AT + len(HALF_LIVES), 1 + traffic.popularity.tally[EVENTS]
    numbers[at] = _log1p((popular[ALL_TIME] - popular[USERS]) / (popular[USERS] + 2))
    numbers[at + 1] = _log1p((now - popular[ARRIVED]) / 100) / 4
    numbers[at + 2] = _log1p((now - popular[LATEST]) / 10) / 4
    for column in range(_RELATED_AT, len(numbers)):
        numbers[column] = 0
    entry = entry_of(affinity, np.int32(item))
    if entry:
        _write_related(affinity.sums[entry], popular[USERS], numbers)
        if affinity.own[entry]:
            _write_own(affinity, affinity.own[entry] - 1, time, numbers)


@compilable
def _write_related(sums: Array, users: float, numbers: Array) -> None:
    at, per_root = _RELATED_AT, 1 / math.sqrt(users + 5)
    numbers[at] = _log1p(10 * sums[sums_of.NEAR]) / 3
    numbers[at + 1] = _log1p(50 * sums[sums_of.NEAR] * per_root) / 3
    numbers[at + 2] = _log1p(sums[sums_of.WIDE]) / 2
    numbers[at + 3] = _log1p(5 * sums[sums_of.WIDE] * per_root) / 2
    numbers[at + 4] = _log1p(10 * math.sqrt(sums[sums_of.SQUARES]) * per_root)
    numbers[at + 5] = _log1p(10 * sums[sums_of.SHARES]) / 2
    numbers[at + 6] = _log1p(sums[sums_of.SUPPORT]) / 2
    numbers[at + 7] = _log1p(sums[sums_of.WITH_LAST]) / 2
    numbers[at + 8] = _log1p(2 * sums[sums_of.AFTER_LAST]) / 2
    numbers[at + 9] = _log1p(100 * sums[sums_of.AFTER_NEAR]) / 2


@compilable
def _write_own(affinity: Affinity, index: int, time: int, numbers: Array) -> None:
    pool, at = affinity.history.pool, _OWN_AT
    since = affinity.history.heads[0, LENGTH] - 1 - index
    seconds = second_of(time) - pool[SECOND, index]
    numbers[at] = 1
    numbers[at + 1] = _log1p(min(1000, pool[recent_items.EVENTS, index] - 1)) / 2
    numbers[at + 2] = _log1p(pool[VISITS, index] - 1)
    numbers[at + 3] = _log1p(2 * faded(pool[HABIT, index], seconds) / VISIT)
    numbers[at + 4], numbers[at + 5] = 1 / (1 + since), _log1p(since) / 3
    _write_ramps(seconds, numbers, at + 6)
    for task in range(len(numbers) - _DONE_AT):
        numbers[_DONE_AT + task] = pool[DONE, index] >> task & 1


@compilable
def _write_ramps(seconds: int, numbers: Array, at: int) -> None:
    logged = _log1p(max(0, seconds - 1))
    for ramp in range(len(_RAMPS)):
        start, end = _RAMPS[ramp]
        numbers[at + ramp] = max(0.0, min(1.0, (end - logged) / (end - start) - 1e-6))


@compilable
def _log1p(value: float) -> float:
    """In single precision, which is faster and all that the network reads."""
    return math.log(np.float32(1 + value))


@compilable
def _differ(requests: tuple[Array, Array, Array], row: int, other: int) -> bool:
    users, times, recent = requests
    differ = len(users) > 1 and users[row] != users[other]
    differ |= len(times) > 1 and times[row] != times[other]
    for index in range(recent.shape[1] if len(recent) > 1 else 0):
        differ |= recent[row, index] != recent[other, index]
    return bool(differ)
