"""The `when` of a step: which candidates it applies to."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainValidator, SerializeAsAny, model_validator

from hedgerank.core.arrays import Array
from hedgerank.core.keys import keys_of_values
from hedgerank.core.schema import Table
from hedgerank.policy.candidates import Candidates, Mask


class Range(Table):
    """Numbers strictly between two bounds, either of which may be left out."""

    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("a range needs `above`, `below` or both.")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"no number is above {self.above:g} and below {self.below:g}.")
        return self


def _condition(given: Any) -> Range | list[str | float]:
    if isinstance(given, Mapping | Range):
        return Range.model_validate(given)
    values = given if isinstance(given, list) else [given]
    if not values or not all(isinstance(value, str | int | float) for value in values):
        raise ValueError("give a value, a list of values, or { above = …, below = … }.")
    return values


Condition = Annotated[SerializeAsAny[Any], PlainValidator(_condition)]


def needs_number(condition: Condition) -> bool:
    """Whether a condition only makes sense on a numeric column."""
    return isinstance(condition, Range)


def check_conditions(
    when: Mapping[str, Condition], numbers: Collection[str], texts: Collection[str]
) -> None:
    """Raise a ValueError for a condition that no candidate could meet."""
    for name, condition in when.items():
        if name in texts:
            raise ValueError(f'`when` cannot test the text feature "{name}". Use a category.')
        if name in numbers and not needs_number(condition) and str in map(type, condition):
            raise ValueError(f'`when` compares the number "{name}" with text: {condition}.')


def holds(when: Mapping[str, Condition], candidates: Candidates) -> Mask:
    """The candidates that meet every condition. A list of tags meets one if any tag does."""
    mask = np.ones(len(candidates), bool)
    for name, condition in when.items():
        mask &= _meets(candidates[name], condition)
    return mask


def _meets(column: Array, condition: Condition) -> Mask:
    if isinstance(condition, Range):
        low = -np.inf if condition.above is None else condition.above
        high = np.inf if condition.below is None else condition.below
        return (column > low) & (column < high)
    if column.dtype == np.uint64:
        condition = keys_of_values(condition)
    met = np.logical_or.reduce([column == value for value in condition])
    return met if met.ndim == 1 else met.any(axis=1)
