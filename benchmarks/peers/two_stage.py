"""The two-stage recommender of industry: retrieved candidates, ordered by LightGBM's LambdaMART.

Each (user, time) of the training log is a request, whose right answers are that user's items at
that time. It is trained on those right answers that were retrieved, beside negatives that were.
"""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import polars as pl

from benchmarks.peers.candidates import Floats, retrieve

SETTINGS = {
    "objective": "lambdarank",
    "learning_rate": 0.06,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "max_bin": 127,
    "force_row_wise": True,
    "verbose": -1,
}
WARM_UP = 0.1  # the share of the requests that come too early for their features to be typical


def fit(
    events: pl.DataFrame,
    *,
    requests: int = 20_000,
    negatives: int = 30,
    rounds: int = 150,
    threads: int = 1,
) -> TwoStage:
    """Compute the features and train.

    Args:
        events: The training log. It needs times.
        requests: The most requests to learn from, evenly spaced.
        negatives: About how many of a request's other candidates are kept.
        rounds: The number of trees.
        threads: For LightGBM.
    """
    span = events.select(pl.col("time").max() - pl.col("time").min()).item()
    if not span:
        raise ValueError("The two-stage peer learns from the order of events, so it needs times.")
    half_lives = np.array([span / 1000, span / 100, span / 10, np.inf])
    asked = events.group_by("time", "user", maintain_order=True).agg("item")
    asked = asked.sort("time", maintain_order=True)[int(WARM_UP * len(asked)) :]
    asked = asked[np.linspace(0, len(asked) - 1, min(requests, len(asked))).astype(int)]
    candidates, catalogue = retrieve(events, asked, half_lives)

    owners = np.repeat(np.arange(len(asked)), candidates.sizes)
    rows = pl.DataFrame({"request": owners, "item": catalogue.gather(candidates.items)})
    answers = asked.select(request=pl.int_range(len(asked)), item="item").explode("item")
    right = np.zeros(len(owners), bool)
    right[rows.with_row_index().join(answers, ["request", "item"], how="semi")["index"]] = True
    sampled = np.random.default_rng(0).random(len(owners)) * candidates.sizes[owners] < negatives
    kept = (right | sampled) & (np.bincount(owners, right) > 0)[owners]

    sizes = np.bincount(owners[kept])
    data = lightgbm.Dataset(candidates.features[kept], right[kept], group=sizes[sizes > 0])
    trees = lightgbm.train(SETTINGS | {"num_threads": threads}, data, rounds)
    return TwoStage(trees, half_lives, threads)


@dataclass(frozen=True)
class TwoStage:
    """Frozen trees over features that follow every event."""

    trees: lightgbm.Booster
    half_lives: Floats
    threads: int

    def recommend(self, events: pl.DataFrame, requests: pl.DataFrame, top: int) -> list[list[Any]]:
        """See `event_logs.Recommender`."""
        order = np.argsort(requests["time"].to_numpy(), kind="stable")
        candidates, catalogue = retrieve(events, requests[order], self.half_lives)
        scores = self.trees.predict(candidates.features, num_threads=self.threads)
        cuts = np.cumsum(candidates.sizes)[:-1]
        lists = [
            catalogue.gather(items[np.argsort(-own)[:top]]).to_list()
            for items, own in zip(
                np.split(candidates.items, cuts), np.split(scores, cuts), strict=True
            )
        ]
        return [lists[place] for place in np.argsort(order)]
