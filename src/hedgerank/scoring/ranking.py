"""A scorer and a policy together: from candidates to their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.errors import ConfigError, RefusedError
from hedgerank.core.rows import Rows
from hedgerank.features.requests import Request
from hedgerank.policy.policy import Policy, Ranking
from hedgerank.policy.withholding import Flips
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
    """Applies one policy, checked against the model. Threads may share it."""

    def __init__(self, scorer: Scorer, policy: Policy | None = None) -> None:
        config = scorer.config
        self.scorer, self.policy = scorer, config.adopt(policy or config.policy)
        needed = self.policy.columns()
        for name in needed:
            if reason := scorer.left_out.get(name):
                raise RefusedError(
                    f'The policy needs "{name}", which this model could not learn: {reason} '
                    "Update the model with more of the log, or use another policy."
                )
        self._features = {n: config.column_of(n) for n in needed if n not in scorer.columns}
        # Columns that are no features, such as a shop to limit by, come with the candidates.
        self.extra_keys = [n for n in self._features.values() if n not in config.feature_names]

    def inputs(self, scored: Scored[Rows], size: int) -> Columns:
        """The columns that the policy may read."""
        known = scored.rows.features | scored.rows.extra
        rows = {name: known[column] for name, column in self._features.items()}
        full = {n: c if len(c) == size else c.repeat(size, axis=0) for n, c in rows.items()}
        return scored.columns | full

    def rank(self, inputs: Columns, request: Array, flips: Flips | None = None) -> Ranking:
        """Order the candidates of requests that are numbered from 0."""
        return self.policy.rank(inputs, request, self.scorer.config.kinds, flips)

    def answer(
        self,
        user: Any,
        candidates: Sequence[Any],
        context: Mapping[str, Any] | None = None,
        flips: Flips | None = None,
    ) -> Answer:
        """Rank one request, which has at least one candidate."""
        request = Request(self.scorer.encoder.parser, user, candidates, context or {})
        size, rows = len(candidates), request.rows(self.extra_keys)
        scored = self.scorer.score(rows)
        ranking = self.rank(self.inputs(scored, size), np.zeros(size, np.int64), flips)
        return Answer(request.items(), scored, ranking)


def check_top(top: int | None) -> None:
    """Refuse a `top` that would return nothing."""
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise ConfigError(f"top must be at least 1, and whole, not {top!r}.")
