"""Who comes on a day, when and how often, and who comes back after what they experienced."""

import math

import numpy as np
import polars as pl

from hedgerank.simulation.draws import Array, Chance, Traits, extended, sigmoid

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
FIRST_DAY_MS = 1_735_689_600_000  # 1 January 2025, UTC
MAX_USERS = 10**7  # a request's id is its day, its user and its turn, in decimal digits
MAX_TURNS = 10**4
_OCCASIONAL_HABIT = math.log(7 / 23)  # below it, a user comes on fewer than 7 days in 30


def midnight[Day: (int, Array)](day: Day) -> Day:
    return FIRST_DAY_MS + day * DAY_MS


class Audience:
    """The habits and moods of a world's users."""

    def __init__(self, chance: Chance) -> None:
        self.chance = chance
        self.traits: Traits = {}

    def __len__(self) -> int:
        return len(self.traits["habit"])

    def admit(self, count: int, day: int) -> None:
        rng = self.chance.generator("habits", day)
        days_ago = rng.integers(1, 365, count) if day == 0 else np.zeros(count, np.int64)
        new = {
            "habit": rng.normal(-0.8, 1.6, count),
            "usual_hour": rng.normal(17, 4, count),
            "joined_ms": midnight(day) - days_ago * DAY_MS,
            "mood": np.zeros(count),
            "has_left": np.zeros(count, bool),
        }
        self.traits = extended(self.traits, new)

    def visit_chance(self, day: int) -> Array:
        traits = self.traits
        chance = sigmoid(traits["habit"] + 1.5 * traits["mood"]) * ~traits["has_left"]
        return np.where(traits["joined_ms"] == midnight(day), 1, chance)

    def requests(self, day: int, *, total: int | None = None) -> pl.DataFrame:
        """The day's `request_id`, `user_id` and `time_ms` by id; `total` fixes their number."""
        counts = self._request_counts(day, total).clip(max=MAX_TURNS)
        user = np.repeat(np.arange(len(self)), counts)
        turn = np.arange(len(user)) - (counts.cumsum() - counts)[user]
        session, step = np.divmod(turn, 3)
        gap = np.minimum(4, 23 / np.ceil(counts[user] / 3))
        jitter = 4 * self.chance.uniform("hour", user, day=day) - 2
        hour = (self.traits["usual_hour"][user] + jitter + session * gap) % 23.5
        since_midnight = (hour * HOUR_MS).astype(np.int64) + step * 5 * MINUTE_MS
        return pl.DataFrame(
            {
                "request_id": (day * MAX_USERS + user) * MAX_TURNS + turn,
                "user_id": user,
                "time_ms": midnight(day) + since_midnight,
            }
        )

    def _request_counts(self, day: int, total: int | None) -> Array:
        everyone = np.arange(len(self))
        comes = self.chance.uniform("visit", everyone, day=day) < self.visit_chance(day)
        appetite = 2 * np.exp(0.2 * self.traits["habit"] + 0.5 * self.traits["mood"])
        extra = -np.log(self.chance.uniform("requests", everyone, day=day)) * appetite
        if total is None or not comes.any():
            return comes * (1 + extra.astype(np.int64))
        rng = self.chance.generator("traffic", day)
        visitors = rng.permutation(np.flatnonzero(comes))[:total]
        counts = np.zeros(len(self), np.int64)
        shares = extra[visitors] / extra[visitors].sum()
        counts[visitors] = 1 + rng.multinomial(total - len(visitors), shares)
        return counts

    def settle(self, day: int, user: Array, experience: Array) -> None:
        """Move the mood of the users who were served, and let some of them leave."""
        traits = self.traits
        traits["mood"][user] = mood = 0.7 * traits["mood"][user] + 0.3 * experience
        leaving = sigmoid(-5.5 - 2 * mood - 0.4 * traits["habit"][user])
        traits["has_left"][user] = self.chance.uniform("leave", user, day=day) < leaving

    def lose_patience(self, day: int, user: Array, patience: Array) -> None:
        """Let the occasional ones among these users leave, each with the chance 1 − `patience`."""
        gives_up = self.chance.uniform("patience", user, day=day) > patience
        self.traits["has_left"][user] |= gives_up & (self.traits["habit"][user] < _OCCASIONAL_HABIT)
