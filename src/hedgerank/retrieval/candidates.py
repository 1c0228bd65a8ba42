"""Choosing a user's candidates, at a cost that does not grow with the catalogue."""

import math
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compilable, compiled, subroutine
from hedgerank.core.keys import UNKNOWN, Keys
from hedgerank.retrieval.affinity import AFTER_NEAR, NEAR, WIDE, Affinity, enter, gather
from hedgerank.state.lists import ITEM, LENGTH
from hedgerank.state.popularity import ARRIVALS, HALF_LIVES, LEADERS, USERS
from hedgerank.state.traffic import TrafficArrays

CANDIDATES = 320  # for a request, unless it needs more

_RELATED = 3  # sources that go by co-occurrence
_SOURCES = _RELATED + 2 + len(HALF_LIVES)
_ROUNDS_PER_ARRIVAL = 4


class Shortlist(NamedTuple):
    """Room for choosing candidates."""

    items: Array  # the candidates
    related: Array  # [sources that go by co-occurrence, depth]: each one's best items, in order
    scores: Array  # of those

    @classmethod
    def of(cls, size: int) -> Self:
        """Room for so many candidates."""
        shape = _RELATED, size // _RELATED
        return cls(np.zeros(size, np.int64), np.zeros(shape, np.int32), np.zeros(shape, np.float32))


@compiled
def retrieve(
    traffic: TrafficArrays,
    affinity: Affinity,
    shortlist: Shortlist,
    user: int,
    recent: Array,
    excluded: Array,
    keys: Keys,
    retired: Keys,
) -> int:
    """`gather` for a user with some `recent` items, and `choose` none of the `excluded` ones."""
    gather(traffic, affinity, user, recent, 0, 0)
    for item in excluded:
        affinity.taken[enter(affinity, np.int32(item))] = True
    return choose(traffic, affinity, shortlist, keys, retired)


@subroutine
def choose(
    traffic: TrafficArrays, affinity: Affinity, shortlist: Shortlist, keys: Keys, retired: Keys
) -> int:
    """Fill the shortlist, likelier items first, and give its length.

    The sources take turns: related items by three measures, the user's own, the most popular at
    each half-life, and the newest. None is taken whose key, in `keys`, is in sorted `retired`.
    """
    _rank_related(traffic, affinity, shortlist)
    (chosen, related, _), popularity = shortlist, traffic.popularity
    history, owned = affinity.history.pool[ITEM], affinity.history.heads[0, LENGTH]
    count, arrivals, depth = 0, popularity.tally[ARRIVALS], 0
    deepest = max(LEADERS, related.shape[1], owned)
    while arrivals or depth < deepest:
        for source in range(_SOURCES):
            item = np.int32(UNKNOWN)
            if source < _RELATED:
                item = related[source, depth] if depth < related.shape[1] else item
            elif source == _RELATED:
                item = history[owned - 1 - depth] if depth < owned else item
            elif source < _SOURCES - 1:
                leaders = popularity.leaders[source - _RELATED - 1]
                item = np.int32(leaders[depth]) if depth < LEADERS else item
            elif arrivals and (depth % _ROUNDS_PER_ARRIVAL == 0 or depth >= deepest):
                arrivals -= 1
                item = np.int32(popularity.arrivals[arrivals])
            if item == UNKNOWN or (len(retired) and _is_among(keys[item], retired)):
                continue
            entry = enter(affinity, item)
            if not affinity.taken[entry]:
                affinity.taken[entry], chosen[count] = True, item
                count += 1
                if count == len(chosen):
                    return count
        depth += 1
    return count


@subroutine
def _rank_related(traffic: TrafficArrays, affinity: Affinity, shortlist: Shortlist) -> None:
    """The best items by co-occurrence with the latest few, by its cosine, and with all of them."""
    (_, related, scores), popular, sums = shortlist, traffic.popularity.items, affinity.sums
    for source in range(_RELATED):
        for place in range(related.shape[1]):
            related[source, place], scores[source, place] = UNKNOWN, 0
    for entry in range(1, affinity.size[0]):
        if affinity.taken[entry]:
            continue
        item = affinity.items[entry]
        root = math.sqrt(np.float32(popular[item, USERS] + 5))
        measures = (
            sums[entry, NEAR] + np.float32(10) * sums[entry, AFTER_NEAR],
            sums[entry, NEAR] / root,
            sums[entry, WIDE] / math.sqrt(root),
        )
        for source in range(_RELATED):
            if measures[source] > scores[source, -1]:
                _insert(related[source], scores[source], item, measures[source])


@compilable
def _insert(items: Array, scores: Array, item: int, score: float) -> None:
    """Put an item in its place among falling scores. The last one drops out."""
    place, size = 0, len(scores)
    for index in range(size):  # counting is vectorised, and so is faster than a search
        place += scores[index] >= score
    for index in range(size - 1 - place):
        to = np.uint32(size - 1 - index)
        items[to], scores[to] = items[to - np.uint32(1)], scores[to - np.uint32(1)]
    items[place], scores[place] = item, score


@compilable
def _is_among(key: np.uint64, ordered: Keys) -> bool:
    first, last = 0, len(ordered) - 1
    while first < last:
        middle = (first + last) // 2
        first, last = (middle + 1, last) if ordered[middle] < key else (first, middle)
    return bool(ordered[first] == key)
