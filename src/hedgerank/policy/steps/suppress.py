"""Withholding what does harm."""

from typing import Literal

from hedgerank.policy.candidates import Candidates, Mask
from hedgerank.policy.step import Step


class Suppress(Step):
    """Drop the candidates that the rule in `[uplift]` says to withhold."""

    withholds = True

    do: Literal["suppress"]

    def numbers(self) -> list[str]:
        return ["uplift.suppress"]

    def drops(self, candidates: Candidates, applies: Mask) -> Mask:
        return candidates["uplift.suppress"]
