"""The fields in which a row has a key with a posterior, as they follow from a config."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from hedgerank.config import Config

MOST_FIELDS = 48
PARTS = ("user", "item", "interaction")  # the last has the crosses and the context
_MINUTE, _DAY = 60_000, 86_400_000
_MOST_BINNED = 2
_LIKE_A_LENGTH = re.compile("duration|length|price", re.IGNORECASE)


class Group(StrEnum):
    """The ranker reads a sum for each group, so its inputs stay the same as fields are dropped."""

    USER = "user"
    ITEM = "item"
    CONTEXT = "context"
    REPEAT = "user×item"
    TASTE = "user×kind"
    HABIT = "user×context"
    MOOD = "recent user"
    TREND = "recent item"

    @property
    def part(self) -> str:
        """Which of the `PARTS` of a link's variance the group's fields belong to."""
        if self in (Group.USER, Group.MOOD):
            return "user"
        return "item" if self in (Group.ITEM, Group.TREND) else "interaction"


@dataclass(frozen=True)
class KeyField:
    """One way of keying a row, such as by its user and its category together."""

    columns: tuple[str, ...]  # categorical features, and perhaps last a tag or a binned number
    group: Group
    prior: float  # the variance of a new key's effect, until the log has shown a better one
    bins: int = 0  # of the last column, if that is a number
    memory: int = 0  # the time constant, in milliseconds, with which it forgets; 0 for never
    always_kept: bool = False

    @property
    def name(self) -> str:
        """For people to read."""
        name = " × ".join(self.columns) or "every row"
        if self.memory >= _DAY:
            return f"{name}, last {self.memory // _DAY} d"
        return f"{name}, last {self.memory // _MINUTE} min" if self.memory else name


def binned_numbers(config: Config, described: Mapping[str, Sequence[str]]) -> list[str]:
    """The numeric features, such as a video's length, for whose ranges users may have a taste."""
    numbers = [name for name in config.features.numeric if name not in described.get("user", ())]
    return sorted(numbers, key=lambda name: not _LIKE_A_LENGTH.search(name))[:_MOST_BINNED]


def key_fields(config: Config, described: Mapping[str, Sequence[str]]) -> list[KeyField]:
    """Every field that may matter, the likeliest first. Training drops those that do not."""
    distinct: dict[tuple[frozenset[str], int], KeyField] = {}
    for field in _candidates(config, described):
        distinct.setdefault((frozenset(field.columns), field.memory), field)
    return list(distinct.values())[:MOST_FIELDS]


def _candidates(config: Config, described: Mapping[str, Sequence[str]]) -> Iterator[KeyField]:
    user, item, features = config.log.user, config.log.item, config.features
    others = [name for name in (*config.categorical, *features.tags) if name not in (user, item)]
    of_user = [name for name in others if name in described.get("user", ())]
    of_item = {*described.get("item", ()), *features.tags}.difference(of_user)
    kinds = [name for name in others if name in of_item]
    context = [name for name in others if name not in of_item and name not in of_user]
    lengths = binned_numbers(config, described)

    def group_of(columns: Sequence[str]) -> Group:
        has_item, has_kind = item in columns, not of_item.isdisjoint(columns)
        if user in columns and len(columns) > 1:
            return Group.REPEAT if has_item else Group.TASTE if has_kind else Group.HABIT
        if has_item or has_kind:
            return Group.ITEM
        return Group.USER if {user, *of_user}.issuperset(columns) else Group.CONTEXT

    yield KeyField((), Group.CONTEXT, 0.3, always_kept=True)
    for name in config.log.ids.values():
        yield KeyField((name,), group_of([name]), 0.3, always_kept=True)
    for key in features.history:
        columns = tuple(map(config.column_of, key))
        yield KeyField(columns, group_of(columns), 0.1, always_kept=True)
    if user and config.live:
        yield KeyField((user,), Group.MOOD, 0.1, memory=30 * _MINUTE)
    if user and config.log.time:
        yield KeyField((user,), Group.MOOD, 0.05, memory=7 * _DAY)
    if item and config.log.time:
        yield from (KeyField((item,), Group.TREND, 0.05, memory=days * _DAY) for days in (1, 14))
    if user and item:
        yield KeyField((user, item), Group.REPEAT, 0.3)
    for name in (*kinds, *context):
        yield KeyField((name,), group_of([name]), 0.05)
        if user:
            yield KeyField((user, name), group_of([user, name]), 0.05)
    for name in lengths:
        yield KeyField((name,), Group.CONTEXT, 0.05, bins=16)
        if user:
            yield KeyField((user, name), Group.TASTE, 0.05, bins=5)
    yield from (KeyField((c, n), Group.CONTEXT, 0.02, bins=16) for n in lengths for c in context)
    yield from (KeyField((name,), Group.USER, 0.02) for name in of_user)
