"""Scoring the requests that are waiting at the same moment in one run of the model."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import groupby

from hedgerank.server.deployment import Deployment
from hedgerank.server.rank_call import RankCall

_FULL = 256  # candidates, beyond which a larger batch saves nothing


class ScoringQueue:
    """No request waits for others to arrive: a batch is what one turn of the event loop has read.

    Args:
        decide: Answers some calls that one deployment has parsed.
    """

    def __init__(self, decide: Callable[[Deployment, Sequence[RankCall]], None]) -> None:
        self._decide = decide
        self._waiting: list[tuple[Deployment, RankCall, asyncio.Future[None]]] = []
        self._candidates = 0

    async def answer(self, deployment: Deployment, call: RankCall) -> None:
        """Return once the call has its answer, or raise its error."""
        loop = asyncio.get_running_loop()
        self._waiting.append((deployment, call, done := loop.create_future()))
        self._candidates += len(call.candidates)
        if self._candidates >= _FULL:
            self._run()
        elif len(self._waiting) == 1:
            loop.call_soon(self._run)
        await done
        if call.error:
            raise call.error

    def _run(self) -> None:
        waiting, self._waiting, self._candidates = self._waiting, [], 0
        for deployment, group in groupby(waiting, lambda each: each[0]):
            self._decide_apart_on_failure(deployment, [call for _, call, _ in group])
        for _, _, done in waiting:
            if not done.cancelled():
                done.set_result(None)

    def _decide_apart_on_failure(self, deployment: Deployment, calls: Sequence[RankCall]) -> None:
        """One request that fails must not take the others with it."""
        try:
            self._decide(deployment, calls)
        except Exception as error:  # it is raised again in the task of its own request
            if len(calls) == 1:
                calls[0].error = error
                return
            for call in calls:
                self._decide_apart_on_failure(deployment, [call])
