"""Task kinds and their link scales: logit for binary tasks, log for amounts, identity for reals.

Each function takes the array library as `xp`, so training (torch) and policies (NumPy) share it.
"""

from types import ModuleType
from typing import Any, Literal

import numpy as np

Kind = Literal["binary", "amount", "real"]

_EDGE = 1e-7
_LARGEST = 1e6  # of an amount in its unit, so that float32 can hold fourth powers


def to_link(kind: Kind, mean: Any, xp: ModuleType = np) -> Any:
    """A prediction in its label's units, on the link scale. Finite for 0 and 1 too."""
    if kind == "binary":
        chance = xp.clip(mean, _EDGE, 1 - _EDGE)
        return xp.log(chance / (1 - chance))
    return xp.log(xp.clip(mean, _EDGE, None)) if kind == "amount" else mean


def from_link(kind: Kind, link: Any, xp: ModuleType = np) -> Any:
    """The inverse of `to_link`, bounded so that it cannot overflow."""
    if kind == "binary":
        return 1 / (1 + xp.exp(-xp.clip(link, -60, 60)))
    return xp.exp(xp.clip(link, -60, 60)) if kind == "amount" else link


def information(kind: Kind, mean: Any) -> Any:
    """q, the Fisher information that one label holds about its link, which is also the variance of
    the label's own noise. An amount or a real is taken in the unit in which that is so."""
    if kind == "binary":
        return mean * (1 - mean)
    return mean.clip(max=_LARGEST) if kind == "amount" else mean * 0 + 1
