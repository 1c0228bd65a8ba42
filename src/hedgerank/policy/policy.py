"""A policy: the value model, then its steps in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from hedgerank.core.arrays import Array, take
from hedgerank.core.compiled import compiled
from hedgerank.core.errors import ConfigError
from hedgerank.core.keys import Matching
from hedgerank.core.links import Kind
from hedgerank.core.schema import Settings, Table, read_settings
from hedgerank.policy.candidates import Candidates, Mask, Scores
from hedgerank.policy.ordering import ordered
from hedgerank.policy.step import Step
from hedgerank.policy.steps import step_from
from hedgerank.policy.when import meets, needs_number
from hedgerank.policy.withholding import Flips


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What a policy decided. `order` and `rank` leave out the candidates that it dropped."""

    order: Array  # indices of candidates: request by request, best first
    rank: Array  # for each entry of `order`, its place in its request, from 1
    score: Scores  # for each candidate
    parts: dict[str, Scores]  # each term's and step's part in the score; they add up to it
    dropped: dict[str, Mask]  # for each step that can drop candidates, those that it did
    pinned: Mask | None = None  # the candidates that hold a fixed place, if any step pins
    withheld: Mask | None = None  # by the steps that withhold, if there are any, or by a flip
    propensity: Scores | None = None  # of being kept, where `Flips` left that to chance; else NaN

    def first(self, top: int | None) -> tuple[Array, Array]:
        """`order` and `rank`, cut to the first `top` places of each request."""
        wanted = slice(None) if top is None else self.rank <= top
        return self.order[wanted], self.rank[wanted]

    def split(self, sizes: Sequence[int]) -> Iterator[Ranking]:
        """The ranking of each request, if they came one after another with so many candidates."""
        end = last_place = 0
        for size in sizes:
            rows = slice(end, end := end + size)
            # A request's candidates, and so its places, come before those of any later one.
            places = slice(last_place, last_place := int(np.count_nonzero(self.order < end)))
            yield Ranking(
                order=self.order[places] - rows.start,
                rank=self.rank[places],
                score=self.score[rows],
                parts=take(self.parts, rows),
                dropped=take(self.dropped, rows),
                pinned=None if self.pinned is None else self.pinned[rows],
                withheld=None if self.withheld is None else self.withheld[rows],
                propensity=None if self.propensity is None else self.propensity[rows],
            )

    def shuffled(self, rng: np.random.Generator) -> Self:
        """The ranking of one request in a random order, with pinned candidates in their places."""
        order = self.order.copy()
        free = slice(None) if self.pinned is None else ~self.pinned[order]
        order[free] = rng.permutation(order[free])
        return replace(self, order=order)


class Policy(Table):
    """`[policy]`: the score is Σ weight × column or expression, and the steps then adjust it."""

    value: dict[str, float] = Field(default_factory=dict)
    steps: list[Annotated[SerializeAsAny[Step], BeforeValidator(step_from)]] = Field(
        default_factory=list
    )

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """The policy in a file or a mapping: its `[policy]` table, or else all of it."""
        values, where = read_settings(settings, "policy")
        for key in values.keys() & cls.model_fields.keys() if "policy" in values else ():
            raise ConfigError(f'{where}: "{key}" is outside [policy]. Name it "policy.{key}".')
        return cls.parse(values.get("policy", values), where)

    def numbers(self) -> list[str]:
        """The columns that its steps read as numbers."""
        ranged = [n for step in self.steps for n, test in step.when.items() if needs_number(test)]
        return [*(name for step in self.steps for name in step.numbers()), *ranged]

    def names(self) -> list[str]:
        """The columns that its steps name outside of `where`."""
        others = (name for step in self.steps for name in (*step.when, *step.categories()))
        return list(dict.fromkeys([*self.numbers(), *others]))

    def columns(self) -> list[str]:
        """Every column that `rank` reads. Each expression has one, which holds its values."""
        conditions = (step.where_column for step in self.steps if step.where_column)
        return list(dict.fromkeys([*self.value, *self.names(), *conditions]))

    def rank(
        self,
        columns: Mapping[str, Array],
        request: Array,
        kinds: Mapping[str, Kind],
        flips: Flips | None = None,
        matching: Mapping[str, Matching] | None = None,
    ) -> Ranking:
        """Order the candidates of each request. Ties keep the order of the input.

        Args:
            columns: One for each name in `columns()`.
            request: The request of each candidate, counted from 0.
            kinds: The kind of each task.
            flips: Reverses some decisions to withhold, at random.
            matching: How each column of keys was keyed, if not as an id.
        """
        size = len(request)
        everyone, score = np.ones(size, bool), np.zeros(size)
        candidates = Candidates(
            columns=columns,
            request=request,
            kinds=kinds,
            value=self.value,
            score=score,
            kept=everyone,
        )
        parts = {
            f"value.{name}": _added(columns[name], weight, everyone, score)
            for name, weight in self.value.items()
        }
        dropped, withholding, applied = {}, {}, []
        for number, step in enumerate(self.steps, 1):
            name = f"step{number}.{step.do}"
            applies = _applies(step, columns, everyone, matching or {})
            applied.append((step, applies))
            # In a request, a step for some users often applies to no candidate.
            change = step.change(candidates) if np.count_nonzero(applies) else None
            parts[name] = np.zeros(size) if change is None else _added(change, 1.0, applies, score)
            exposed = applies & candidates.kept
            if (drops := step.drops(candidates, exposed)) is not None:
                dropped[name] = drops & exposed
                if step.withholds:
                    withholding[name] = applies
                else:
                    candidates.kept = candidates.kept ^ dropped[name]

        kept, withheld, propensity = candidates.kept, None, None
        if withholding:
            withheld = reduce(or_, (dropped[name] for name in withholding)) & kept
            if flips:
                order, rank, _ = ordered(candidates, kept, applied)
                order = order[rank <= flips.top] if flips.top else order
                among = order[reduce(or_, withholding.values())[order]]
                withheld, propensity = flips.apply(withheld, among, columns)
            dropped |= {name: dropped[name] & withheld for name in withholding}
            kept = kept & ~withheld
        order, rank, pinned = ordered(candidates, kept, applied)
        return Ranking(
            order=order,
            rank=rank,
            score=score,
            parts=parts,
            dropped=dropped,
            pinned=pinned,
            withheld=withheld,
            propensity=propensity,
        )


def _applies(
    step: Step, columns: Mapping[str, Array], everyone: Mask, matching: Mapping[str, Matching]
) -> Mask:
    """The candidates that meet every condition of a step."""
    applies = everyone if (where := step.where_column) is None else columns[where]
    for name, condition in step.when.items():
        applies = applies & meets(columns[name], condition, matching.get(name, Matching.ID))
    return applies


def _added(values: Array, weight: float, applies: Mask, score: Scores) -> Scores:
    """Add weighted values to the score where they apply and are finite. Returns what was added."""
    part = np.empty(len(score))
    part[:] = values
    _add(part, weight, applies, score)
    return part


@compiled
def _add(part: Scores, weight: float, applies: Mask, score: Scores) -> None:
    for row in range(len(part)):
        amount = weight * part[row]
        part[row] = amount if applies[row] and np.isfinite(amount) else 0.0
        score[row] += part[row]
