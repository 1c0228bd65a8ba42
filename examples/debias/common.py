"""What the examples share: a simulated platform, and a ranker for it."""

from typing import Any

import polars as pl

import hedgerank
from hedgerank.simulation import VideoPlatform

RANKER = {
    "log": {
        "time": "time_ms",
        "user": "user_id",
        "item": "video_id",
        "request": "request_id",
        "position": "position",
        "item_created": "created_ms",
    },
    "features": {
        "categorical": ["source", "region", "author_id", "category", "format", "origin"],
        "numeric": ["duration_ms"],
        "history": ["author_id", ["user_id", "category"], ["region", "video_id"]],
    },
    "tasks": {
        "click": {"label": "is_click"},
        "watch": {"label": "play_time_ms / 1000", "kind": "amount"},
    },
}


def fit(branches: dict[str, Any]) -> tuple[hedgerank.Model, pl.DataFrame]:
    """A model fitted on six days' impressions and candidates, and the next day's candidates with
    their attributes and the truth about them."""
    world, shown, offered = VideoPlatform(users=600, items=400, seed=1), [], []
    for _ in range(6):
        offered.append(world.requests())
        shown.append(world.log(1))
    users, items = world.users(), world.items()
    config = RANKER | {"debias": branches}
    model = hedgerank.fit(config, shown, candidates=offered, users=users, items=items)
    today = world.truth(world.requests()).join(users, "user_id", maintain_order="left")
    return model, today.join(items.drop("duration_ms"), "video_id", maintain_order="left")


def compare(
    model: hedgerank.Model, rows: pl.DataFrame, policies: dict[str, Any], **measures: pl.Expr
) -> pl.DataFrame:
    """The mean of each measure over all the candidates, and over each policy's top five."""
    tops = {name: model.rank(rows, policy=policy, top=5) for name, policy in policies.items()}
    return pl.concat(
        top.select(policy=pl.lit(name), **{key: each.mean() for key, each in measures.items()})
        for name, top in ({"all candidates": rows} | tops).items()
    )
