"""The next-event protocol: recommend from the whole catalogue, knowing every earlier event."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, take
from hedgerank.core.errors import RefusedError
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.progress import progress
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.features.retriever import NO_ITEMS
from hedgerank.scoring.ranking import Decider
from hedgerank.scoring.recommending import Recommender
from hedgerank.scoring.scorer import Scorer
from hedgerank.state.popularity import ALL_TIME, HALF_LIVES

MOST_REQUESTS = 5000  # are evaluated, evenly spaced; the tasks share them
BASELINES = {"popularity": ALL_TIME, "recent popularity": HALF_LIVES.index(1000)}

_FEWEST_FOR_A_TASK = 1000


class Pages(NamedTuple):
    """The keys of the items that were recommended for one request, best first."""

    model: Keys
    popular: dict[str, Keys]  # for each of `BASELINES`
    popular_and_new: dict[str, Keys]  # likewise, without the items that the user has had


@dataclass(frozen=True)
class HeldOutEvents:
    """Events in requests: one user's at one time, or with no times all of one user's."""

    scorer: Scorer  # of its own, since a replay moves its state
    rows: LoggedRows  # by time, and then by user
    bounds: Array  # where each request starts, and then the number of rows

    @classmethod
    def of(cls, scorer: Scorer, rows: LoggedRows) -> Self:
        """Sort some events, which come after all that the model has learned."""
        users = rows.features[str(scorer.config.log.user)]
        times = np.zeros(len(rows), np.int64) if rows.time is None else rows.time
        order = np.lexsort((users, times))
        users, times = users[order], times[order]
        is_first = (users[1:] != users[:-1]) | (times[1:] != times[:-1]) | (users[1:] == MISSING)
        bounds = np.flatnonzero(np.concatenate([[True], is_first, [True]]))
        return cls(Scorer(scorer.snapshot), rows.take(order), bounds)

    def requests(self, task: str) -> Array:
        """The numbers of evenly spaced requests that have an event of a task."""
        found = np.flatnonzero(np.logical_or.reduceat(self._count_for(task), self.bounds[:-1]))
        most = max(_FEWEST_FOR_A_TASK, MOST_REQUESTS // len(self.rows.labels))
        return found[np.linspace(0, len(found) - 1, min(most, len(found))).astype(np.int64)]

    def answers(self, request: int, task: str) -> Keys:
        """The distinct items of a request's events of a task."""
        span = slice(*self.bounds[request : request + 2])
        items = self.rows.features[str(self.scorer.config.log.item)][span]
        return np.unique(items[self._count_for(task, span)])

    def replay(self, requests: Array, top: int) -> Iterator[Pages]:
        """Recommend for some requests, in rising order, each after all strictly earlier events."""
        rows, scorer, known = self.rows, self.scorer, 0
        recommender, context = Recommender(Decider(scorer)), scorer.encoder.context_of(rows)
        recommender.check(top)
        for field in (field for field in recommender.context_fields if not field.optional):
            raise RefusedError(
                f'The policy reads "{field.name}" from each request, and a replay of events has '
                "only features and tables. Put it in a table of users or items, or leave that "
                "part of the policy to the server's --policy."
            )
        with progress("Recommending") as advance:
            for first in self.bounds[requests].tolist():
                time = None if rows.time is None else rows.time[first : first + 1]
                if rows.time is not None and rows.time[known] < rows.time[first]:
                    earlier = int(np.searchsorted(rows.time, rows.time[first]))
                    scorer.observe(rows.take(slice(known, known := earlier)))
                shared = Rows(features=take(context, slice(first, first + 1)), time=time)
                yield self._pages(recommender, shared, top)
                advance(first / self.bounds[-1])

    def _count_for(self, task: str, span: slice = slice(None)) -> Array:
        """Which events are right answers for a task. One with no item is none."""
        items = self.rows.features[str(self.scorer.config.log.item)]
        return (self.rows.labels[task][span] > 0) & (items[span] != MISSING)

    def _pages(self, recommender: Recommender, shared: Rows, top: int) -> Pages:
        log, retriever = self.scorer.config.log, self.scorer.retriever
        answer, own = recommender.answer_parsed(shared, top), shared.features[str(log.user)]
        had = retriever.latest_items(own)
        return Pages(
            answer.scored.rows.features[str(log.item)][answer.ranking.order[:top]],
            {name: retriever.most_popular(rate, top, NO_ITEMS) for name, rate in BASELINES.items()},
            {name: retriever.most_popular(rate, top, had) for name, rate in BASELINES.items()},
        )


def page_metrics(page: Array, answers: Array, top: int) -> tuple[float, float, float]:
    """The nDCG, the recall and the reciprocal rank of a page's first `top` places."""
    if not len(hits := np.flatnonzero((page[:top, None] == answers).any(axis=1))):
        return 0.0, 0.0, 0.0
    gains = 1 / np.log2(np.arange(2, top + 2))
    ndcg = gains[hits].sum() / gains[: len(answers)].sum()
    return float(ndcg), len(hits) / len(answers), 1 / (1 + int(hits[0]))
