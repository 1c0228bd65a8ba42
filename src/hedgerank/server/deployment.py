"""One version of a model with its policies: all that answers a request, replaced as a whole."""

import hashlib
import secrets
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from hedgerank.config.serving import Arm, Serving
from hedgerank.core.errors import ConfigError, HedgerankError, ModelError
from hedgerank.core.keys import plain_text
from hedgerank.policy.policy import Policy
from hedgerank.policy.withholding import Flips
from hedgerank.scoring.ranking import Answer, Decider
from hedgerank.scoring.scorer import Scorer
from hedgerank.server.protocol import Protocol, RankAnswer
from hedgerank.server.randomisation import Choice, choose

ONLY_ARM = "default"


@dataclass(kw_only=True)
class Served:
    """One request and all that was decided about it. With no candidates, nothing was."""

    request: Any
    user: Any
    reply: RankAnswer
    answer: Answer | None = None
    choice: Choice | None = None


class Deployment:
    """Raises a HedgerankError unless the model and every arm can answer a request."""

    def __init__(self, scorer: Scorer, settings: Mapping[str, Any], where: str = "policy") -> None:
        """`settings` may have "policy" and "serving", each in place of the model's own."""
        config = scorer.config
        self.scorer, self.settings, self.version = scorer, settings, scorer.snapshot.version
        policy = Policy.parse(settings["policy"], where) if "policy" in settings else config.policy
        serving = config.serving
        if "serving" in settings:
            serving = Serving.parse(settings["serving"], f"{where}, [serving]")
        arms = dict(sorted(serving.arms.items())) or {ONLY_ARM: Arm()}
        arms = {name: Arm(share=a.share, policy=a.policy or policy) for name, a in arms.items()}
        self.serving = serving.model_copy(update={"arms": arms})
        self.protocol = Protocol(scorer.encoder.parser, self.serving)
        self._arms, self._edges = list(arms), list(accumulate(a.share for a in arms.values()))
        self._deciders: dict[str, Decider] = {}
        for name, arm in arms.items():
            try:
                self._deciders[name] = Decider(scorer, arm.policy)
                self._try_out(self._deciders[name])
            except ModelError:
                raise
            except HedgerankError as error:
                raise ConfigError(
                    f'arm "{name}": {error}' if serving.arms else str(error)
                ) from None

    def arm_of(self, user: Any, request: str | int = "") -> str:
        """The arm of a user, or else of a request: the same in every process, version and run."""
        if len(self._arms) == 1:
            return self._arms[0]
        unit = plain_text(user) or plain_text(request)
        digest = hashlib.sha256(f"{self.serving.salt}:{unit}".encode()).digest()
        place = (int.from_bytes(digest[:6]) / 2**48) * self._edges[-1]
        return self._arms[bisect_right(self._edges, place)]

    def rank(self, body: bytes, rng: np.random.Generator | None) -> Served:
        """Answer the body of /rank. With no `rng`, nothing is left to chance."""
        request, serving = self.protocol.rank_request(body), self.serving
        name = secrets.token_hex(16) if request.id is None else request.id
        user = request.user
        if user is None and request.context:
            user = request.context.get(self.scorer.config.log.user)
        arm = self.arm_of(user, name)
        reply = RankAnswer(id=name, model_version=self.version, arm=arm, items=[])
        served = Served(request=request, user=user, reply=reply)
        if request.candidates:
            flipping = rng is not None and serving.flip
            flips = Flips(chance=serving.flip, top=request.top, rng=rng) if flipping else None  # type: ignore[arg-type]
            answer = self._deciders[arm].answer(user, request.candidates, request.context, flips)
            if rng:
                answer, served.choice = choose(answer, serving, rng)
            served.answer = answer
            reply.items = answer.listed(request.top, explain=request.explain)  # type: ignore[assignment]
        return served

    def _try_out(self, decider: Decider) -> None:
        """Rank a candidate of which nothing is known. It also loads a text encoder."""
        parser, config = self.scorer.encoder.parser, self.scorer.config
        blank: dict[str, Any] = dict.fromkeys([*map(parser.column, parser.types)])
        blank |= dict.fromkeys(decider.field_names.names) | dict.fromkeys(
            config.features.text, "text"
        )
        blank |= {str(column.source): 0.5 for column in parser.predictions}
        columns = decider.answer(None, [blank]).scored.columns
        for name, column in columns.items():
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                raise _broken(self.version, f'"{name}" is not a number')


def check_tables(scorer: Scorer) -> None:
    """Read every embedding once: it finds damage, and spares requests the wait for the disk."""
    for name, table in scorer.snapshot.arrays.under("network/tables").items():
        if name.endswith("/rows") and not np.isfinite(table.sum(dtype=np.float64)):
            raise _broken(scorer.snapshot.version, "an embedding is not a number")


def _broken(version: str, fault: str) -> ModelError:
    return ModelError(f"Model {version} is broken: {fault}. Go back with `hedgerank rollback`.")
