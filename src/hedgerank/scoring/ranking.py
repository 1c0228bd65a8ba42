"""A scorer and a policy together: from candidates to their order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hedgerank.core.arrays import Array, Columns, absent_like, stacked, take
from hedgerank.core.errors import ConfigError
from hedgerank.core.rows import Rows
from hedgerank.features.requests import RawCandidates, Request, RequestParser
from hedgerank.features.values import parse_time
from hedgerank.policy.policy import Policy, Ranking
from hedgerank.policy.withholding import Flips
from hedgerank.scoring.policy_inputs import PolicyInputs
from hedgerank.scoring.scorer import Scored, Scorer


@dataclass(frozen=True)
class Answer:
    """All that was worked out for one request."""

    items: Sequence[Any]  # in the order given
    scored: Scored[Rows]
    ranking: Ranking

    def listed(self, top: int | None = None, *, explain: bool = False) -> list[dict[str, Any]]:
        """The ranked items with their scores; explained, with the parts and the signals too."""
        order, items = self.ranking.order[:top], self.items
        pairs = zip(order.tolist(), self.ranking.score[order].tolist(), strict=True)
        listed = [{"item": items[index], "score": score} for index, score in pairs]
        if explain:
            for key, columns in (("parts", self.ranking.parts), ("signals", self.scored.columns)):
                rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
                for entry, row in zip(listed, rows, strict=False):
                    entry[key] = dict(zip(columns, row, strict=True))
        return listed


class Decider:
    """Applies one policy, checked against the model. Threads may share it.

    Args:
        scorer: The model.
        policy: In place of the model's own.

    Attributes:
        fields: What the policy reads from candidates besides their features.
        item_fields: The names of those that the table of items has.
        counts_pending: Whether the policy reads `Scorer.pending`.
        field_names: Every field that is read from a request.
    """

    def __init__(self, scorer: Scorer, policy: Policy | None = None) -> None:
        self._inputs = PolicyInputs(scorer, policy or scorer.config.policy)
        self.scorer, self.policy = scorer, self._inputs.policy
        self._matching = {name: self._inputs.matching(name) for name in self.policy.names()}
        self.fields, self.counts_pending = self._inputs.fields, bool(self._inputs.explored)
        self.item_fields = self._inputs.item_fields
        self._requests = RequestParser(scorer.encoder.parser, self.fields)
        self.field_names = self._requests.field_names
        notes = scorer.snapshot.manifest["signals"]
        self._ramp_demand: float = notes.get("uplift", {}).get("ramp_demand", 0.0)

    def inputs(self, scored: Scored[Rows], size: int) -> Columns:
        """The columns that the policy may read, for rows whose `extra` holds its `fields`."""
        return self._inputs.columns(scored, size)

    def rank(
        self,
        inputs: Mapping[str, Array],
        request: Array,
        flips: Flips | None = None,
        *,
        policy: Policy | None = None,
    ) -> Ranking:
        """Order the candidates of requests that are numbered from 0.

        Args:
            inputs: What `inputs` gave.
            request: The request of each candidate.
            flips: Reverses some decisions to withhold, at random.
            policy: A variant of the decider's own, such as one with other weights.
        """
        kinds = self.scorer.config.kinds
        if flips and self._ramp_demand:
            flips = replace(flips, demand=self._ramp_demand)
        return (policy or self.policy).rank(inputs, request, kinds, flips, self._matching)

    def request(
        self,
        user: Any,
        candidates: RawCandidates,
        context: Mapping[str, Any] | None = None,
        time: int | None = None,
    ) -> Request:
        """Parse a request: see `RequestParser.parse`."""
        return self._requests.parse(user, candidates, context, time)

    def decide(self, request: Request, scored: Scored[Rows], flips: Flips | None = None) -> Answer:
        """Rank a request that has been scored."""
        size = len(request.items)
        ranking = self.rank(self.inputs(scored, size), np.zeros(size, np.int64), flips)
        return Answer(request.items, scored, ranking)

    def decide_together(
        self, asked: Sequence[tuple[Request, Scored[Rows]]], flips: Flips | None = None
    ) -> list[Answer]:
        """Rank several scored requests at the fixed cost of one, each as `decide` would."""
        if len(asked) == 1:
            return [self.decide(*asked[0], flips)]
        sizes = [len(request.items) for request, _ in asked]
        inputs = _Concatenated([self.inputs(scored, len(each.items)) for each, scored in asked])
        rankings = self.rank(inputs, np.arange(len(sizes)).repeat(sizes), flips).split(sizes)
        return [
            Answer(request.items, scored, ranking)
            for (request, scored), ranking in zip(asked, rankings, strict=True)
        ]

    def answer(
        self,
        user: Any,
        candidates: RawCandidates,
        context: Mapping[str, Any] | None = None,
        flips: Flips | None = None,
        time: Any = None,
    ) -> Answer:
        """Parse, score and rank one request.

        Args:
            user: The user's id, or None.
            candidates: At least one.
            context: The fields that the candidates share.
            flips: Reverses some decisions to withhold, at random.
            time: When it is ranked, as the log spells a time.
        """
        when = None if time is None else parse_time(self.scorer.encoder.parser, time)
        request = self.request(user, candidates, context, when)
        return self.decide(request, self.scorer.score(request.rows), flips)


class _Concatenated(Mapping[str, Array]):
    """The columns of several requests end to end. Only those that are read are joined."""

    def __init__(self, parts: Sequence[Columns]) -> None:
        self._parts = parts
        self._joined: Columns = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._joined:
            columns = [part[name] for part in self._parts]
            if all(column.ndim == 1 for column in columns):
                self._joined[name] = np.concatenate(columns)
            else:  # a field may hold lists in one request, and single values in another
                self._joined[name] = stacked([each.reshape(len(each), -1) for each in columns])
        return self._joined[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts[0])

    def __len__(self) -> int:
        return len(self._parts[0])


def score_together(scorer: Scorer, requests: Sequence[Request]) -> list[Scored[Rows]]:
    """Score several requests at the fixed cost of one. Each gets what it would get alone."""
    rows = [request.rows for request in requests]
    times = [each.time for each in rows if each.time is not None]
    if len(rows) < 2 or 0 < len(times) < len(rows):
        return [scorer.score(each) for each in rows]
    sizes = [len(request.items) for request in requests]
    scored = scorer.score(
        Rows(
            features=_end_to_end([each.features for each in rows], sizes),
            scores=_end_to_end([each.scores for each in rows], sizes),
            time=np.concatenate(times).repeat(sizes) if times else None,
        )
    )
    parts = (slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0)))
    return [
        Scored(replace(own, features=take(scored.rows.features, part)), take(scored.columns, part))
        for own, part in zip(rows, parts, strict=True)
    ]


def _end_to_end(parts: Sequence[Columns], sizes: Sequence[int]) -> Columns:
    """The columns of several requests, with a value for every row. What one lacks is absent."""
    joined, total = {}, sum(sizes)
    for name, example in {name: c for part in parts for name, c in part.items()}.items():
        columns = [part[name] if name in part else absent_like(example, 1) for part in parts]
        column = np.concatenate(columns) if example.ndim == 1 else stacked(columns)
        if len(column) == len(parts):
            column = column.repeat(sizes, axis=0)
        elif len(column) < total:
            pairs = zip(columns, sizes, strict=True)
            column = stacked([each.repeat(size // len(each), axis=0) for each, size in pairs])
        joined[name] = column
    return joined


def check_top(top: int | None) -> None:
    """Refuse a `top` that would return nothing."""
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise ConfigError(f"top must be at least 1, and whole, not {top!r}.")
