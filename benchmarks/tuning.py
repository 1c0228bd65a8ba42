"""How often `tune` breaks a guardrail, how much of the best gain it finds, and how fast it is.

    python -m benchmarks.tuning [--worlds 4] [--runs 25] [--no-propensities]

The goal is the most watch time with clicks down at most 1%, from a policy that sorts by clicks. In
each world one model learns a week. A run shuffles the next day's requests afresh and draws new
outcomes. The truth is the exact mean of what a policy would show to those requests, and the best
policy is the one, on a grid of weights for all three tasks, that truly gains most within the limit.
"""

import argparse
import time
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks.harness import print_table
from benchmarks.off_policy import CONFIG
from hedgerank.simulation import VideoPlatform
from hedgerank.simulation.draws import Chance

TASKS = CONFIG["tasks"] | {"like": {"label": "is_like"}}
OBJECTIVE: dict[str, Any] = {"maximize": "watch", "keep": "click >= -1%"}
USERS = 7_000  # who send about 8,000 requests a day


class Day:
    """One day's requests, with the truth about any value model, and any number of logs."""

    def __init__(self, world: VideoPlatform, model: hedgerank.Model) -> None:
        self._world, self.candidates = world, world.requests()
        self._shape = (self.candidates["request_id"].n_unique(), -1)
        self._scored = model.score(self.candidates, threads=1)
        at = (world.truth(self.candidates.with_columns(position=p)) for p in range(world.top))
        means = [each.select("true_click", "true_watch").to_numpy() for each in at]
        self._means = np.stack(means).reshape(world.top, *self._shape, 2)
        self._today = self._earned({"click": 1.0})

    def true_lifts(self, value: Mapping[str, float]) -> tuple[float, float]:
        """The true change in clicks and in watch time, in percent."""
        clicks, watch = 100 * (self._earned(value) / self._today - 1)
        return clicks, watch

    def best_gain(self) -> float:
        """The largest true gain in watch time that keeps the guardrail."""
        grid = product(np.geomspace(1e-4, 0.1, 60), (-0.5, 0, 0.25, 0.5, 1, 2))
        lifts = (self.true_lifts({"click": 1, "watch": w, "like": like}) for w, like in grid)
        return max(watch for clicks, watch in lifts if clicks >= -1)

    def log(self, seed: int, *, shuffled: bool = True) -> pl.DataFrame:
        """The day with other luck: in a random order, or in the order of today's policy."""
        world, clicks = self._world.copy(), self._scored["click"].to_numpy()
        world._chance = Chance(seed)
        order = self._top(np.random.default_rng(seed).random(len(clicks)) if shuffled else clicks)
        requests, each = np.arange(len(order))[:, None], len(clicks) // len(order)
        shown = self.candidates[(requests * each + order).ravel()]
        return world.respond(shown.with_columns(propensity=1 / each) if shuffled else shown)

    def _top(self, scores: np.ndarray) -> np.ndarray:
        return np.argsort(-scores.reshape(self._shape), kind="stable")[:, : self._world.top]

    def _earned(self, value: Mapping[str, float]) -> np.ndarray:
        order = self._top(sum(w * self._scored[task].to_numpy() for task, w in value.items()))
        places, requests = np.arange(order.shape[1]), np.arange(len(order))[:, None]
        return self._means[places, requests, order].sum(axis=(0, 1))


def fitted(seed: int, users: int = USERS) -> tuple[VideoPlatform, hedgerank.Model]:
    """A world, and a model of its first week."""
    world = VideoPlatform(users=users, seed=seed)
    log, tables = world.log(7), {"users": world.users(), "items": world.items()}
    return world, hedgerank.fit(CONFIG | {"tasks": TASKS}, log, **tables, threads=1)


def runs(day: Day, model: hedgerank.Model, seeds: range, *, shuffled: bool) -> Iterator[dict]:
    """For each log of the day, the truth about the pick."""
    best = day.best_gain()
    for seed in seeds:
        candidates = day.candidates if shuffled else None
        log = day.log(seed, shuffled=shuffled)
        pick = model.tune(log, candidates=candidates, threads=1, **OBJECTIVE).pick
        clicks, watch = day.true_lifts(pick.value) if pick else (0.0, 0.0)
        yield {"picked": bool(pick), "clicks": clicks, "watch": watch, "best": best}


def summary(found: pl.DataFrame) -> dict[str, Any]:
    """The figures of some runs."""
    return found.select(
        pl.len().alias("Runs"),
        pl.sum("picked").alias("With a pick"),
        (pl.col("clicks") < -1).sum().alias("Guardrail broken"),
        pl.mean("clicks").round(2).alias("Clicks, %"),
        pl.mean("watch").round(1).alias("Watch time, %"),
        (100 * pl.col("watch") / pl.col("best")).mean().round(1).alias("Share of the best, %"),
    ).row(0, named=True)


def speed(seed: int) -> list[dict[str, str]]:
    """The CPU time of `tune` and of `rank` on a million candidates: medians of three rounds."""
    world, model = fitted(seed, users=2_000)
    days = [(world.requests(), world.log(1)) for _ in range(12)]
    candidates, log = (pl.concat(frames) for frames in zip(*days, strict=True))
    candidates = candidates.head(1_000_000)
    calls = {
        "rank": lambda: model.rank(candidates, threads=1),
        "tune": lambda: model.tune(log, candidates=candidates, threads=1, **OBJECTIVE),
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in product(range(3), calls.items()):
        start = time.process_time()
        call()
        seconds[name].append(time.process_time() - start)
    return [{"Call": name, "CPU seconds": f"{np.median(s):.2f}"} for name, s in seconds.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=4, help="0 measures only the speed")
    parser.add_argument("--runs", type=int, default=25, help="in each world")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--no-propensities", action="store_true", help="log today's policy")
    options, found = parser.parse_args(), {}
    for seed in range(options.first_seed, options.first_seed + options.worlds):
        world, model = fitted(seed)
        seeds = range(1000 * seed, 1000 * seed + options.runs)
        each = runs(Day(world, model), model, seeds, shuffled=not options.no_propensities)
        found[str(seed)] = pl.DataFrame(each)
    if found:
        found["all"] = pl.concat(found.values())
        print_table("The picks", [{"World": name} | summary(f) for name, f in found.items()])
    else:
        print_table("A million candidates", speed(options.first_seed))


if __name__ == "__main__":
    main()
