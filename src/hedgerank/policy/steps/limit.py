"""Variety at the top of a ranking."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING
from hedgerank.policy.candidates import Candidates, Mask
from hedgerank.policy.step import Step


class Limit(Step):
    """Allow `at_most` candidates with one value of `by` in the first `top` places.

    The others move down and keep their scores. They return to the top only if nothing else is
    left to fill it. Limits act together, on the final scores, wherever they stand among the steps.
    """

    do: Literal["limit"]
    by: str
    at_most: PositiveInt
    top: PositiveInt = 10

    def categories(self) -> list[str]:
        return [self.by]


def within_limits(
    order: Array, limits: Sequence[tuple[Limit, Mask]], candidates: Candidates
) -> Array:
    """Rearrange an order, sorted by request and score, so that every limit holds."""
    rules = []
    for limit, applies in limits:
        keys = candidates[limit.by].reshape(len(candidates), -1)
        rules.append((limit, np.where(applies[:, None], keys, MISSING)))
    requests = np.split(order, np.flatnonzero(np.diff(candidates.request[order])) + 1)
    return np.concatenate([_arrange(request.tolist(), rules) for request in requests])


def _arrange(waiting: list[int], rules: Sequence[tuple[Limit, Array]]) -> Array:
    """Give each place to the best candidate that breaks no limit reaching that far down."""
    placed: list[int] = []
    used: Counter[tuple[int, int]] = Counter()
    for top in sorted({limit.top for limit, _ in rules}):
        active = [(n, limit, keys) for n, (limit, keys) in enumerate(rules) if limit.top >= top]
        passed: list[int] = []
        queue = iter(waiting)
        while len(placed) < top and (row := next(queue, None)) is not None:
            claims = {
                (n, key): limit.at_most
                for n, limit, keys in active
                for key in keys[row].tolist()
                if key  # missing values are not one author
            }
            if all(used[claim] < most for claim, most in claims.items()):
                used.update(claims.keys())
                placed.append(row)
            else:
                passed.append(row)
        waiting = [*passed, *queue]
    return np.array(placed + waiting, np.int64)
