"""Variety at the top of a ranking."""

from typing import Literal

from pydantic import Field

from hedgerank.policy.step import LAST_PLACE, Step


class Limit(Step):
    """Allow `at_most` candidates with one value of `by` in the first `top` places.

    The others move down and keep their scores. They return to the top only if nothing else is
    left to fill it. Limits act together, on the final scores, wherever they stand among the steps.
    """

    do: Literal["limit"]
    by: str
    at_most: int = Field(gt=0, le=LAST_PLACE)
    top: int = Field(default=10, gt=0, le=LAST_PLACE)

    def categories(self) -> list[str]:
        return [self.by]
