"""A plain randomised trial whose effect is known for every row."""

from typing import Literal, get_args

import numpy as np
import polars as pl

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.simulation.draws import Array, sigmoid, zipf
from hedgerank.simulation.validation import check_range

RewardName = Literal["binary", "revenue"]
EffectShape = Literal["linear", "non-linear", "helpful", "larger orders"]

_ITEMS = 40


def trial(
    rows: int,
    *,
    shown: float = 0.5,
    reward: RewardName = "binary",
    effect: bool = True,
    shape: EffectShape = "linear",
    users: int | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Rows that are shown or withheld at random, with the true effect of showing each.

    Args:
        rows: How many to draw.
        shown: The propensity of being shown. It changes nothing but the arms, so two calls with 1
            and 0 give both outcomes of the same rows.
        reward: Whether a row orders, or the revenue of its order.
        effect: If false, showing changes nothing.
        shape: How the effect depends on the features. "linear" harms 28% of rows. "non-linear"
            harms about as many, through a product, a step, a wave and 40 items with effects of
            their own. "helpful" is "linear" without its harm. With "larger orders", showing
            brings up to 30% fewer orders, but 10% more revenue in every row.
        users: If given, each `user_id` is shown or withheld as a whole, and its rows share part of
            their features and of their luck. A single row's law stays the same.
        seed: Decides every draw, including the items' effects.

    Returns:
        The columns `x0` to `x5`, `slot`, `item` (if non-linear), `is_shown` and `reward`, and the
        exact means given the features, `true_uplift` and `true_if_shown`.
    """
    check_range(1, rows=rows, users=users)
    check_range(0, 1, shown=shown)
    for name, value, known in (("reward", reward, RewardName), ("shape", shape, EffectShape)):
        if value not in get_args(known):
            hint = suggest(value, get_args(known))
            raise ConfigError(f'Simulation: there is no {name} "{value}". {hint}')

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
    log_odds = -2.2 + 0.6 * x[0] + 0.4 * x[1] - 0.3 * slot
    lift = 0.5 * np.tanh((x[2] + 0.5 * x[3]) / 1.118 + 0.6 + 0.4 * (slot - 1))
    growth = np.ones(rows)  # of an order's size, if the row is shown
    if shape == "non-linear":
        ids["item"], appeal, lift = _non_linear(x, slot, rng)
        log_odds += appeal
    elif shape == "helpful":
        lift = lift.clip(min=0)
    elif shape == "larger orders" and effect:
        lift = -0.15 * (1 + np.tanh(x[2]))
        growth = 1.1 / (1 + lift)

    if_withheld = sigmoid(log_odds)
    if_shown = np.minimum(1, if_withheld * (1 + effect * lift))
    outcome = (luck < np.where(is_shown, if_shown, if_withheld)).astype(np.int64)
    if reward == "revenue":
        size = np.exp(0.3 * x[1])
        outcome = outcome * size * np.where(is_shown, growth, 1) * np.exp(normal[6] - 0.5)
        if_withheld, if_shown = if_withheld * size, if_shown * size * growth
    return pl.DataFrame(
        ids
        | {f"x{index}": column for index, column in enumerate(x)}
        | {
            "slot": slot,
            "is_shown": is_shown.astype(np.int64),
            "reward": outcome,
            "true_uplift": if_shown - if_withheld,
            "true_if_shown": if_shown,
        }
    )


def _non_linear(x: Array, slot: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Each row's item, what that adds to the log-odds of an order, and the relative effect.

    The argument of tanh has the linear shape's mean and spread, shared about evenly by five terms.
    """
    item = rng.choice(_ITEMS, len(slot), p=zipf(_ITEMS))
    appeal, fit, fit_by_slot = rng.standard_normal((3, _ITEMS))[:, item]
    index = (
        0.5 * x[2] * x[3]
        + np.where(np.abs(x[4]) > 1, -0.1, 0.9)
        + 0.6 * np.sin(2 * x[5])
        + 0.5 * fit
        + 0.4 * fit_by_slot * (slot - 1)
    )
    return item, 0.3 * appeal, 0.5 * np.tanh(index)
