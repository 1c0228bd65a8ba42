"""Adventure: promote what might be better than it looks."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from hedgerank.core.links import from_link, to_link
from hedgerank.policy.candidates import Candidates, Scores
from hedgerank.policy.estimators import ON_LINK_SCALE, PART_OF, Estimator, pending_of
from hedgerank.policy.step import Step


class Explore(Step):
    """Reward uncertainty u, the largest of the estimates in `using`.

    With a link-scale estimate, the task's prediction p counts in the value model as its upper
    bound, ``link⁻¹(link(p) + weight * u)``. With any other, the score gains ``weight * u``.

    A link-scale estimate is taken as it will be once the item's pending impressions are learned.
    """

    do: Literal["explore"]
    task: str
    weight: NonNegativeFloat
    using: list[Literal["item_link_sd", Estimator]] = Field(default=["item_link_sd"], min_length=1)

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if not self.is_upper_bound and (mixed := ON_LINK_SCALE & set(self.using)):
            raise ValueError(
                f'`using`: "{min(mixed)}" is on the link scale and the others are not, so they '
                "cannot be compared. Use two steps."
            )
        return self

    @property
    def is_upper_bound(self) -> bool:
        """Whether it raises the prediction on the link scale, rather than adding a bonus."""
        return ON_LINK_SCALE.issuperset(self.using)

    def numbers(self) -> list[str]:
        return [*self._estimates(), *([self.task] if self.is_upper_bound else [])]

    def check(self, kinds: Mapping[str, Any], value: Mapping[str, float]) -> None:
        if self.is_upper_bound and not value.get(self.task, 0) > 0:
            raise ValueError(
                f'it raises the prediction of "{self.task}", so `value` must give that task a '
                'positive weight. For a plain bonus, set using = ["prior_variance"].'
            )

    def change(self, candidates: Candidates) -> Scores:
        largest = reduce(np.maximum, [candidates[name] for name in self._estimates()])
        largest = largest.astype(np.float64)
        if not self.is_upper_bound:
            return self.weight * largest
        if (pending := candidates.columns.get(pending_of(self.task))) is not None:
            item = np.square(candidates[f"{self.task}.{PART_OF['item']}"], dtype=np.float64)
            others = (largest * largest - item).clip(min=0)
            largest = np.sqrt(others + item / (1 + item * pending))
        bonus, kind = self.weight * largest, candidates.kinds[self.task]
        link = to_link(kind, candidates[self.task].astype(np.float64))
        return candidates.value[self.task] * (from_link(kind, link + bonus) - from_link(kind, link))

    def _estimates(self) -> list[str]:
        return [f"{self.task}.{name}" for name in self.using]
