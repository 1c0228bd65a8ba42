"""How often `evaluate`'s 95% intervals hold what a policy truly earns on the video platform.

    python -m benchmarks.off_policy [--runs 300] [--default-runs 100]

One model learns a week. Each later day (on the default platform, each two) is a run: its log and
candidates go to `evaluate`, and the truth is the mean true reward of what `rank` puts in the top
places of the same requests.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import polars as pl

import hedgerank
from benchmarks.harness import table
from hedgerank.simulation import VideoPlatform

CONFIG = {
    "log": {"time": "time_ms", "user": "user_id", "item": "video_id", "request": "request_id"}
    | {"position": "position", "item_created": "created_ms"},
    "features": {
        "categorical": ["source", "region", "author_id", "category", "format"],
        "numeric": ["duration_ms"],
    },
    "tasks": {
        "click": {"label": "is_click"},
        "watch": {"label": "play_time_ms / 1000", "kind": "amount"},
    },
}
OTHER = {"value": {"watch": 1.0}}
SMALL = {"users": 1500, "items": 500, "candidates": 12, "top": 4, "shuffled": 0.3}


def fitted(world: VideoPlatform, days: int = 7) -> hedgerank.Model:
    """A model of the world's next days."""
    log = world.log(days)
    return hedgerank.fit(CONFIG, log, users=world.users(), items=world.items(), threads=1)


def runs(
    world: VideoPlatform, model: hedgerank.Model, count: int, days: int = 1
) -> Iterator[pl.DataFrame]:
    """For each run, the estimates beside the truth. Runs take turns at two rewards."""
    for run in range(count):
        reward = ("click", "watch")[run % 2]
        logged = [(world.requests(), world.log(1)) for _ in range(days)]
        candidates, log = (pl.concat(frames) for frames in zip(*logged, strict=True))
        top, truth = log["position"].n_unique(), {}
        for name, policy in (("model", None), ("other", OTHER)):
            ranked = model.rank(candidates, policy=policy, top=top, threads=1)
            known = world.truth(ranked.with_columns(position=pl.col("rank") - 1))
            truth[name] = known[f"true_{reward}"].to_numpy().mean()
        truth["other − model"] = truth["other"] - truth["model"]
        tables = model.evaluate(
            log, policies={"other": OTHER}, candidates=candidates, reward=reward, threads=1
        )["policy.reward"].tables
        gaps = tables["differences"].filter(minus="model").drop("minus")
        found = pl.concat([tables["estimates"], gaps.with_columns(policy=pl.lit("other − model"))])
        yield found.filter(pl.col("policy") != "logged").with_columns(
            reward=pl.lit(reward), truth=pl.col("policy").replace_strict(truth, default=None)
        )


def coverage(found: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Of the estimates that were not refused, the percentage whose interval holds the truth."""
    given = found.filter(pl.col("value").is_not_nan())
    error = (pl.col("value") - pl.col("truth")).abs().mean() / pl.col("truth").abs().mean()
    return given.group_by(by, maintain_order=True).agg(
        estimates=pl.len(),
        covered_pct=(100 * pl.col("truth").is_between("low", "high").mean()).round(1),
        error_pct=(100 * error).round(1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="on a small platform")
    parser.add_argument("--default-runs", type=int, default=100, help="on the default one")
    options = parser.parse_args()
    worlds: list[tuple[dict[str, Any], int, int]] = [
        (SMALL, options.runs, 1),
        ({}, options.default_runs, 2),
    ]
    for settings, count, days in (each for each in worlds if each[1]):
        world = VideoPlatform(**settings, seed=1)
        found = pl.concat(runs(world, fitted(world), count, days))
        print(f"\n{count} runs of VideoPlatform({settings})\n")
        print(table(coverage(found, "policy", "estimator").to_dicts()))
        print(table(coverage(found, "reward", "estimator").to_dicts()), flush=True)


if __name__ == "__main__":
    main()
