"""One version of a model with its policies: all that answers a request, replaced as a whole."""

import hashlib
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from hedgerank.config.serving import Arm, Serving
from hedgerank.core.errors import ConfigError, HedgerankError, ModelError
from hedgerank.core.keys import plain_text
from hedgerank.decisions.follower import LogFollower
from hedgerank.policy.policy import Policy
from hedgerank.policy.withholding import Flips
from hedgerank.scoring.ranking import Answer, Decider, score_together
from hedgerank.scoring.recommending import Recommender
from hedgerank.scoring.scorer import Scorer
from hedgerank.server.outcome_protocol import OutcomeProtocol
from hedgerank.server.protocol import Protocol, RankAnswer
from hedgerank.server.rank_call import RankCall
from hedgerank.server.trials import try_out

ONLY_ARM = "default"

_IDS = random.Random()  # seeded by the system, and not by a program that calls `random.seed`


class Deployment:
    """Raises a HedgerankError unless the model and every arm can answer a request.

    Args:
        scorer: The model.
        settings: May have "policy" and "serving", each in place of the model's own.
        where: How to refer to the settings in a message.
        follower: Keeps the scorer's state up with the log, if there is one.
    """

    def __init__(
        self,
        scorer: Scorer,
        settings: Mapping[str, Any],
        where: str = "policy",
        follower: LogFollower | None = None,
    ) -> None:
        config, self.follower = scorer.config, follower
        self.scorer, self.settings, self.version = scorer, settings, scorer.snapshot.version
        policy = Policy.parse(settings["policy"], where) if "policy" in settings else config.policy
        serving = config.serving
        if "serving" in settings:
            serving = Serving.parse(settings["serving"], f"{where}, [serving]")
        arms = dict(sorted(serving.arms.items())) or {ONLY_ARM: Arm()}
        arms = {name: Arm(share=a.share, policy=a.policy or policy) for name, a in arms.items()}
        self.serving = serving.model_copy(update={"arms": arms})
        self._arms, self._edges = list(arms), list(accumulate(a.share for a in arms.values()))
        self._deciders: dict[str, Decider] = {}
        for name, arm in arms.items():
            try:
                self._deciders[name] = Decider(scorer, arm.policy)
                try_out(self._deciders[name])
            except ModelError:
                raise
            except HedgerankError as error:
                raise ConfigError(
                    f'arm "{name}": {error}' if serving.arms else str(error)
                ) from None
        self._recommenders = {name: Recommender(each) for name, each in self._deciders.items()}
        self.counts_pending = any(each.counts_pending for each in self._deciders.values())
        read = [name for decider in self._deciders.values() for name in decider.field_names.names]
        self.protocol = Protocol(scorer.encoder.parser, self.serving, read)
        self.outcomes = OutcomeProtocol(scorer.encoder.parser, self.serving)

    def arm_of(self, user: Any, request: str | int = "") -> str:
        """The arm of a user, or else of a request: the same in every process, version and run."""
        if len(self._arms) == 1:
            return self._arms[0]
        unit = plain_text(user) or plain_text(request)
        digest = hashlib.sha256(f"{self.serving.salt}:{unit}".encode()).digest()
        place = (int.from_bytes(digest[:6]) / 2**48) * self._edges[-1]
        return self._arms[bisect_right(self._edges, place)]

    def parse(self, text: bytes, time: int) -> RankCall:
        """Read the body of /rank, which came at a time in microseconds, or raise a DataError."""
        call = self._call(self.protocol.rank_request(text), time)
        call.candidates = call.body.candidates
        if call.candidates:
            candidates, decider = (
                self.protocol.columns_of(call.candidates),
                self._deciders[call.arm],
            )
            call.request = decider.request(call.user, candidates, call.context, self._clock(time))
        return call

    def decide(self, calls: Sequence[RankCall], rng: np.random.Generator | None) -> None:
        """Give each call its answer. With no `rng`, nothing is left to chance.

        If any call is at fault, it raises a DataError and answers none.
        """
        asked = [(call, call.request) for call in calls if call.request]
        scores = score_together(self.scorer, [each for _, each in asked])
        alike = defaultdict(list)
        for (call, request), scored in zip(asked, scores, strict=True):
            alike[call.arm, call.body.top].append((call, (request, scored)))
        answered: list[tuple[RankCall, Answer]] = []
        for (arm, _), group in alike.items():
            members, requests = zip(*group, strict=True)
            answers = self._deciders[arm].decide_together(requests, self._flips(members[0], rng))
            answered += zip(members, answers, strict=True)
        for call, answer in answered:
            self._settle(call, answer, rng)

    def recommend(self, text: bytes, time: int, rng: np.random.Generator | None) -> RankCall:
        """Answer the body of /recommend, with what was retrieved as the call's candidates.

        Raises a DataError for a bad body, and a RefusedError if the model cannot recommend.
        """
        call = self._call(body := self.protocol.recommend_request(text), time)
        answer = self._recommenders[call.arm].answer(
            call.user,
            call.context,
            top=body.top,
            recent=body.recent,
            exclude=body.exclude,
            time=self._clock(time),
            flips=self._flips(call, rng),
        )
        if answer.items:
            call.candidates = answer.items
            self._settle(call, answer, rng)
        return call

    def reply(self, call: RankCall) -> RankAnswer:
        """The body of the answer to a call that has been decided."""
        body, answer = call.body, call.answer
        items: Any = answer.listed(body.top, explain=body.explain) if answer else []
        return RankAnswer(id=call.id, model_version=self.version, arm=call.arm, items=items)

    def _call(self, body: Any, time: int) -> RankCall:
        name, user = _IDS.randbytes(16).hex() if body.id is None else body.id, body.user
        context = msgspec.to_builtins(body.context) or {}
        if user is None:
            user = context.get(self.scorer.config.log.user)
        arm = self.arm_of(user, name)
        return RankCall(body=body, id=name, user=user, context=context, arm=arm, time=time)

    def _clock(self, time: int) -> int | None:
        return time // 1000 if self.scorer.config.live else None

    def _flips(self, call: RankCall, rng: np.random.Generator | None) -> Flips | None:
        chance = self.serving.flip
        return Flips(chance=chance, top=call.body.top, rng=rng) if rng and chance else None

    def _settle(self, call: RankCall, answer: Answer, rng: np.random.Generator | None) -> None:
        if rng and self.serving.shuffle and rng.random() < self.serving.shuffle:
            call.unshuffled = answer.ranking.order
            answer = replace(answer, ranking=answer.ranking.shuffled(rng))
        call.answer = answer
