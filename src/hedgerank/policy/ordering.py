"""From final scores to an order: sorting, then pinned places, then limits."""

from collections.abc import Sequence

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import MISSING, Keys
from hedgerank.policy.candidates import Candidates, Mask, Scores
from hedgerank.policy.step import Step
from hedgerank.policy.steps.limit import Limit
from hedgerank.policy.steps.pin import Pin

type _Counts = dict[np.uint64, int]  # how many of the placed candidates have each key

_FREE = -1  # a place that no candidate has taken


def ordered(
    candidates: Candidates, kept: Mask, steps: Sequence[tuple[Step, Mask]]
) -> tuple[Array, Array, Mask | None]:
    """Put the kept candidates in their final order.

    Args:
        candidates: With their final scores.
        kept: Those to order.
        steps: Each step with the candidates that it applies to. Only pins and limits count.

    Returns:
        The candidates' indices, request by request; the place of each in its request, from 1; and
        which candidates are pinned, or None if no step pins.
    """
    order, rank, bounds = _sorted(candidates.score, candidates.request, kept)
    pins = [(step, applies) for step, applies in steps if isinstance(step, Pin)]
    limits = [(step, applies) for step, applies in steps if isinstance(step, Limit)]
    if not pins and not limits:
        return order, rank, None
    places, pinned = np.full(len(order), _FREE), np.zeros(len(candidates), bool)
    for pin, applies in pins:
        _pin(order, bounds, applies, pin.at, places, pinned)
    if limits:
        depths = np.array(sorted({limit.top for limit, _ in limits}))
        _fill_top(order, bounds, *_limited_keys(limits, candidates), depths, places, pinned.copy())
    return _filled(order, places, len(candidates)), rank, pinned if pins else None


def _limited_keys(
    limits: Sequence[tuple[Limit, Mask]], candidates: Candidates
) -> tuple[Keys, Array, Array]:
    """The keys that limits count, side by side, with each column's `at_most` and `top`.

    A key is MISSING where its limit does not apply, and differs between limits.
    """
    blocks, at_most, top = [], [], []
    for number, (limit, applies) in enumerate(limits):
        keys = candidates[limit.by]
        keys = keys[:, None] if keys.ndim == 1 else keys
        blocks.append(keys * applies[:, None] * np.uint64(2 * number + 1))
        at_most += [limit.at_most] * keys.shape[1]
        top += [limit.top] * keys.shape[1]
    keys = np.ascontiguousarray(np.concatenate(blocks, axis=1))
    return keys, np.array(at_most), np.array(top)


@compiled
def _sorted(score: Scores, request: Array, kept: Mask) -> tuple[Array, Array, Array]:
    """The order by request and score, its ranks, and where in it each request starts and ends."""
    sizes = np.bincount(request)
    for row in range(len(request)):
        sizes[request[row]] -= not kept[row]
    bounds = np.zeros(len(sizes) + 1, np.int64)
    for number in range(len(sizes)):
        bounds[number + 1] = bounds[number] + sizes[number]
    rows, costs, next_place = np.empty(bounds[-1], np.int64), np.empty(bounds[-1]), bounds.copy()
    for row in range(len(request)):
        if kept[row]:
            place = next_place[request[row]]
            rows[place], costs[place] = row, -score[row]
            next_place[request[row]] += 1
    order, rank = np.empty_like(rows), np.empty_like(rows)
    for number in range(len(sizes)):
        start, end = bounds[number], bounds[number + 1]
        for place, index in enumerate(np.argsort(costs[start:end], kind="mergesort")):
            order[start + place], rank[start + place] = rows[start + index], place + 1
    return order, rank, bounds


@compiled
def _pin(order: Array, bounds: Array, matches: Mask, at: int, places: Array, pinned: Mask) -> None:
    """In each request, put the best match that is not yet pinned in `places`."""
    for number in range(len(bounds) - 1):
        start, end = bounds[number], bounds[number + 1]
        for row in order[start:end]:
            if matches[row] and not pinned[row]:
                place = start + min(at, end - start) - 1
                while place < end - 1 and places[place] != _FREE:
                    place += 1
                while places[place] != _FREE:  # every later place is pinned too
                    place -= 1
                places[place], pinned[row] = row, True
                break


@compiled
def _fill_top(
    order: Array,
    bounds: Array,
    keys: Keys,
    at_most: Array,
    top: Array,
    depths: Array,
    places: Array,
    placed: Mask,
) -> None:
    """Give each free place to the best candidate that breaks no limit reaching that far down."""
    counts = {MISSING: 0}
    for number in range(len(bounds) - 1):
        start, end = bounds[number], bounds[number + 1]
        counts.clear()
        for place in range(start, end):
            if places[place] != _FREE:
                _count(keys[places[place]], top, place - start + 1, counts)
        place = start
        for depth in depths:
            for row in order[start:end]:
                while place < end and places[place] != _FREE:
                    place += 1
                if place - start >= min(depth, end - start):
                    break
                if not placed[row] and _has_room(keys[row], at_most, top, depth, counts):
                    _count(keys[row], top, depth, counts)
                    places[place], placed[row] = row, True


@compiled
def _has_room(keys: Keys, at_most: Array, top: Array, depth: int, counts: _Counts) -> bool:
    for column, key in enumerate(keys):
        if top[column] >= depth and counts.get(key, 0) >= at_most[column]:
            return False
    return True


@compiled
def _count(keys: Keys, top: Array, depth: int, counts: _Counts) -> None:
    """Count a candidate's keys. Missing values are not one author, and a repeated tag is one."""
    for column, key in enumerate(keys):
        if top[column] >= depth and key != MISSING and key not in keys[:column]:
            counts[key] = counts.get(key, 0) + 1


@compiled
def _filled(order: Array, places: Array, size: int) -> Array:
    """The places, with the free ones taken in turn by the candidates that have none."""
    placed = np.zeros(size, np.bool_)
    for row in places:
        if row != _FREE:
            placed[row] = True
    place = 0
    for row in order:
        if not placed[row]:
            while places[place] != _FREE:
                place += 1
            places[place] = row
    return places
