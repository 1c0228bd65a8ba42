"""A bonus for standing out."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from hedgerank.policy.candidates import Candidates, Scores
from hedgerank.policy.step import Step


class Boost(Step):
    """Reward candidates that stand well above their cohort: ``weight * max(0, signal - above)``."""

    do: Literal["boost"]
    signal: str
    above: float = 1.5
    weight: float

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.signal.endswith(".percentile") and self.above >= 1:
            raise ValueError("a percentile runs from 0 to 1, so set `above` to, say, 0.9.")
        return self

    def numbers(self) -> list[str]:
        return [self.signal]

    def change(self, candidates: Candidates) -> Scores:
        return self.weight * np.maximum(0, candidates[self.signal] - self.above)
