"""Three optional rules of the video platform, under which caution and exploration could pay."""

import numpy as np

from hedgerank.simulation.audience import DAY_MS, FIRST_DAY_MS
from hedgerank.simulation.catalogue import CATEGORIES
from hedgerank.simulation.draws import Array

# The options of `VideoPlatform` that switch all three on, at the strengths of the experiments.
ALL_ON = {"leave_after_miss": 0.2, "boredom": 2.0, "retrieval_by_clicks": 0.8}
BAD_MISS = -1.0  # a video for which the user's preference is below this
_KEPT_EACH_DAY = 0.5 ** (1 / 3)  # a half-life of three days
_ONE_PAGE = 10  # of views, added to a user's total so that a first few bore nobody


class Boredom:
    """A user's preference for a category falls with its share of their recent views."""

    def __init__(self, strength: float) -> None:
        self._strength = strength
        self._views = np.zeros((0, len(CATEGORIES)))
        self._penalties: list[Array] = []  # [users, categories] for each day so far

    def begin_day(self, users: int) -> None:
        """Fix today's penalties from the views until yesterday."""
        if self._strength:
            views = np.pad(self._views, [(0, users - len(self._views)), (0, 0)])
            shares = views / (views.sum(axis=1, keepdims=True) + _ONE_PAGE)
            self._penalties.append(self._strength * shares)
            self._views = _KEPT_EACH_DAY * views

    def add(self, user: Array, category: Array, attention: Array) -> None:
        """Count some of today's views, each by its chance of being noticed."""
        if self._strength:
            np.add.at(self._views, (user, category), attention)

    def penalty(self, user: Array, category: Array, time_ms: Array | None = None) -> Array:
        """What comes off each preference on the day of its time, or else today."""
        penalty, today = np.zeros(len(user)), len(self._penalties) - 1
        if self._strength:
            day = np.full(len(user), today) if time_ms is None else _day_of(time_ms).clip(0, today)
            for number in np.unique(day):
                of_day = self._penalties[number]
                rows = (day == number) & (user < len(of_day))
                penalty[rows] = of_day[user[rows], category[rows]]
        return penalty


class RecentClicks:
    """Each video's recent clicks, which a share of retrieval follows."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._clicks = np.zeros(0)

    def begin_day(self, videos: int) -> None:
        """Let the clicks fade, and make room for today's new videos."""
        self._clicks = _KEPT_EACH_DAY * np.pad(self._clicks, (0, videos - len(self._clicks)))

    def add(self, video: Array, clicked: Array) -> None:
        """Count some of today's clicks."""
        if self._share:
            np.add.at(self._clicks, video, clicked)

    def mixed_into(self, weights: Array) -> Array:
        """The videos' weights in retrieval, with the share of their total dealt out by clicks."""
        if not self._clicks.any():
            return weights
        by_clicks = self._clicks * (weights.sum() / self._clicks.sum())
        return (1 - self._share) * weights + self._share * by_clicks


def _day_of(time_ms: Array) -> Array:
    return (time_ms - FIRST_DAY_MS) // DAY_MS
