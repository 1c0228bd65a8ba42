"""The default rule beside the paper's on the simulated search page, with 5% of slots left empty.

    python -m benchmarks.uplift_search [--runs N] [--first-seed N] [--loops N]

The reward is revenue, and the features are the widget, the slot, the query and its words, the
device and membership. Every model goes through `fit` and `update`. "In a file" is one fit on 28
days, judged by the true uplift of the next three. In the loop, each of those days is withheld as
the server would, and learned overnight. The widgets are dealt at random, so only the rule differs.
"""

import argparse
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks.harness import table
from benchmarks.uplift_posterior import WITHHELD, Result, mean
from hedgerank.policy.withholding import Flips
from hedgerank.simulation import SearchPage

DAYS, USERS = 28, 2_500  # about 7,000 rows a day
RULES: dict[str, dict[str, Any]] = {
    "posterior": {},
    "posterior, no gate": {"gate": False},
    "zero": {"rule": "zero"},
    "coco-m-beta": {"rule": "coco-m-beta", "by": "slot"},
    "average, cap 5%": {"rule": "average", "by": "slot", "cap": 0.05},
}
LOOPED = ["posterior", "posterior, no gate", "coco-m-beta"]


def config(**uplift: Any) -> dict[str, Any]:
    return {
        "log": {"time": "time_ms", "item": "widget", "request": "request_id"},
        "features": {"categorical": ["query", "slot", "device", "is_member"], "tags": ["words"]},
        "uplift": {"shown": "is_shown", "propensity": "propensity", "reward": "revenue"} | uplift,
    }


def described(world: SearchPage, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with their features and their true effects."""
    users = world.users().drop("joined_ms")
    rows = world.truth(rows).join(users, on="user_id", maintain_order="left")
    return rows.with_columns(words=pl.col("query").str.split(" "))


def in_file(seed: int) -> dict[str, Result]:
    world, results = SearchPage(users=USERS, withheld=WITHHELD, seed=seed), {}
    log, fresh = (described(world, world.log(days)) for days in (DAYS, 3))
    for name, options in RULES.items():
        if options.get("gate", True):
            scored = hedgerank.fit(config(**options), log, threads=1).score(fresh, threads=1)
            results[name] = Result.of(fresh, scored["uplift.suppress"].to_numpy())
        else:  # the gate changes nothing about the estimates of the fit before
            results[name] = Result.of(fresh, scored["uplift.p_harm"].to_numpy() > 0.7)
    return results


def in_loop(seed: int, options: dict[str, Any]) -> Result:
    world, rng = SearchPage(users=USERS, withheld=WITHHELD, seed=seed), np.random.default_rng(seed)
    logs = [described(world, world.log(1))]
    model = hedgerank.fit(config(**options), logs[0], threads=1)
    for _ in range(DAYS - 1):
        dealt = world.logging_policy()
        requests = world.requests().join(dealt, on=["request_id", "slot", "widget"], how="semi")
        scored = model.score(described(world, requests), threads=1)
        columns = {c.name: c.to_numpy() for c in scored.select("^uplift.*$")}
        demand = model.scorer.snapshot.manifest["signals"]["uplift"].get("ramp_demand", 0)
        withheld, propensity = Flips(chance=WITHHELD, top=None, rng=rng, demand=demand).apply(
            columns["uplift.suppress"], np.arange(len(scored)), columns
        )
        answer = requests.with_columns(is_shown=1 - withheld, propensity=propensity)
        logs.append(described(world, world.respond(answer)))
        world.next_day()
        model.update(logs[-1], threads=1)
    log = pl.concat(logs)
    return Result.of(log, log["is_shown"].to_numpy() == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--loops", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    files = [in_file(options.first_seed + run) for run in range(options.runs)]
    rows = []
    for name, rule in RULES.items():
        row = {
            "Rule": name,
            "In a file": mean(each[name].of_best for each in files),
            "Withheld": mean(each[name].withheld for each in files),
        }
        if options.loops and name in LOOPED:
            loops = [in_loop(options.first_seed + run, rule) for run in range(options.loops)]
            row["In the loop"] = mean(each.of_best for each in loops)
        rows.append(row)
    print(
        f"Shares of the best gain; {options.runs} fits and {options.loops} loops\n\n{table(rows)}"
    )


if __name__ == "__main__":
    main()
