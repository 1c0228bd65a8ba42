"""The terms that the relative uplift is linear in.

Every term is the product of two factors. A factor is the constant 1, one of the row's numbers or a
curve of it, a frequent tag, or an indicator of one value of a category.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.features.layout import Layout, Selection

ONE = 0  # the factor that is always 1
TAGS_PER_FIELD = 32
BUMP_CENTRES = (-1.0, 0.0, 1.0)
_MOST_BUMPED, _MOST_PAIRED = 24, 12  # of the numeric features; the first ones listed
_VECTOR_GAIN = 4.0  # over the root of its length, so that a longer vector carries no more weight


class TermKind(IntEnum):
    """What a term is made of."""

    INTERCEPT = 0
    NUMBER = 1  # a number, or the flag of a missing one
    BUMP = 2  # a bell curve of a number
    PAIR = 3  # two numbers, each squashed by tanh
    VECTOR = 4  # one entry of a vector, such as a text's
    CATEGORY = 5  # a value of a category, or a tag
    CROSS = 6  # an item or a group, with a value of a category or a tag
    SLOPE = 7  # an item with an entry of a vector, or a group with a number


class Term(NamedTuple):
    """A product of two factors. The terms of one kind and family share a prior variance."""

    kind: int
    family: int
    left: int
    right: int = ONE


INTERCEPT = Term(TermKind.INTERCEPT, 0, ONE)


@dataclass(frozen=True, kw_only=True)
class Factors:
    """The features that uplift reads, and the number by which each factor is known.

    The factors up to `fixed` are the same for any log. The indicators of categories follow them.
    """

    numbers: int  # how many are read; the next three are positions among them
    scalars: list[int]
    flags: list[int]
    vectors: list[list[int]]
    categories: list[int]  # fields of the layout, as are the next three
    tags: list[int]
    item: int | None
    group: int | None
    fields: int  # in the whole layout, and at least 1

    @classmethod
    def of(cls, config: Config, layout: Layout, chosen: Selection) -> Self:
        """The factors of the chosen features."""
        scalars, flags, vectors = [], [], dict[str, list[int]]()
        for position, number in enumerate(layout.numbers[index] for index in chosen.numbers):
            if number.history or number.name in config.features.numeric:
                scalars.append(position)
            elif number.of[0] in config.features.numeric:
                flags.append(position)
            else:
                vectors.setdefault(number.of[0], []).append(position)
        field_of = {layout.fields[index]: index for index in chosen.fields}
        return cls(
            numbers=len(chosen.numbers),
            scalars=scalars,
            flags=flags,
            vectors=list(vectors.values()),
            categories=[field for field in chosen.fields if field < layout.categorical],
            tags=[field for field in chosen.fields if field >= layout.categorical],
            item=field_of.get(config.log.item or ""),
            group=field_of.get((config.uplift and config.uplift.by) or ""),
            fields=max(1, len(layout.fields)),
        )

    @property
    def paired(self) -> list[int]:
        """The numbers whose products with each other are terms."""
        return self.scalars[:_MOST_PAIRED]

    @property
    def bumped(self) -> list[int]:
        """The numbers that may act along a curve."""
        return self.scalars[:_MOST_BUMPED]

    @cached_property
    def fixed(self) -> int:
        """How many factors come before the indicators."""
        return self.tag(len(self.tags), 0)

    def number(self, position: int) -> int:
        """The factor of one of the numbers."""
        return 1 + position

    def squashed(self, index: int) -> int:
        """The factor that is tanh of one of the `paired`."""
        return self.number(self.numbers) + index

    def bump(self, centre: int, index: int) -> int:
        """The factor that is a bell curve of one of the `bumped`."""
        return self.squashed(len(self.paired)) + centre * len(self.bumped) + index

    def tag(self, index: int, place: int) -> int:
        """The factor of the tag that holds a place among the frequent ones of one of `tags`."""
        return self.bump(len(BUMP_CENTRES), 0) + index * TAGS_PER_FIELD + place

    def indicator[Slots: (int, Array)](self, field: int, slot: Slots) -> Slots:
        """The factor that is 1 where a category has one value."""
        return self.fixed + slot * self.fields + field

    def only_categories(self, terms: Array) -> Array:
        """Which terms are one value of a category, or of two, and involve no number or tag."""
        left, right = terms[:, 2], terms[:, 3]
        return (left >= self.fixed) & ((right == ONE) | (right >= self.fixed))

    def field_of(self, indicator: Array) -> Array:
        """The field of each indicator."""
        return (indicator - self.fixed) % self.fields

    def slot_of(self, factor: Array) -> Array:
        """The slot that each indicator stands for; negative for any other factor."""
        return (factor - self.fixed) // self.fields


class Basis:
    """Some terms, ready to be worked out for rows. Learning and the scoring graph share it.

    Args:
        factors: What the terms' numbers refer to.
        terms: [terms, 4], with a `Term` in each row.
    """

    def __init__(self, factors: Factors, terms: Array) -> None:
        self._factors = factors
        pairs = terms[:, 2:]
        indicators = np.unique(pairs[pairs >= factors.fixed])
        self._slots, self._fields = factors.slot_of(indicators), factors.field_of(indicators)
        rows = np.where(
            pairs < factors.fixed, pairs, factors.fixed + indicators.searchsorted(pairs)
        )
        self._left, self._right = rows.T
        self._gains = np.ones((factors.numbers, 1), np.float32)
        for vector in factors.vectors:
            self._gains[vector] = min(1, _VECTOR_GAIN / np.sqrt(len(vector)))

    def __call__(self, slots: Tensor, numbers: Tensor, tags: Tensor | None) -> Tensor:
        """The value of each term in each row, as [n, terms].

        Args:
            slots: [n, categories of the layout].
            numbers: [n, the chosen numbers].
            tags: [n, tag fields, TAGS_PER_FIELD]: the share of a row's tags that each one is.
        """

        def rows(matrix: Tensor, which: Array | list[int]) -> Tensor:
            return matrix.index_select(0, torch.as_tensor(which, device=matrix.device))

        factors = self._factors
        any_input = numbers if factors.numbers else slots if tags is None else tags[:, 0]
        parts = [torch.ones_like(any_input[:, :1], dtype=torch.float32).T]
        if factors.numbers:
            parts.append(numbers := numbers.T * torch.as_tensor(self._gains, device=slots.device))
        if factors.scalars:
            parts.append((1.5 * rows(numbers, factors.paired)).tanh())
            bumped = rows(numbers, factors.bumped)
            parts += [(-2 * (bumped - centre).square()).exp() for centre in BUMP_CENTRES]
        if tags is not None:
            parts.append(tags.flatten(1).T.sqrt())
        if len(self._slots):
            wanted = torch.as_tensor(self._slots[:, None], device=slots.device)
            parts.append((rows(slots.T, self._fields) == wanted).float())
        values = torch.cat(parts)  # a row for each factor, since rows are the faster to gather
        return (rows(values, self._left) * rows(values, self._right)).T
