"""Which items the same users have had within a few events of each other.

Each item has a list of its neighbours, the most frequent first.
"""

from hedgerank.core.compiled import compilable, subroutine
from hedgerank.state.lists import LENGTH, START, ListArrays, append, index_of

# After the neighbour itself: how often the two occurred together, and how closely the neighbour
# followed, which grows by CLOSEST / (1 + the events between) each time.
TOGETHER, FOLLOWED = 1, 2
FIELDS = 3
CLOSEST = 60
MOST_NEIGHBOURS = 512

_LARGEST = 1 << 30


@subroutine
def count_pair(lists: ListArrays, item: int, neighbour: int, followed: int, most: int) -> None:
    """Count that `neighbour` occurred with `item`, whose list may have `most` entries."""
    index = index_of(lists, item, neighbour)
    if index < 0:
        if lists.heads[item, LENGTH] >= most:
            _drop_rarest(lists, item)
        index = append(lists, item, neighbour)
    pool, start = lists.pool, lists.heads[item, START]
    place = start + index
    # Changing places with the first entry of the same count keeps the list in order.
    first, last = start, place
    while first < last:
        middle = (first + last) // 2
        if pool[TOGETHER, middle] > pool[TOGETHER, place]:
            first = middle + 1
        else:
            last = middle
    pool[TOGETHER, place] = min(pool[TOGETHER, place] + 1, _LARGEST)
    pool[FOLLOWED, place] = min(pool[FOLLOWED, place] + followed, _LARGEST)
    for field in range(FIELDS):
        pool[field, first], pool[field, place] = pool[field, place], pool[field, first]


@compilable
def _drop_rarest(lists: ListArrays, item: int) -> None:
    """Drop the last quarter. As in lossy counting, the rest give up what was needed to stay, so
    that a new pair can always get in."""
    start, kept = lists.heads[item, START], lists.heads[item, LENGTH] * 3 // 4
    lost = lists.pool[TOGETHER, start + kept] - 1
    for place in range(start, start + kept if lost else start):
        lists.pool[TOGETHER, place] -= lost
    lists.heads[item, LENGTH] = kept
