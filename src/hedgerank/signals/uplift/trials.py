"""The rows of a log as a randomised trial, in the one form that learning and evaluation read.

shown, propensity, weight   [n]
rewards                     [n, rewards]
unit                        [n]: the config's unit, or else the request; MISSING for a lone row
observed                    [n], if the config names it; NaN where missing
"""

from typing import Any

import numpy as np

from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import MISSING, Keys, uniform
from hedgerank.core.rows import Trial

_LARGEST = 1e12  # a reward is clipped to this, so that its square fits in a float32


def trial_of(
    uplift: Uplift, logged: Trial | None, request: Keys | None, weight: Array
) -> tuple[Columns, Array]:
    """The trial, and which of its rows are complete: with every reward, and with their unit."""
    assert logged is not None
    unit = request if logged.unit is None else logged.unit
    rewards = np.column_stack([logged.rewards[name] for name in uplift.reward])
    trial = {
        "shown": logged.shown == 1,
        "propensity": logged.propensity,
        "weight": weight,
        "unit": (np.full(len(weight), MISSING) if unit is None else unit).view(np.int64),
        "rewards": rewards.clip(-_LARGEST, _LARGEST).astype(np.float32),
    }
    complete = ~np.isnan(rewards).any(axis=1)
    if uplift.unit:
        complete &= logged.unit != MISSING
    if logged.observed is not None:
        trial["observed"] = logged.observed
    return trial, complete


def total_reward(uplift: Uplift, trial: Columns) -> Array:
    """Each row's weighted sum of rewards."""
    return trial["rewards"] @ np.array(list(uplift.reward.values()))


def units_of(unit: Array) -> Array:
    """A trial's `unit` column, with a unit of its own for each row that has none."""
    return np.where(unit.view(np.uint64) == MISSING, np.arange(len(unit)), unit)


def draws_by_unit(unit: Array, salt: int, rng: np.random.Generator) -> Array:
    """A uniform number for each row. A unit has the same one in every period, for one salt.

    A row with no unit gets a draw of its own: a hash of its values would keep together all the rows
    that look alike.
    """
    keys = unit.view(np.uint64)
    return np.where(keys == MISSING, rng.random(len(keys)), uniform(keys, salt))


def evidence_arguments(
    uplift: Uplift, trial: Columns, estimate: Array, if_shown: Array
) -> dict[str, Any]:
    """The arguments of `Evidence.of` and `certify`, for rows with these predictions.

    A request's rows share its reward and may share its arm, so they count as one unit.
    """
    expected = if_shown - (1 - trial["propensity"]) * estimate
    return {
        "shown": trial["shown"],
        "propensity": trial["propensity"],
        "reward": trial["weight"] * total_reward(uplift, trial),
        "expected": trial["weight"] * expected,
        "units": units_of(trial["unit"]) if trial["unit"].any() else None,
    }


def group_names(groups: Array, texts: Array) -> dict[int, str]:
    """What the log calls each group, which is blank if it has no column for them."""
    distinct, first = np.unique(groups, return_index=True)
    names = (text.decode(errors="ignore") for text in texts[first])
    return dict(zip(distinct.tolist(), names, strict=True))
