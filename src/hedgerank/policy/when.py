"""The `when` of a step: which candidates it applies to."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainValidator, SerializeAsAny, model_validator

from hedgerank.core.arrays import Array
from hedgerank.core.keys import Matching, keys_of_values
from hedgerank.core.schema import Table
from hedgerank.policy.candidates import Mask

_FEW = 16  # up to this many values, comparing with each is faster than a search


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


def meets(column: Array, condition: Condition, matching: Matching) -> Mask:
    """The candidates that meet a condition. A list of tags meets it if any tag does."""
    if isinstance(condition, Range):
        low = -np.inf if condition.above is None else condition.above
        high = np.inf if condition.below is None else condition.below
        return (column > low) & (column < high)
    if column.dtype == np.uint64:
        return is_among(column, _keys(tuple(condition), matching))
    return is_among(column, condition)


def is_among(column: Array, values: Sequence[Any]) -> Mask:
    """Which rows have one of the values, in any cell if the column is a matrix."""
    if len(values) > _FEW:
        found = np.isin(column, values)
    else:
        found = column == values[0]
        for value in values[1:]:
            found |= column == value
    return found if found.ndim == 1 else found.any(axis=1)


@lru_cache(1024)
def _keys(values: tuple[Any, ...], matching: Matching) -> list[np.uint64]:
    return list(keys_of_values(values, matching))
