"""Ranking a day's requests as a server would."""

from itertools import pairwise

import numpy as np
import polars as pl

from hedgerank.core.arrays import take
from hedgerank.core.parallel import thread_count
from hedgerank.core.rows import Rows
from hedgerank.features.reading import open_rows
from hedgerank.model import Model
from hedgerank.policy.policy import Policy
from hedgerank.scoring.batch import parsed
from hedgerank.scoring.scorer import Scored


def served(
    model: Model, policy: Policy, candidates: pl.DataFrame, top: int, threads: int | None
) -> pl.DataFrame:
    """The `top` candidates of each request, best first.

    If the policy counts pending impressions, the requests are answered one by one in the order of
    time. Their feedback comes at once, and is learned by the model's next update.
    """
    scorer, pending, log = model.scorer, model.scorer.pending, model.config.log
    decider = model.decider(policy)
    if not (pending and decider.counts_pending):
        return model.rank(candidates, policy=policy, top=top, threads=threads)
    candidates = candidates.sort("time_ms", "request_id", maintain_order=True)
    chunks = parsed(
        scorer, open_rows(model.config, candidates), decider.fields, thread_count(threads)
    )
    scored = scorer.score(Rows.concat([rows for _, rows in chunks]))
    users, items = (scored.rows.features[column] for column in log.ids.values())
    ends, shown = candidates["request_id"].rle().struct.field("len").cum_sum(), []
    for start, end in pairwise([0, *ends]):
        part, size = slice(start, end), end - start
        request = Scored(scored.rows.take(part), take(scored.columns, part))
        ranking = decider.rank(decider.inputs(request, size), np.zeros(size, np.int64))
        shown.append(start + ranking.order[:top])
        seen = shown[-1][: pending.PLACES]
        pending.add(users[seen], items[seen])
        pending.keep(users[seen], items[seen])
    return candidates[np.concatenate(shown)]
