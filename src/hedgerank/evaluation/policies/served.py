"""The requests in the server's log, of which it has all the candidates."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError, RefusedError, suggest
from hedgerank.core.keys import mix
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions.bookmarks import Bookmarks
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.joined_rows import JoinedRows
from hedgerank.decisions.joining import LogJoin
from hedgerank.decisions.sent_fields import inputs_of
from hedgerank.decisions.table import MOST_FIELDS
from hedgerank.evaluation.policies.logged import LoggedCandidates, LoggedRequests
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.scorer import Scorer

_NOTES = {
    "partial": "Left out {:,} requests of which only some candidates were logged. To compare "
    "or tune policies, set `sample = 1` and `shuffle = 0.02` in [serving].",
    "unanswered": "Left out {:,} requests with no feedback.",
    "dropped": "The logging policy dropped candidates from {:,} requests. The log says nothing "
    "about a policy that shows those, and only a large gap is refused.",
}


class NoRequestsError(RefusedError):
    """The server's log has no new request with feedback and with all its candidates."""


def served_requests(
    scorer: Scorer, folders: Sequence[Any], plan: Plan, fields: Sequence[CandidateField]
) -> LoggedRequests:
    """The answered requests that the model has not learned.

    Every returned item counts as shown, and one that was not reported as seen earned 0.
    """
    log = _ServedLog(scorer, plan, fields)
    return LoggedRequests(candidates=log.read(folders), notes=log.notes)


class _ServedLog:
    def __init__(self, scorer: Scorer, plan: Plan, fields: Sequence[CandidateField]) -> None:
        self._scorer, self._plan, self._fields = scorer, plan, fields
        self._parser = parser = scorer.encoder.parser
        labels = {c.name: c for c in parser.outcomes if c.target == "labels"}
        self._rewards = labels | {str(plan.reward): c for c in plan.reward_columns(scorer.config)}
        self._reported: set[str] = set()  # the fields that feedback gave for any item
        self.notes: list[str] = []

    def read(self, folders: Sequence[Any]) -> Iterator[LoggedCandidates]:
        join = LogJoin(folders, Bookmarks.of(self._scorer.snapshot.arrays))
        tally, requests = Counter[str](), 0
        candidates, is_new = pl.col("candidates"), ~pl.col("was_answered")
        whole = is_new & (pl.col("logged") == candidates) & (candidates > 0) & ~pl.col("repeated")
        for joined in join.chunks():
            usable = joined.requests.select(whole).to_series().to_numpy()
            tally["partial"] += len(joined.requests.filter(is_new, pl.col("logged") < candidates))
            tally["dropped"] += len(joined.requests.filter(whole, pl.col("kept") < candidates))
            if usable.any():
                yield self._candidates(joined, usable, requests + np.cumsum(usable))
                requests += int(usable.sum())
        tally["unanswered"] += join.skipped["unanswered"]
        self.notes += [_NOTES[key].format(size) for key, size in tally.items() if size]
        if not requests:
            raise NoRequestsError(" ".join(["No request can be ranked again.", *self.notes]))
        self._check_reward()

    def _check_reward(self) -> None:
        column = self._rewards.get(str(self._plan.reward))
        if not column or not self._reported or column.source in self._reported:
            return
        if self._reported.isdisjoint(inputs_of(column)):
            raise DataError(
                f'The reward "{column.source}" was reported for no item. A whole page\'s outcome '
                "cannot be credited to one place: test it with `ab`. "
                f"{suggest(str(column.source), self._reported)}"
            )

    def _candidates(self, joined: Joined, usable: Array, numbers: Array) -> LoggedCandidates:
        """The candidates of the usable requests, given a number for each that is its own."""
        self._reported.update(joined.reported_names(MOST_FIELDS))
        which = np.flatnonzero(usable[joined.candidates["request"].to_numpy()])
        names = "request", "seen", "returned_at", "position_chance"
        owners, seen, place, chance = (joined.candidates[name].to_numpy()[which] for name in names)
        reader = JoinedRows(self._parser, joined)
        rows = reader.rows(which, self._fields)
        earned = {
            name: np.where(seen, reader.of_items(column, which), 0)
            for name, column in self._rewards.items()
        }
        logged = LoggedRows(features=rows.features, impression=seen, labels=earned)
        requests = mix(numbers[owners].astype(np.uint64))
        outcomes = self._plan.outcomes(self._parser.config, logged, requests)
        return LoggedCandidates(
            rows=replace(rows, time=None),
            outcomes=replace(
                outcomes, shown=place >= 0, position=place, propensity=chance.clip(max=1)
            ),
        )
