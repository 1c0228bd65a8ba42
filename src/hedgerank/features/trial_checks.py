"""Rows of a trial that cannot have happened."""

import numpy as np

from hedgerank.core.rows import Trial


def first_impossible_row(trial: Trial) -> tuple[int, str] | None:
    """The first row whose propensity rules out its arm, and what is wrong with it."""
    for row in np.flatnonzero(trial.propensity == 1 - trial.shown)[:1]:
        return int(row), (
            f"the row was {'shown' if trial.shown[row] else 'withheld'}, but its propensity is "
            f"{trial.propensity[row]:g}. uplift.propensity is the chance of being shown, so 1 "
            "rules out withheld and 0 shown."
        )
    return None
