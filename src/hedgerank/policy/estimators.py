"""The uncertainty estimators and their columns, as a config, a policy and the signal name them.

A column's full name is the task's, a dot, and one of the endings here.
"""

from typing import Literal

Estimator = Literal["link_sd", "error", "prior_variance", "ensemble", "dropout", "random"]

DEFAULTS: tuple[Estimator, ...] = ("link_sd", "error", "prior_variance")
BASELINES: tuple[Estimator, ...] = ("ensemble", "dropout", "random")
NEED_THE_RANKER: tuple[Estimator, ...] = ("ensemble", "dropout")

# With `link_sd` come its part for each of the log's ids, and the ends of an interval.
PART_OF = {"user": "user_link_sd", "item": "item_link_sd"}
INTERVAL = ("low", "high")
INTERVAL_SDS = 1.6448536  # from the prediction to either end, for 90% of a normal distribution
ON_LINK_SCALE = frozenset({"link_sd", *PART_OF.values()})


def flag_of(estimator: str) -> str:
    """The ending of the column that says whether an estimate is above its threshold."""
    return f"risky_{estimator}"


def pending_of(task: str) -> str:
    """The input of `explore` that holds the precision which pending impressions will bring. It is
    none of the model's columns."""
    return f"{task}.pending precision"
