"""Ranking logged requests again. The candidates are scored once, for any number of policies.

A place is one position of one logged request. All that is estimated about a policy follows from
the logged `Places` and the policy's `Placement`, which says what it would have put in each.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.columnar import Columnar
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import combine
from hedgerank.core.parallel import mapped
from hedgerank.evaluation.policies.logged import LoggedCandidates, LoggedRequests, Outcomes
from hedgerank.evaluation.runs import in_whole_runs, run_numbers
from hedgerank.evaluation.sampling import UserSample
from hedgerank.policy.candidates import places_in_runs
from hedgerank.policy.policy import Policy, Ranking
from hedgerank.scoring.ranking import Decider

USUAL_TOP = 10
_BLOCK_ROWS = 16_384  # candidates that are ranked together, so that they stay in the cache


@dataclass(frozen=True, kw_only=True)
class Places(Columnar):
    """The logged places, with those of one request next to each other."""

    logged: Outcomes  # of the item that was shown there
    predictions: Columns  # for that item, by task, with the position left out
    place: Array  # in its request, from 0
    counted: Array  # whether it is among the top places, on which policies are compared


@dataclass(frozen=True, kw_only=True)
class Placement(Columnar):
    """What one policy puts in each of the logged places."""

    filled: Array  # false where it has run out of candidates
    shown: Array  # whether the log shows the policy's item in any place of this request
    shift: Array  # if so, the index of that place less the index of this one
    columns: Columns  # the item's signals, as asked for; 0 where the place is empty


@dataclass(frozen=True, kw_only=True)
class _Scored(Columnar):
    inputs: Columns
    outcomes: Outcomes


class RequestBlock:
    """The scored candidates of some whole requests."""

    def __init__(self, scored: _Scored, requests: LoggedRequests, top: int | None) -> None:
        """The candidates of one request must be next to each other."""
        self.inputs, outcomes = scored.inputs, scored.outcomes
        self.request = run_numbers(outcomes.request)
        self.size = int(self.request[-1]) + 1  # in requests
        self.items = outcomes.item
        self._shown = shown = np.flatnonzero(outcomes.shown)
        # Only propensities tell what choosing other candidates would earn. Without them, a policy
        # reorders the shown rows, and is judged by the better half of each list.
        self._reorders = outcomes.propensity is None
        if outcomes.position is not None:
            self._shown = shown = shown[np.lexsort((outcomes.position[shown], self.request[shown]))]
        request, logged = self.request[shown], outcomes.take(shown)
        if self._reorders:
            place = places_in_runs(request)
            depth = np.bincount(request, minlength=self.size) // 2
        else:
            position = np.zeros(len(shown)) if logged.position is None else logged.position
            place = (position - requests.first_position).clip(0, 1e9).astype(np.int64)
            depth = np.zeros(self.size, np.int64)
            np.maximum.at(depth, request, place + 1)
        depth = np.full(self.size, top) if top else depth.clip(max=USUAL_TOP)
        unlimited = self._reorders and not requests.only_shown
        self.top = np.full(self.size, top or USUAL_TOP) if unlimited else depth  # by request
        tasks = {name: self.inputs[name] for name in logged.rewards if name in self.inputs}
        self.places = Places(
            logged=logged,
            predictions={name: _finite(column[shown]) for name, column in tasks.items()},
            place=place,
            counted=place < depth[request],
        )
        self._place_of = np.full(len(self.request), -1)
        self._place_of[shown] = np.arange(len(shown))

    def __len__(self) -> int:
        return len(self.request)

    def rank(self, decider: Decider, variant: Policy | None = None) -> Ranking:
        """The order that a decider's policy, or a variant of it, gives these candidates."""
        policy = variant or decider.policy
        keyed = set(policy.names()) - {*policy.value, *policy.numbers()}
        keys = {n: self.inputs[_as_keys(n)] for n in keyed if _as_keys(n) in self.inputs}
        return decider.rank(self.inputs | keys, self.request, policy=variant)

    def top_of(self, ranking: Ranking) -> Array:
        """The indices of the candidates in a ranking's top places."""
        return ranking.order[ranking.rank <= self.top[self.request[ranking.order]]]

    def choices(self, ranking: Ranking) -> tuple[Array, Array]:
        """For each logged place: the candidate that a ranking puts there, and if there is one."""
        order, place = ranking.order, self.places.place
        if self._reorders:
            order = order[self._place_of[order] >= 0]
        sizes = np.bincount(self.request[order], minlength=self.size)
        request = self.request[self._shown]
        filled = place < sizes[request]
        chosen = np.zeros(len(place), np.int64)
        chosen[filled] = order[((np.cumsum(sizes) - sizes)[request] + place)[filled]]
        return chosen, filled

    def placement(self, ranking: Ranking, columns: Collection[str] = ()) -> Placement:
        """What a ranking puts in the logged places, with their predictions and more `columns`."""
        chosen, filled = self.choices(ranking)
        shown = filled & (self._place_of[chosen] >= 0)
        names = [*self.places.predictions, *columns]
        return Placement(
            filled=filled,
            shown=shown,
            shift=np.where(shown, self._place_of[chosen] - np.arange(len(chosen)), 0),
            columns={name: _finite(self.inputs[name][chosen]) * filled for name in names},
        )


