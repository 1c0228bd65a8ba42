"""One day's candidate generation on the video platform, and the ranker that writes its logs."""

import numpy as np

from hedgerank.simulation.audience import DAY_MS, midnight
from hedgerank.simulation.catalogue import CATEGORIES, Inventory
from hedgerank.simulation.draws import Array, Chance
from hedgerank.simulation.premises import RecentClicks

SOURCES = ("popular", "interest", "fresh")
POPULAR, INTEREST, FRESH = range(3)


class Retrieval:
    """The catalogue dealt into hands. A request draws one video from each, so none comes twice.

    A draw depends on its request and hand alone, so no candidate list needs to be stored.
    """

    def __init__(
        self, catalogue: Inventory, chance: Chance, clicks: RecentClicks, *, day: int, hands: int
    ) -> None:
        videos, rng = catalogue.videos, chance.generator("retrieval", day)
        age = (midnight(day) - videos["created_ms"]) / DAY_MS
        maturity = age / (age + 7)
        popular = maturity * np.exp(videos["reach"] + maturity * videos["quality"])
        popular = clicks.mixed_into(popular)
        in_category = videos["category"] == np.arange(len(CATEGORIES))[:, None]
        # One row of weights for each favourite category, then `popular`, then `fresh`.
        weights = np.vstack([popular * np.where(in_category, 30, 1), popular, (1 + age) ** -2])

        self.hands = hands
        self.hand_of = rng.permutation(len(age)) % hands
        self._dealt = self.hand_of.argsort(kind="stable")
        totals = np.stack([np.bincount(self.hand_of, row) for row in weights])
        # Each hand of each row takes up one unit, so one search serves every draw.
        self._cumulative = (weights / totals[:, self.hand_of])[:, self._dealt].cumsum()
        self._merit = maturity * (videos["quality"] + 0.5 * videos["bait"])
        self._merit += rng.normal(0, 0.7, len(age))
        self._catalogue, self._chance = catalogue, chance

    def draw(self, request: Array, user: Array, hand: Array) -> tuple[Array, Array]:
        """The video that each request draws from each hand, and its source. Shapes broadcast."""
        key = request * self.hands + hand
        luck = self._chance.uniform("source", key)
        source = (luck > 0.55).astype(np.int8) + (luck > 0.85)
        favourite = self._catalogue.viewers["favourite"][user]
        row = np.where(source == INTEREST, favourite, len(CATEGORIES) + (source == FRESH))
        # The margin keeps rounding in the cumulative sum from carrying a draw into the next hand.
        within = self._chance.uniform("draw", key).clip(1e-7, 1 - 1e-7)
        place = np.searchsorted(self._cumulative, row * self.hands + hand + within)
        return self._dealt[place % len(self._dealt)], source

    def rank(
        self, request: Array, user: Array, *, top: int, shuffled: float
    ) -> tuple[Array, Array]:
        """The logging policy's videos [requests, top], and the chance of each in its position."""
        request, user, hand = request[:, None], user[:, None], np.arange(self.hands)
        video, _ = self.draw(request, user, hand)
        category = self._catalogue.videos["category"][video]
        score = self._merit[video] + 0.5 * self._catalogue.viewers["category_taste"][user, category]
        best = (-score).argsort(axis=1)[:, :top]
        chosen = best.copy()
        random = self._chance.uniform("shuffle", request[:, 0]) < shuffled
        order = self._chance.uniform("order", request[random] * self.hands + hand).argsort(axis=1)
        chosen[random] = order[:, :top]
        propensity = (1 - shuffled) * (chosen == best) + shuffled / self.hands
        return np.take_along_axis(video, chosen, axis=1), propensity
