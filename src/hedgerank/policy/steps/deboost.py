"""Caution: demote what the model is unusually unsure of."""

from functools import reduce
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from hedgerank.policy.candidates import Candidates, Scores
from hedgerank.policy.estimators import Estimator, flag_of
from hedgerank.policy.step import Step


class Deboost(Step):
    """Take `weight` off the score of each risky candidate.

    With `using`, a candidate is risky if one of those estimates is above its threshold.
    """

    do: Literal["deboost"]
    task: str
    weight: NonNegativeFloat
    using: list[Estimator] | None = Field(default=None, min_length=1)

    def numbers(self) -> list[str]:
        flags = map(flag_of, self.using) if self.using else ["risky"]
        return [f"{self.task}.{flag}" for flag in flags]

    def change(self, candidates: Candidates) -> Scores:
        risky = reduce(np.logical_or, [candidates[name] for name in self.numbers()])
        return np.where(risky, -self.weight, 0.0)
