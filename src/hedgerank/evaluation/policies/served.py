"""The requests in the server's log, of which it has all the candidates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError, RefusedError, suggest
from hedgerank.core.keys import mix
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions.files import inputs_of
from hedgerank.decisions.joining import Joined, Reading
from hedgerank.decisions.lessons import bookmarks_in
from hedgerank.decisions.records import Fields
from hedgerank.decisions.table import BATCH_ROWS, column_of
from hedgerank.evaluation.policies.logged import LoggedCandidates, LoggedRequests
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.features.fields import read_fields
from hedgerank.io.chunks import NEW, Chunk
from hedgerank.io.sources import open_sources
from hedgerank.policy.fields import CandidateField
from hedgerank.scoring.scorer import Scorer

_NOTES = {
    "partial": "Left out {:,} requests of which only some candidates were logged. To compare "
    "policies, set `sample = 1` in [serving].",
    "unanswered": "Left out {:,} requests with no feedback.",
    "dropped": "The logging policy dropped candidates from {:,} requests. The log says nothing "
    "about a policy that shows those, and only a large gap is refused.",
}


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
        self._features = frozenset(map(parser.column, parser.types))
        self._held: defaultdict[frozenset[str], list[tuple[Any, ...]]] = defaultdict(list)
        self._reported: set[str] = set()  # the fields that feedback gave for any item
        self.notes: list[str] = []

    def read(self, folders: Sequence[Any]) -> Iterator[LoggedCandidates]:
        reading = Reading(folders, bookmarks_in(self._scorer.snapshot.arrays))
        tally, requests = Counter[str](), 0
        for joined in reading.requests(unanswered=False):
            if len(joined.fields) < joined.decision.candidates:
                tally["partial"] += 1
            elif joined.fields and not joined.repeated:
                tally["dropped"] += joined.decision.kept < joined.decision.candidates
                self._add(joined, requests := requests + 1)
                if sum(map(len, self._held.values())) >= BATCH_ROWS:
                    yield from self._flush()
        yield from self._flush()
        tally["unanswered"] += reading.tally["unanswered"]
        self.notes += [_NOTES[key].format(size) for key, size in tally.items() if size]
        if not requests:
            raise RefusedError(" ".join(["No request can be ranked again.", *self.notes]))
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

    def _add(self, joined: Joined, request: int) -> None:
        self._reported.update(*joined.seen.values())
        numbers = joined.decision.numbers.columns()
        place, chance = joined.choices["returned_at"], joined.choices["position_chance"]
        for row, fields in enumerate(joined.fields):
            report = {name: float(column[row]) for name, column in numbers.items()}
            report |= fields | joined.seen.get(row, {})
            # Kept apart by the features given, so that the rest is looked up.
            self._held[self._features.intersection(fields)].append(
                (fields | {NEW: True}, request, place[row], chance[row], row in joined.seen, report)
            )

    def _flush(self) -> Iterator[LoggedCandidates]:
        while self._held:
            fields, *others, reports = zip(*self._held.popitem()[1], strict=True)
            request, place, chance, seen = map(np.array, others)
            chunk = _chunk(fields, list(dict.fromkeys(name for row in fields for name in row)))
            rows = self._parser.features(chunk)
            earned = {n: np.where(seen, _earned(c, reports), 0) for n, c in self._rewards.items()}
            logged = LoggedRows(features=rows.features, impression=seen, labels=earned)
            outcomes = self._plan.outcomes(self._parser.config, logged, mix(request.astype("u8")))
            yield LoggedCandidates(
                rows=replace(rows, extra=read_fields(self._parser, chunk, self._fields)),
                outcomes=replace(
                    outcomes, shown=place >= 0, position=place, propensity=chance.clip(max=1)
                ),
            )


def _earned(reward: LogColumn, reports: Sequence[Fields]) -> Array:
    source = str(reward.source)
    names = [source] if any(source in report for report in reports) else inputs_of(reward)
    return _chunk(reports, list(names)).numbers(source, reward.purpose)


def _chunk(rows: Sequence[Fields], names: list[str]) -> Chunk:
    frame = pl.DataFrame({name: column_of([row.get(name) for row in rows]) for name in names})
    return next(open_sources(frame)[0].chunks(rows=len(rows)))
