"""Thresholds by group, and the simple rules that the others are compared with.

Every rule suppresses a row whose score is strictly below its threshold, so -inf means "never".
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from hedgerank.core.errors import ConfigError
from hedgerank.signals.uplift.arguments import Flags, Floats, Groups, numbers


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """A threshold for each group (None without groups). An unseen group is never suppressed."""

    by_group: Mapping[Hashable, float]
    by_item: Mapping[Hashable, float] = field(default_factory=dict)  # ceilings on the group's
    pooled: bool = False  # set without groups, so it holds for a row of any group

    def thresholds(
        self, rows: int, *, groups: ArrayLike | None = None, items: ArrayLike | None = None
    ) -> Floats:
        """Each row's threshold."""
        result = _look_up("groups", self.by_group, None if self.pooled else groups, rows)
        if self.by_item:
            result = np.minimum(result, _look_up("items", self.by_item, items, rows))
        return result

    def suppress(
        self, scores: ArrayLike, *, groups: ArrayLike | None = None, items: ArrayLike | None = None
    ) -> Flags:
        """Whether each row is to be withheld."""
        scores = numbers("scores", scores)
        return scores < self.thresholds(len(scores), groups=groups, items=items)


def _look_up(
    name: str, table: Mapping[Hashable, float], values: ArrayLike | None, rows: int
) -> Floats:
    if list(table) == [None] and values is None:
        return np.full(rows, table[None])
    if values is None and table:
        raise ConfigError(f"These thresholds were set by {name}: pass each row's as {name}=.")
    found = Groups.of(values, rows, name=name)
    return np.array([table.get(label, -np.inf) for label in found.labels]).take(found.codes)


def zero_threshold() -> Thresholds:
    """Suppress wherever the estimated uplift is negative, however noisy the estimate."""
    return Thresholds(by_group={None: 0.0}, pooled=True)


def average_reward(
    if_shown: ArrayLike,
    *,
    reward: ArrayLike,
    shown: ArrayLike = True,
    groups: ArrayLike | None = None,
    items: ArrayLike | None = None,
    cap: float | None = None,
) -> Thresholds:
    """Suppress where the reward predicted `if_shown` is below the mean of its group's shown rows.

    Apply the result to `if_shown`, not to an uplift. With `cap` (the CoCo paper has 0.05), each
    item loses at most that share of these rows, its lowest, and an unseen item loses none. Without
    `items`, the cap holds for each group.
    """
    if cap is not None and not 0 <= cap < 1:
        raise ConfigError(f"cap is a share from 0 to below 1, but is {cap}. For 5%, write 0.05.")
    if_shown = numbers("if_shown", if_shown)
    rows = len(if_shown)
    reward, seen = numbers("reward", reward, rows), numbers("shown", shown, rows) != 0
    members = Groups.of(groups, rows).members()
    means = {
        label: float(reward[own][seen[own]].mean()) if seen[own].any() else -np.inf
        for label, own in members.items()
    }
    by_item: dict[Hashable, float] = {}
    if cap is not None and items is not None:
        by_item = _ceilings(if_shown, Groups.of(items, rows, name="items"), cap)
    elif cap is not None and rows:
        ceilings = _ceilings(if_shown, Groups.of(groups, rows), cap)
        means = {label: min(mean, ceilings[label]) for label, mean in means.items()}
    return Thresholds(by_group=means, by_item=by_item, pooled=groups is None)


def _ceilings(scores: Floats, groups: Groups, cap: float) -> dict[Hashable, float]:
    """For each group, the highest threshold with at most `cap` of its scores below it."""
    counts = np.bincount(groups.codes)
    allowed = (cap * counts).astype(np.intp)
    ordered = scores[np.lexsort((scores, groups.codes))]
    ceilings = np.where(allowed > 0, ordered[counts.cumsum() - counts + allowed], -np.inf)
    return dict(zip(groups.labels, ceilings.tolist(), strict=True))
