"""The first stage of the two-stage peer: candidates and their features, as of each request.

One compiled pass takes events and requests in order of time. It keeps every pair of items that
occur within `WINDOW` events of one user.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.peers.event_logs import Integers, coded, distinct

Floats = NDArray[np.float64]

WINDOW = 10
DISCOUNT = 0.7  # of each earlier one of the user's latest items
POPULAR, RELATED, OWN = 30, 50, 50  # candidates for each half-life and each relation, and repeats
MOST_CANDIDATES = 4 * POPULAR + 3 * RELATED + OWN
FEATURES = (
    *("popularity_0", "popularity_1", "popularity_2", "popularity_3", "age"),
    *("co_occurrence", "cosine", "followed"),
    *("own_count", "own_time_since", "own_events_since", "user_events", "user_time_since"),
)


class Candidates(NamedTuple):
    """The candidates of all requests, one request after another."""

    items: Integers
    features: NDArray[np.float32]
    sizes: Integers


class _Log(NamedTuple):
    """Events in order of time. `previous` is the user's event before each, or -1."""

    users: Integers
    items: Integers
    times: Integers
    previous: Integers


class _State(NamedTuple):
    """What the events so far have left. The pairs are laid out as the rows of a sparse matrix."""

    rates: Floats  # of decay, for each half-life
    popularity: Floats  # [half-life, item]: log Σ exp(rate × time), which only ever grows
    most_popular: Integers  # [half-life, POPULAR], best first; -1 for none
    counts: Floats
    first_time: Integers
    last_event: Integers  # of each user
    row_starts: Integers
    neighbours: Integers
    together: Floats
    followed: Floats


def retrieve(
    events: pl.DataFrame, requests: pl.DataFrame, half_lives: Floats
) -> tuple[Candidates, pl.Series]:
    """The candidates of requests that are in order of time, and the id of each item's code."""
    users, catalogue = distinct(events["user"]), distinct(events["item"])
    events = events.sort("time", maintain_order=True)
    previous = events.with_row_index().select(pl.col("index").cast(int).shift().over("user"))
    start = events["time"][0]
    log = _Log(
        coded(events["user"], users),
        coded(events["item"], catalogue),
        (events["time"].cast(int) - start).to_numpy().copy(),
        previous.to_series().fill_null(-1).to_numpy().copy(),
    )
    pairs = _pairs(log, len(catalogue))
    state = _State(
        rates=np.log(2) / half_lives,
        popularity=np.full((len(half_lives), len(catalogue)), -np.inf),
        most_popular=np.full((len(half_lives), POPULAR), -1),
        counts=np.zeros(len(catalogue)),
        first_time=np.zeros(len(catalogue), np.int64),
        last_event=np.full(len(users) + 1, -1),  # the last one is any unknown user's
        row_starts=pairs.indptr.astype(np.int64),
        neighbours=pairs.indices.astype(np.int64),
        together=np.zeros(pairs.nnz),
        followed=np.zeros(pairs.nnz),
    )
    times = (requests["time"].cast(int) - start).to_numpy().copy()
    return Candidates(*_replay(log, state, coded(requests["user"], users), times)), catalogue


def _pairs(log: _Log, items: int) -> sparse.csr_array:
    """A place for every pair of the whole log. Until a pair occurs, its counts are 0."""
    pairs = sparse.csr_array((items, items), dtype=bool)
    later = earlier = np.arange(len(log.items))
    for _ in range(WINDOW):
        earlier = log.previous[earlier]
        later, earlier = later[earlier >= 0], earlier[earlier >= 0]
        cells = (log.items[earlier], log.items[later])
        pairs += sparse.csr_array((np.ones(len(later), bool), cells), (items, items))
    return (pairs + pairs.T).sorted_indices()


