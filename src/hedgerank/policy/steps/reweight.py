"""Scaling a score by how a candidate compares with its cohort."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from hedgerank.core.links import from_link, to_link
from hedgerank.policy.candidates import Candidates, Scores
from hedgerank.policy.step import Step

_LARGEST_LOG_FACTOR = 30


class Reweight(Step):
    """Multiply the score by ``signal ** power`` (ratio) or ``sigmoid(signal) ** power``.

    A negative score is divided instead, so a larger factor is always better. Without `form`, a
    branch's `.ratio` is taken as a ratio and any other signal goes through the sigmoid.
    """

    do: Literal["reweight"]
    signal: str
    form: Literal["ratio", "sigmoid"] | None = None
    power: float = 1.0

    @model_validator(mode="after")
    def _ratio_is_positive(self) -> Self:
        branch, _, column = self.signal.rpartition(".")
        if self.form == "ratio" and branch and column in ("z", "rps", "mean"):
            raise ValueError(f'"{self.signal}" can be negative. For a ratio, use "{branch}.ratio".')
        return self

    def numbers(self) -> list[str]:
        return [self.signal]

    def change(self, candidates: Candidates) -> Scores:
        base, score = candidates[self.signal].astype(np.float64), candidates.score
        if self.form == "sigmoid" or not (self.form or self.signal.endswith(".ratio")):
            base = from_link("binary", base)
        log_factor = self.power * to_link("amount", base)
        log_factor = log_factor.clip(-_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR)
        return score * np.expm1(np.sign(score) * log_factor)
