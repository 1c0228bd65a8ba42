"""Each user's latest distinct items, the latest last, with what the user did with each."""

from hedgerank.core.compiled import compilable, subroutine
from hedgerank.state.lists import LENGTH, START, ListArrays, append, index_of, remove

# After the item itself: the user's events with it, in how many visits they fell, those visits as
# they fade, how many events fell in the latest hour, the second of the latest, and a bit for each
# task that the user has done with it.
EVENTS, VISITS, HABIT, THIS_HOUR, SECOND, DONE = range(1, 7)
FIELDS = 7
MOST_ITEMS = 512
VISIT = 1024  # what a visit adds to HABIT

_EPOCH = 1 << 31  # seconds are counted from here, in 2038, so that 1970 to 2106 fit in 32 bits
_HOUR = 3600
_HABIT_HALF_LIFE = 14 * 86_400
_LARGEST = 1 << 30


@compilable
def second_of(time: int) -> int:
    """Epoch milliseconds as an entry holds them."""
    return max(-_EPOCH, min(_EPOCH - 1, time // 1000 - _EPOCH))


@compilable
def faded(habit: int, seconds: int) -> float:
    """An entry's HABIT after so long."""
    return float(habit * 0.5 ** (max(0, seconds) / _HABIT_HALF_LIFE))


@subroutine
def note_event(
    lists: ListArrays, user: int, item: int, time: int, done: int, most: int
) -> tuple[int, bool]:
    """Make an item the user's latest. A list with `most` items first loses its oldest quarter.

    Returns:
        How many other items the user has had since this one, or in all if it is new to the list;
        and whether the event is a duplicate, in the same second as the user's last with the item.
    """
    pool, second, index = lists.pool, second_of(time), index_of(lists, user, item)
    if index < 0:
        if lists.heads[user, LENGTH] >= most:
            remove(lists, user, 0, most // 4)
        since = append(lists, user, item)
    else:
        since = lists.heads[user, LENGTH] - 1 - index
        _move_last(lists, user, index)
    last = lists.heads[user, START] + lists.heads[user, LENGTH] - 1
    before = second if index < 0 else pool[SECOND, last]
    is_visit = index < 0 or second - before > _HOUR
    if second // _HOUR > before // _HOUR:
        pool[THIS_HOUR, last] = 0
    pool[EVENTS, last] = min(pool[EVENTS, last] + 1, _LARGEST)
    pool[VISITS, last] += is_visit
    pool[HABIT, last] = round(faded(pool[HABIT, last], second - before)) + VISIT * is_visit
    pool[THIS_HOUR, last] = min(pool[THIS_HOUR, last] + 1, _LARGEST)
    pool[SECOND, last] = max(second, before)
    pool[DONE, last] |= done
    return int(since), bool(index >= 0 and second == before)


@compilable
def _move_last(lists: ListArrays, user: int, index: int) -> None:
    start, length = lists.heads[user, START], lists.heads[user, LENGTH]
    for field in range(FIELDS):
        values = lists.pool[field, start + index : start + length]
        moved = values[0]
        for place in range(len(values) - 1):
            values[place] = values[place + 1]
        values[-1] = moved
