"""A plain randomised trial whose effect is known for every row."""

from typing import Literal

import numpy as np
import polars as pl

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.simulation.validation import check_range

REWARDS = ("binary", "revenue")


def trial(
    rows: int,
    *,
    shown: float = 0.5,
    reward: Literal["binary", "revenue"] = "binary",
    effect: bool = True,
    users: int | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Rows shown with chance `shown`; showing harms 28% of them, or with no `effect` does nothing.

    Columns: `x0` to `x5`, `slot`, `is_shown`, `reward`, and the exact means given the features,
    `true_uplift` and `true_if_shown`. With `users`, each `user_id` is shown or withheld as a whole
    and its rows share part of their features and of their luck; a single row's law stays the same.
    """
    check_range(1, rows=rows, users=users)
    check_range(0, 1, shown=shown)
    if reward not in REWARDS:
        raise ConfigError(f'Simulation: there is no reward "{reward}". {suggest(reward, REWARDS)}')

    rng = np.random.default_rng(seed)
    normal = rng.standard_normal((7, rows))  # six features, then the noise of revenue
    slot = rng.integers(3, size=rows)
    coin, luck = rng.random((2, rows))
    ids = {}
    if users is not None:
        user = ids["user_id"] = rng.integers(users, size=rows)
        normal = (normal + rng.standard_normal((7, users))[:, user]) / np.sqrt(2)
        coin = rng.random(users)[user]
        luck = np.where(rng.random(rows) < 0.5, rng.random(users)[user], luck)

    x, is_shown = normal[:6], coin < shown
    if_withheld = 1 / (1 + np.exp(2.2 - 0.6 * x[0] - 0.4 * x[1] + 0.3 * slot))
    lift = 0.5 * np.tanh((x[2] + 0.5 * x[3]) / 1.118 + 0.6 + 0.4 * (slot - 1))
    if_shown = np.minimum(1, if_withheld * (1 + effect * lift))
    happened = luck < np.where(is_shown, if_shown, if_withheld)
    revenue = reward == "revenue"
    mean = np.exp(0.3 * x[1]) if revenue else 1.0
    return pl.DataFrame(
        ids
        | {f"x{index}": column for index, column in enumerate(x)}
        | {
            "slot": slot,
            "is_shown": is_shown.astype(np.int64),
            "reward": happened * (mean * np.exp(normal[6] - 0.5) if revenue else 1),
            "true_uplift": (if_shown - if_withheld) * mean,
            "true_if_shown": if_shown * mean,
        }
    )
