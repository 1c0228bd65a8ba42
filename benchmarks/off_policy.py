"""How often `evaluate`'s 95% intervals hold the truth on the video platform.

    python -m benchmarks.off_policy [--worlds 2] [--runs 500]

In each world, one model learns three days of 60,000 users. A run evaluates it on the next day's
rows of a random 1,500 of them. The truth about a policy is the mean true reward of what `rank`
shows to all users, and the truth about a baseline is the difference on the rows of all users.
"""

import argparse
from typing import Any

import polars as pl

import hedgerank
from benchmarks.harness import table
from hedgerank.simulation import VideoPlatform

CONFIG: dict[str, Any] = {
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
SMALL: dict[str, Any] = {"users": 1500, "items": 500, "candidates": 12, "top": 4, "shuffled": 0.3}


def fitted(world: VideoPlatform, days: int = 7) -> hedgerank.Model:
    """A model of the world's next days."""
    log = world.log(days)
    return hedgerank.fit(CONFIG, log, users=world.users(), items=world.items(), threads=1)


class Population:
    """A world's next day, from which runs sample users."""

    def __init__(self, world: VideoPlatform, model: hedgerank.Model) -> None:
        self._model, self._users = model, world.users()["user_id"]
        self._candidates, self._log = world.requests(), world.log(1)
        differences = _differences(model.evaluate(self._log, threads=1))
        self._truth = dict(differences.select("figure", "value").rows())
        for reward in CONFIG["tasks"]:
            own, other = (self._earned(world, policy, reward) for policy in (None, OTHER))
            self._truth[f"Lift in {reward}"] = 100 * (other / own - 1)
            if reward == "click":
                self._truth |= {"model": own, "other": other, "other − model": other - own}

    def run(self, users: int, seed: int) -> pl.DataFrame:
        """Each figure that `evaluate` gives on a sample of the users, beside its truth."""
        among = pl.col("user_id").is_in(self._users.sample(users, seed=seed).implode())
        log, candidates = self._log.filter(among), self._candidates.filter(among)
        report = self._model.evaluate(
            log, policies={"other": OTHER}, candidates=candidates, threads=1
        )
        rewards, truth = (
            report["policy.reward"].tables,
            pl.col("figure").replace_strict(self._truth),
        )
        gaps = rewards["differences"].filter(minus="model").drop("minus")
        exact = pl.concat([rewards["estimates"], gaps.with_columns(policy=pl.lit("other − model"))])
        exact = exact.filter(pl.col("policy") != "logged").rename({"policy": "figure"})
        lifts = report["policy.lift"].tables["lifts"].rename({"lift_pct": "value"})
        parts = [
            _differences(report).with_columns(estimator=pl.lit("paired")),
            lifts.with_columns(figure="Lift in " + pl.col("reward"), estimator=pl.lit("position")),
            exact,
        ]
        columns = "figure", "estimator", "value", "low", "high"
        return pl.concat(part.select(*columns, truth=truth) for part in parts)

    def _earned(self, world: VideoPlatform, policy: dict | None, reward: str) -> float:
        ranked = self._model.rank(self._candidates, policy=policy, top=world.top, threads=1)
        known = world.truth(ranked.with_columns(position=pl.col("rank") - 1))
        return known[f"true_{reward}"].to_numpy().mean()


def _differences(report: hedgerank.Report) -> pl.DataFrame:
    figure = pl.format("{}, {}, against {}", "task", "metric", "against")
    return report["baselines"].tables["differences"].with_columns(figure=figure, value="difference")


def coverage(found: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Of the estimates that were not refused, the percentage whose interval holds the truth."""
    error = pl.col("value") - pl.col("truth")
    return (
        found.filter(pl.col("value").is_not_nan())
        .group_by(by, maintain_order=True)
        .agg(
            estimates=pl.len(),
            covered_pct=(100 * pl.col("truth").is_between("low", "high").mean()).round(1),
            bias_in_sd=(error.mean() / error.std()).round(2),
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=2)
    parser.add_argument("--runs", type=int, default=500, help="in each world")
    options, found = parser.parse_args(), []
    for seed in range(1, 1 + options.worlds):
        world = VideoPlatform(**SMALL | {"users": 40 * SMALL["users"]}, seed=seed)
        population = Population(world, fitted(world, days=3))
        found += [population.run(SMALL["users"], run) for run in range(options.runs)]
    print(table(coverage(pl.concat(found), "figure", "estimator").to_dicts()))


if __name__ == "__main__":
    main()