@njit(cache=True)
def _replay(
    log: _Log, state: _State, users: Integers, times: Integers
) -> tuple[Integers, NDArray[np.float32], Integers]:
    items = np.empty(len(users) * MOST_CANDIDATES, np.int64)
    features = np.empty((len(items), len(FEATURES)), np.float32)
    sizes = np.zeros(len(users), np.int64)
    related, own = np.zeros((3, len(state.counts))), np.zeros((3, len(state.counts)))
    event = row = 0
    for request, time in enumerate(times):
        while event < len(log.times) and log.times[event] < time:
            _count(log, state, event)
            event += 1
        last = state.last_event[users[request]]
        neighbours = _relate(log, state, last, related)
        had, user_events = _recall(log, last, time, own)
        found = np.concatenate((state.most_popular.ravel(), had[:OWN]))
        for relation in range(3):
            found = np.concatenate((found, _best(neighbours, related[relation], RELATED)))
        for item in np.unique(found[found >= 0]):
            items[row], values = item, features[row]
            for index, rate in enumerate(state.rates):
                values[index] = state.popularity[index, item] - rate * time
            values[4] = time - state.first_time[item]
            for index in range(3):
                values[5 + index] = related[index, item]
                values[8 + index] = own[index, item] if own[0, item] else np.nan
            values[11], values[12] = user_events, time - log.times[last] if last >= 0 else np.nan
            row, sizes[request] = row + 1, sizes[request] + 1
        related[:, neighbours], own[:, had] = 0, 0
    return items[:row], features[:row], sizes


@njit(cache=True)
def _count(log: _Log, state: _State, event: int) -> None:
    item, time = log.items[event], log.times[event]
    if not state.counts[item]:
        state.first_time[item] = time
    state.counts[item] += 1
    state.last_event[log.users[event]] = event
    for index, rate in enumerate(state.rates):
        popularity = state.popularity[index]
        popularity[item] = np.logaddexp(popularity[item], rate * time)
        _promote(state.most_popular[index], popularity, item)
    earlier = event
    for between in range(WINDOW):
        earlier = log.previous[earlier]
        if earlier < 0:
            break
        if log.items[earlier] != item:
            forward = _place(state, log.items[earlier], item)
            state.together[_place(state, item, log.items[earlier])] += 1
            state.together[forward] += 1
            state.followed[forward] += 1 / (1 + between)


@njit(cache=True)
def _place(state: _State, item: int, neighbour: int) -> int:
    start, end = state.row_starts[item], state.row_starts[item + 1]
    return start + np.searchsorted(state.neighbours[start:end], neighbour)


@njit(cache=True)
def _promote(best: Integers, scores: Floats, item: int) -> None:
    """Keep a list of the best items in order after one item's score has grown."""
    if best[-1] >= 0 and scores[item] < scores[best[-1]]:
        return
    place = 0
    while place < len(best) - 1 and best[place] != item:
        place += 1
    while place and (best[place - 1] < 0 or scores[best[place - 1]] < scores[item]):
        best[place] = best[place - 1]
        place -= 1
    best[place] = item


@njit(cache=True)
def _relate(log: _Log, state: _State, event: int, related: Floats) -> Integers:
    """Fill in each item's three relations to the user's latest items, and list those with any."""
    found = []
    for back in range(WINDOW):
        if event < 0:
            break
        item, event = log.items[event], log.previous[event]
        weight = DISCOUNT**back / np.sqrt(state.counts[item] + 1)
        for place in range(state.row_starts[item], state.row_starts[item + 1]):
            if state.together[place]:
                neighbour = state.neighbours[place]
                if not related[0, neighbour]:
                    found.append(neighbour)
                related[0, neighbour] += weight * state.together[place]
                if back == 0:
                    related[2, neighbour] = state.followed[place] / state.counts[item]
    for neighbour in found:
        related[1, neighbour] = related[0, neighbour] / np.sqrt(state.counts[neighbour] + 5)
    return np.array(found, np.int64)


@njit(cache=True)
def _recall(log: _Log, event: int, time: int, own: Floats) -> tuple[Integers, int]:
    """Fill in the user's count and recency for each item. Gives those items, the latest first."""
    had, events = [], 0
    while event >= 0:
        item, events = log.items[event], events + 1
        if not own[0, item]:
            had.append(item)
            own[1, item], own[2, item] = time - log.times[event], events
        own[0, item] += 1
        event = log.previous[event]
    return np.array(had, np.int64), events


@njit(cache=True)
def _best(items: Integers, scores: Floats, count: int) -> Integers:
    items = items[scores[items] > 0]
    return items if len(items) <= count else items[np.argpartition(-scores[items], count)[:count]]
