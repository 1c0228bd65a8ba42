"""A fixed place for one candidate."""

from typing import Literal

from pydantic import Field

from hedgerank.policy.step import LAST_PLACE, Rule


class Pin(Rule):
    """Put the matching candidate with the highest score in place `at`, counted from 1.

    Other matches are ranked as usual. In a shorter list it takes the last place, and if an earlier
    pin holds the place, the nearest free one, looking down first. Pins act on the final scores,
    wherever they stand among the steps, and never bring back a dropped candidate.
    """

    do: Literal["pin"]
    at: int = Field(gt=0, le=LAST_PLACE)
