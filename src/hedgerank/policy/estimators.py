"""The names of the uncertainty estimators, which a config and a policy share."""

from typing import Literal

Estimator = Literal["link_sd", "error", "prior_variance", "ensemble", "dropout", "random"]
BASELINES = ("ensemble", "dropout", "random")


def flag_of(estimator: str) -> str:
    """What follows the task's name in the column that says an estimate is above its threshold."""
    return f"risky_{estimator}"
