"""Trial requests, which prove that a model works, and load and compile all that real ones run."""

from contextlib import suppress
from typing import Any

import numpy as np

from hedgerank.core.errors import DataError, ModelError
from hedgerank.decisions.live_join import Outcome
from hedgerank.decisions.live_rows import LiveRows
from hedgerank.policy.withholding import Flips
from hedgerank.scoring.ranking import Decider, score_together
from hedgerank.scoring.recommending import Recommender
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot


def try_out(decider: Decider) -> None:
    """Rank candidates of which nothing is known, in each way that a request may give them."""
    scorer = decider.scorer
    parser, config = scorer.encoder.parser, scorer.config
    blank: dict[str, Any] = dict.fromkeys(
        [*map(parser.column, parser.types), *decider.field_names.names]
    )
    blank |= dict.fromkeys(config.features.text, "text")
    blank |= {str(column.source): 0.5 for column in parser.predictions}
    clock = 0 if config.live else None
    requests = [decider.request(None, [blank] * size, None, clock) for size in (1, 2)]
    if config.log.item:
        shared = {n: v for n, v in blank.items() if v is not None or n not in parser.described}
        requests += [decider.request(1, ids, shared, clock) for ids in ([1, 2], ["a", "é"])]
    flips = Flips(chance=0.5, top=1, rng=np.random.default_rng(0))
    for together in (requests, *([each] for each in requests)):
        for request, scored in zip(together, score_together(scorer, together), strict=True):
            decider.decide(request, scored, flips if len(together) > 1 else None)
            for name, column in scored.columns.items():
                if column.dtype.kind == "f" and not np.isfinite(column).all():
                    raise ModelError(
                        f'Model {scorer.snapshot.version} is broken: "{name}" is not a number. Go '
                        "back with `hedgerank rollback`."
                    )
    _try_recommending(decider, clock)


def try_observing(snapshot: Snapshot) -> None:
    """Let a scratch copy of a model take events and feedback, and answer after them."""
    scorer = Scorer(snapshot)
    ids = dict.fromkeys(scorer.config.log.ids.values(), "trial")
    event = Outcome(scorer.newest, ids, ids)
    feedback = event._replace(before=ids, request=1)
    for rows in LiveRows(scorer.encoder.parser).of([event, event, feedback]):
        scorer.observe(rows)
    try_out(Decider(scorer))


def _try_recommending(decider: Decider, clock: int | None) -> None:
    recommender = Recommender(decider)
    if recommender.refusal:
        return
    # A policy may read fields that only /rank can be given, which is no fault of the model's.
    with suppress(DataError):
        context = dict.fromkeys(
            [*recommender.context, *(f.name for f in decider.fields if not f.optional)]
        )
        context.pop(str(decider.scorer.config.log.item), None)
        first = recommender.answer("trial", context, time=clock).items[:1]
        recommender.answer(None, context, recent=first, exclude=first, time=clock)
