"""Random ordering, and the record of an answer with the chance of each random choice in it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hedgerank.config.serving import Serving
from hedgerank.core.arrays import Array
from hedgerank.decisions.records import Decision, Matrix
from hedgerank.scoring.ranking import Answer

if TYPE_CHECKING:
    from hedgerank.server.deployment import Deployment, Served

_CHOICES = ("index", "score", "returned_at", "position_chance", "propensity", "withheld", "sampled")


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What chance did to one request, after the policy and its flips."""

    intended: Array  # the policy's own order
    shuffled: bool
    sampled: Array  # a uniform sample of all the candidates, whether they are returned or not


def choose(answer: Answer, serving: Serving, rng: np.random.Generator) -> tuple[Answer, Choice]:
    """Sometimes put all that the policy kept in random order."""
    ranking = answer.ranking
    choice = Choice(
        intended=ranking.order,
        shuffled=rng.random() < serving.shuffle,
        sampled=rng.random(len(ranking.score)) < serving.sample,
    )
    if choice.shuffled:
        answer = replace(answer, ranking=replace(ranking, order=rng.permutation(ranking.order)))
    return answer, choice


def record(live: Deployment, served: Served) -> Decision:
    """What the log keeps: the candidates that were returned, withheld by a flip, or sampled."""
    request, reply, parser = served.request, served.reply, live.scorer.encoder.parser
    choices: dict[str, Array] = dict.fromkeys(_CHOICES, np.zeros(0))
    signals, numbers, logged = {}, {}, np.zeros(0, np.int64)
    if (answer := served.answer) and served.choice:
        choices = _choices(answer, served.choice, request.top, live.serving.shuffle)
        wanted = (choices["returned_at"] >= 0) | (choices["propensity"] > 0) | choices["sampled"]
        logged, size = np.flatnonzero(wanted), len(wanted)
        signals = {n: c for n, c in answer.scored.columns.items() if c.dtype.kind != "U"}
        rows = answer.scored.rows.features
        numbers = {
            parser.column(name): rows[name] if len(rows[name]) > 1 else rows[name].repeat(size)
            for name, kind in parser.types.items()
            if kind in ("number", "time") and name in parser.described
        }
    candidates = request.candidates
    if len(logged) < len(candidates):
        candidates = [candidates[index] for index in logged.tolist()]
    return Decision(
        id=str(reply.id),
        arm=reply.arm,
        model_version=reply.model_version,
        ids=parser.config.log.ids,
        user=served.user,
        context=request.context or {},
        logged=candidates,
        candidates=len(request.candidates),
        kept=len(answer.ranking.order) if answer else 0,
        shuffled=bool(served.choice and served.choice.shuffled),
        choices=Matrix.of(choices, "<f8", logged),
        signals=Matrix.of(signals, "<f4", logged),
        numbers=Matrix.of(numbers, "<f8", logged),
    )


def _choices(answer: Answer, choice: Choice, top: int | None, shuffle: float) -> dict[str, Array]:
    ranking = answer.ranking
    size, returned = len(ranking.score), ranking.order[:top]
    index = np.arange(size)
    returned_at, chance, propensity = np.full((3, size), np.nan)
    returned_at[returned] = index[: len(returned)]
    # Given the flips, an item takes a place either as the policy intended or in a shuffle.
    as_intended = returned == choice.intended[:top]
    chance[returned] = (1 - shuffle) * as_intended + shuffle / max(1, len(ranking.order))
    columns = index, ranking.score, returned_at, chance
    if ranking.propensity is not None:
        propensity = ranking.propensity
    withheld = np.zeros(size, bool) if ranking.withheld is None else ranking.withheld
    return dict(zip(_CHOICES, (*columns, propensity, withheld, choice.sampled), strict=True))
