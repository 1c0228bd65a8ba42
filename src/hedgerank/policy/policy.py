"""A policy: the value model, then its steps in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind
from hedgerank.core.schema import Settings, Table, read_settings
from hedgerank.policy.candidates import Candidates, Mask, Scores, places_in_runs
from hedgerank.policy.step import Step
from hedgerank.policy.steps import step_from
from hedgerank.policy.steps.limit import Limit, within_limits
from hedgerank.policy.when import holds, needs_number
from hedgerank.policy.withholding import Flips


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """What a policy decided. `order` and `rank` leave out the candidates that it dropped."""

    order: Array  # indices of candidates: request by request, best first
    rank: Array  # for each entry of `order`, its place in its request, from 1
    score: Scores  # for each candidate
    parts: dict[str, Scores]  # each term's and step's part in the score; they add up to it
    dropped: dict[str, Mask]  # for each step that can drop candidates, those that it did
    withheld: Mask | None = None  # by the steps that withhold, if there are any, or by a flip
    propensity: Scores | None = None  # of being kept, where `Flips` left that to chance; else NaN

    def first(self, top: int | None) -> tuple[Array, Array]:
        """`order` and `rank`, cut to the first `top` places of each request."""
        wanted = slice(None) if top is None else self.rank <= top
        return self.order[wanted], self.rank[wanted]


class Policy(Table):
    """`[policy]`: the score is Σ weight × column, and the steps then adjust it."""

    value: dict[str, float] = Field(default_factory=dict)
    steps: list[Annotated[SerializeAsAny[Step], BeforeValidator(step_from)]] = Field(
        default_factory=list
    )

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """The policy in a file or a mapping: its `[policy]` table, or else all of it."""
        values, where = read_settings(settings, "policy")
        return cls.parse(values.get("policy", values), where)

    def numbers(self) -> list[str]:
        """The columns that must be signals or numeric features."""
        ranged = [n for step in self.steps for n, test in step.when.items() if needs_number(test)]
        return [*self.value, *(name for step in self.steps for name in step.numbers()), *ranged]

    def columns(self) -> list[str]:
        """Every column that the policy reads."""
        others = (name for step in self.steps for name in (*step.when, *step.categories()))
        return list(dict.fromkeys([*self.numbers(), *others]))

    def rank(
        self,
        columns: Mapping[str, Array],
        request: Array,
        kinds: Mapping[str, Kind],
        flips: Flips | None = None,
    ) -> Ranking:
        """Order the candidates of each request. Ties keep the order of the input."""
        parts = {
            f"value.{name}": weight * _missing_as_zero(columns[name])
            for name, weight in self.value.items()
        }
        candidates = Candidates(
            columns=columns,
            request=request,
            kinds=kinds,
            value=self.value,
            score=sum(parts.values(), np.zeros(len(request))),
            kept=np.ones(len(request), bool),
        )
        dropped, limits, withholding = {}, [], {}
        for number, step in enumerate(self.steps, 1):
            name, applies = f"step{number}.{step.do}", holds(step.when, candidates)
            if np.count_nonzero(applies):  # in a request for one user, often it does not
                parts[name] = _missing_as_zero(step.change(candidates), applies)
                candidates.score = candidates.score + parts[name]
            else:
                parts[name] = np.zeros(len(request))
            if (drops := step.drops(candidates, applies & candidates.kept)) is not None:
                dropped[name] = drops & applies & candidates.kept
                if step.withholds:
                    withholding[name] = applies
                else:
                    candidates.kept = candidates.kept & ~dropped[name]
            if isinstance(step, Limit):
                limits.append((step, applies))
        several = np.count_nonzero(request)
        by_score = np.lexsort((-candidates.score, request) if several else (-candidates.score,))

        def ordered(kept: Mask) -> tuple[Array, Array]:
            order = by_score[kept[by_score]]
            if limits and len(order):
                order = within_limits(order, limits, candidates)
            places = places_in_runs(request[order]) if several else np.arange(len(order))
            return order, places + 1

        kept, withheld, propensity = candidates.kept, None, None
        if withholding:
            withheld = reduce(or_, (dropped[name] for name in withholding)) & kept
            if flips:
                order, rank = ordered(kept)
                order = order[rank <= (flips.top or len(order))]
                among = order[reduce(or_, withholding.values())[order]]
                withheld, propensity = flips.apply(withheld, among)
            dropped |= {name: dropped[name] & withheld for name in withholding}
            kept = kept & ~withheld
        order, rank = ordered(kept)
        return Ranking(
            order=order,
            rank=rank,
            score=candidates.score,
            parts=parts,
            dropped=dropped,
            withheld=withheld,
            propensity=propensity,
        )


def _missing_as_zero(column: Array, applies: Mask | bool = True) -> Scores:
    column = np.asarray(column, np.float64)
    return np.where(np.isfinite(column) & applies, column, 0)
