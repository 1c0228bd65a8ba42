"""Dropping the candidates that fall far short."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hedgerank.policy.candidates import Candidates, Mask
from hedgerank.policy.step import Step


class Filter(Step):
    """Drop candidates whose signal is under `below`, the lowest first.

    It takes no more than `max_share` of what a request has left, and never its last candidate. A
    branch that has seen only shown rows finds most candidates poor, and would drop them wholesale.
    """

    do: Literal["filter"]
    signal: str
    below: float = -1.0
    max_share: float = Field(default=0.5, gt=0, le=1)

    @model_validator(mode="after")
    def _can_fire(self) -> Self:
        if self.signal.endswith(".percentile") and not 0 < self.below < 1:
            raise ValueError("a percentile runs from 0 to 1, so set `below` to, say, 0.15.")
        return self

    def numbers(self) -> list[str]:
        return [self.signal]

    def drops(self, candidates: Candidates, applies: Mask) -> Mask:
        signal, request = candidates[self.signal], candidates.request
        short = applies & (signal < self.below)
        left = np.bincount(request, candidates.kept)
        allowed = np.minimum(np.floor(self.max_share * left + 1e-9), left - 1).clip(min=0)
        if (np.bincount(request, short) <= allowed).all():
            return short
        return short & (candidates.places(-signal.astype(np.float64), short) < allowed[request])
