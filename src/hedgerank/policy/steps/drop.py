"""Keeping candidates off the page."""

from typing import Literal

from hedgerank.policy.candidates import Candidates, Mask
from hedgerank.policy.step import Rule


class Drop(Rule):
    """Remove every matching candidate, even a request's last. Nothing brings one back."""

    do: Literal["drop"]

    def drops(self, candidates: Candidates, applies: Mask) -> Mask:
        return applies