class Reranker:
    """Scores the candidates of logged requests, and gives them in blocks of whole requests.

    Args:
        requests: The log.
        deciders: Policies that between them read every column that will be ranked by.
        features: Further features to keep among the blocks' inputs.
        top: How many places of a request count. By default those logged, up to `USUAL_TOP`.
        threads: How many threads score.
    """

    def __init__(
        self,
        requests: LoggedRequests,
        deciders: Iterable[Decider],
        *,
        features: Collection[str] = (),
        top: int | None,
        threads: int,
    ) -> None:
        self._requests, self._deciders, self._features = requests, list(deciders), features
        self._top, self._threads = top, threads
        self.ranked = 0  # requests so far
        self._logged_rows = self._strays = self._repeats = 0
        self._sampled: list[str] = []

    def blocks(self, most: int | None = None) -> Iterator[RequestBlock]:
        """The requests in an order that is as good as random, through the disk if they are many.

        With `most`, users are sampled so that the blocks have no more candidates than that.
        """
        scored: Iterable[_Scored] = mapped(self._scored, self._requests.candidates, self._threads)
        if most:
            sample = UserSample[_Scored](most)
            for some in scored:
                sample.add(some, some.outcomes.unit)
            scored = filter(len, sample.parts)
            if sample.kept < sample.read:
                self._sampled = [
                    f"A sample by user: {sample.kept:,} of {sample.read:,} candidates."
                ]
        for part in in_whole_runs(scored, lambda some: some.outcomes.request, _BLOCK_ROWS):
            block = RequestBlock(part, self._requests, self._top)
            self._count(block, part.outcomes)
            yield block
        if not self.ranked:
            raise DataError("No candidate is for a logged request. Check their request ids.")

    def notes(self) -> list[str]:
        """What the reader should know of the requests, once all blocks have been read."""
        left = 0 if self._sampled else self._requests.shown_rows - self._logged_rows
        unranked = [f"Left out {left:,} rows with no candidates."] if left > 0 else []
        return [*self._requests.notes, *self._sampled, *unranked]

    def require_sound(self, places: Places) -> None:
        """Raise unless the places of all the blocks can tell what a policy would earn."""
        logged = places.logged
        if not self._requests.only_shown and not self._deciders[0].scorer.config.log.item:
            raise RefusedError("Items cannot be told apart. Name `item` in [log].")
        if logged.propensity is None:
            return
        if (logged.propensity == 0).any():
            raise DataError("A shown item has a propensity of 0. Correct or leave out such rows.")
        if self._repeats:
            raise RefusedError(
                f"{self._repeats:,} candidates are in their request twice. Keep one row of each."
            )
        if self._strays:
            raise RefusedError(
                f"{self._strays:,} of {self._logged_rows:,} shown items are not among their "
                "request's candidates, or are in the log twice. Give all the candidates that the "
                "logging policy had."
            )
        position = np.zeros(1) if logged.position is None else logged.position
        if (position % 1).any() or self._requests.first_position > 1 or position.max() > 1e6:
            raise RefusedError("Positions must be whole numbers that count from 0 or from 1.")
        if ((np.diff(places.place) == 0) & (np.diff(logged.request) == 0)).any():
            raise RefusedError(
                "A request has two rows for one position. Name `position` in [log], and keep one "
                "row for each position of a request."
            )

    def _scored(self, candidates: LoggedCandidates) -> _Scored:
        scored = self._deciders[0].scorer.score(candidates.rows)
        inputs = {name: scored.rows.features[name] for name in self._features}
        for decider in self._deciders:
            for name, column in decider.inputs(scored, len(candidates)).items():
                inputs[_as_keys(name) if column.dtype == np.uint64 else name] = column
        return _Scored(inputs=inputs, outcomes=candidates.outcomes)

    def _count(self, block: RequestBlock, outcomes: Outcomes) -> None:
        self.ranked += block.size
        first = np.flatnonzero(np.diff(block.request, prepend=-1))
        if logged := int(outcomes.request_rows[first].sum()):
            self._logged_rows += logged
            self._strays += max(0, logged - len(block.places))
        if outcomes.propensity is not None:
            pairs = np.sort(combine(outcomes.request, outcomes.item))
            self._repeats += int((np.diff(pairs) == 0).sum())


def _finite(column: Array) -> Array:
    return np.where(np.isfinite(column), column, 0)


def _as_keys(name: str) -> str:
    """A block's name for a field's keys, since another policy may read that field as numbers."""
    return f"{name} as keys"
