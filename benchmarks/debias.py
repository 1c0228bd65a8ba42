"""Does a debias branch remove what it is given, and keep what users prefer?

python -m benchmarks.debias DATA [--only kuairand simulated preference candidates lightgbm cost]
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks import datasets, logs
from benchmarks.harness import hardware, table
from hedgerank.core.metrics import correlation
from hedgerank.core.results import Report
from hedgerank.evaluation.debias.statistics import ks_from_uniform
from hedgerank.signals.debias import baselines
from hedgerank.simulation import VideoPlatform

Row = dict[str, Any]

LENGTH = "duration_ms"
CATEGORICAL = ["source", "region", "age_band", "device", "author_id", "category", "format"]
TASKS = {
    "click": {"label": "is_click"},
    "skip": {"label": "is_skip"},
    "finish": {"label": "play_time_ms >= duration_ms"},
    "watch": {"label": "play_time_ms / 1000", "kind": "amount"},
}
BRANCHES = {f"fair_{t}": {"task": t, "given": ["user", LENGTH]} for t in ("watch", "finish")}
SIMULATED: dict[str, Any] = {
    "log": {
        "time": "time_ms",
        "user": "user_id",
        "item": "video_id",
        "request": "request_id",
        "position": "position",
        "item_created": "created_ms",
    },
    "features": {
        "categorical": CATEGORICAL,
        "numeric": [LENGTH],
        "tags": ["tags"],
        "history": ["author_id", ["user_id", "category"]],
    },
    "tasks": TASKS,
    "debias": BRANCHES,
}


def kuairand(data: Path, seeds: int) -> Iterator[Row]:
    """KuaiRand's test days, given user and length, with no update.

    A `[live]` model is judged twice: with each outcome sent to it, and with none.
    """
    split = datasets.kuairand(data / "kuairand")
    frozen = {name: section for name, section in split.config.items() if name != "live"}
    for seed in range(seeds):
        for live in ({}, {"live": {"after": "play_time_ms / 1000"}}):
            config = frozen | live | {"training": {"seed": seed}}
            model = hedgerank.fit(config | {"debias": BRANCHES}, split.train)
            scored = model.score(split.test)
            state = {"state": "[live], with events" if live else "frozen"}
            yield from ({"seed": seed} | state | row for row in _checks(model.evaluate(split.test)))
            if live:
                yield from (
                    {"seed": seed, "state": "[live], no events"} | row for row in _left(scored)
                )
            if not seed:
                plain = hedgerank.fit(config, split.train).score(split.test)
                assert scored.select(plain.columns).equals(plain), "a branch changed the ranker"


def lightgbm(data: Path, seeds: int) -> Iterator[Row]:
    """KuaiRand from a log of LightGBM's scores, ids and lengths, with no labels and no time.

    LightGBM learns from the first half of the training days, and its scores for the second half
    are the log.
    """
    import lightgbm

    split = datasets.kuairand(data / "kuairand")
    train = split.train.sort("time_ms")
    past, logged = train[: len(train) // 2], train[len(train) // 2 :]
    columns = ["user_id", "video_id", "tab", LENGTH]
    labels = {
        "watch": ("poisson", past["play_time_ms"] / 1000),
        "finish": ("binary", (past["play_time_ms"] >= past[LENGTH]) & (past[LENGTH] > 0)),
    }
    boosters = {
        task: lightgbm.train(
            {"objective": objective, "verbose": -1, "learning_rate": 0.05},
            lightgbm.Dataset(
                past[columns].to_numpy(), label.to_numpy(), categorical_feature=[0, 1, 2]
            ),
        )
        for task, (objective, label) in labels.items()
    }

    def scores(rows: pl.DataFrame) -> pl.DataFrame:
        made = {f"{t}_score": b.predict(rows[columns].to_numpy()) for t, b in boosters.items()}
        return rows.select("user_id", "video_id", LENGTH, **made)

    config = {
        "log": {"user": "user_id", "item": "video_id"},
        "features": {"numeric": [LENGTH]},
        "tasks": {
            "watch": {"prediction": "watch_score", "kind": "amount"},
            "finish": {"prediction": "finish_score"},
        },
        "debias": BRANCHES,
    }
    for seed in range(seeds):
        model = hedgerank.fit(config | {"training": {"seed": seed}}, scores(logged))
        yield from ({"seed": seed} | row for row in _checks(model.evaluate(scores(split.test))))


def simulated(data: Path, seeds: int) -> Iterator[Row]:
    """A million simulated rows over ten days, after a million to learn from."""
    for seed in range(seeds):
        world = VideoPlatform(users=10_000, items=10_000, seed=seed)
        model = _fit(world, SIMULATED, world.log(10, rows_per_day=100_000))
        frozen, scored = hedgerank.Model(model.scorer.snapshot), {"daily": [], "never": []}
        for _ in range(10):
            day = world.log(1, rows_per_day=100_000)
            for updated, each in (("daily", model), ("never", frozen)):
                each.update(users=world.users(), items=world.items())
                scored[updated].append(each.score(day))
            model.update(day)
        for updated, days in scored.items():
            yield from ({"seed": seed, "updated": updated} | row for row in _left(pl.concat(days)))


def preference(data: Path, seeds: int) -> Iterator[Row]:
    """Spearman correlation with the true preference, within the next day's requests."""
    for effect in (0.0, 0.2):
        for seed in range(seeds):
            world = VideoPlatform(personal_length_effect=effect, seed=seed)
            log = world.log(14, rows_per_day=30_000)
            rankings = _rankings(world, log)
            within = pl.corr(pl.exclude("request_id", "truth"), "truth", method="spearman")
            means = rankings.group_by("request_id").agg(within).drop("request_id").mean()
            agreement = {name: f"{value:.3f}" for name, value in means.row(0, named=True).items()}
            yield {"personal effect": effect, "seed": seed} | agreement


def candidates(data: Path, seeds: int) -> Iterator[Row]:
    """New candidates, when only the tenth with the most true watch time was ever shown."""
    for seed in range(seeds):
        world, offered, shown = VideoPlatform(users=5_000, seed=seed), [], []
        for _ in range(14):
            offered.append(world.requests())
            best = world.truth(offered[-1]).sort("true_watch", descending=True)
            shown.append(world.respond(best.group_by("request_id", maintain_order=True).head(4)))
            world.next_day()
        branch = BRANCHES["fair_watch"]
        branches = {"candidates": branch, "shown": branch | {"fit_on": "shown"}}
        model = _fit(world, SIMULATED | {"debias": branches}, shown, candidates=offered)
        rows = model.score(world.requests())
        for name in branches:
            z = rows[f"{name}.z"].to_numpy()
            yield {
                "seed": seed,
                "fitted on": name,
                "mean z": f"{z.mean():+.3f}",
                "below −1": f"{(z < -1).mean():.0%}",
                "z with length": f"{correlation(z, rows[LENGTH].to_numpy()):+.3f}",
            }


def cost(data: Path, seeds: int) -> Iterator[Row]:
    """CPU time on one thread, without and with a branch: medians of alternating runs."""
    log = logs.generate(5_000_000)
    plain = logs.config(log.train)
    configs = [plain, plain | {"debias": logs.config(log.train, signals=True)["debias"]}]
    hedgerank.fit(configs[1], log.test, threads=1)  # loads the libraries
    models: list[hedgerank.Model] = []
    fits = [
        [_seconds(lambda c=c: models.append(hedgerank.fit(c, threads=1))) for c in configs]
        for _ in range(seeds)
    ]
    ranks = [
        [1000 * _seconds(lambda m=m, r=r: m.rank(**r)) for m in models[:2] * 2][2:]
        for r in logs.requests(log.test, 300)
    ]
    for what, pairs in (("fit, s", fits), ("rank 500, ms", ranks)):
        without, with_branch = (statistics.median(each) for each in zip(*pairs, strict=True))
        yield {
            "work": what,
            "without": f"{without:.3f}",
            "with": f"{with_branch:.3f}",
            "added": f"{with_branch / without - 1:+.1%}",
            "on": hardware(),
        }


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _fit(world: VideoPlatform, config: Row, log: Any, **options: Any) -> hedgerank.Model:
    return hedgerank.fit(config, log, users=world.users(), items=world.items(), **options)


def _left(scored: pl.DataFrame) -> Iterator[Row]:
    """How much of the length is left in z, for rows that `score` gave."""
    for name, branch in BRANCHES.items():
        raw, z, percentile, length = (
            scored[column].to_numpy()
            for column in (branch["task"], f"{name}.z", f"{name}.percentile", LENGTH)
        )
        yield {
            "task": branch["task"],
            "prediction with length": f"{correlation(raw, length):+.3f}",
            "z with length": f"{correlation(z, length):+.4f}",
            "KS": f"{ks_from_uniform(percentile):.3f}",
        }


def _checks(report: Report) -> Iterator[Row]:
    for name, branch in BRANCHES.items():
        tables = report[name].tables
        left = dict(tables["dependence"].filter(feature=LENGTH)["signal", "correlation"].rows())
        yield {
            "task": branch["task"],
            "prediction with length": f"{left['prediction']:+.3f}",
            "z with length": f"{left['z']:+.3f}",
            "rps with length": f"{left['rps']:+.3f}",
            "KS": f"{tables['fit']['ks'][0]:.3f}",
        } | {f"NLL, {model}": f"{nll:.2f}" for model, nll in tables["likelihood"].rows()}


def _rankings(world: VideoPlatform, log: pl.DataFrame) -> pl.DataFrame:
    """Each method's score for today's candidates. The VVPs are tasks of the same ranker."""
    edges, seconds = baselines.bucket_edges(log[LENGTH].to_numpy()), pl.col("play_time_ms") / 1000
    lengths = baselines.bucket_of(log[LENGTH].to_numpy(), edges)
    watch, config = log.select(seconds).to_series().to_numpy(), copy.deepcopy(SIMULATED)
    for level in (90, 95):
        passed = baselines.vvp(
            lengths, watch, baselines.vvp_thresholds(lengths, watch, level / 100)
        )
        log = log.with_columns(pl.Series(f"passed{level}", passed))
        config["tasks"][f"vvp{level}"] = {"label": f"passed{level}"}
    week = log.filter(pl.col("time_ms") > pl.max("time_ms") - 7 * logs.DAY_MS)
    rows = (
        _fit(world, config, log)
        .score(world.truth(world.requests()))
        .join(week.group_by("video_id").agg(usual=seconds.mean()), "video_id", "left")
    )
    predicted, buckets = rows["watch"].to_numpy(), baselines.Buckets.fit(lengths, watch)
    theirs = baselines.bucket_of(rows[LENGTH].to_numpy(), edges)
    usual = rows["usual"].fill_null(buckets.mean(theirs).mean()).to_numpy()
    nts = baselines.nts(predicted, rows["skip"].to_numpy(), usual)
    return pl.DataFrame(
        {
            "request_id": rows["request_id"],
            "truth": rows["true_preference"],
            "z": rows["fair_watch.z"],
            "rps": rows["fair_watch.rps"],
            "watch time": predicted,
            "buckets, difference": buckets.difference(theirs, predicted),
            "buckets, z": buckets.z(theirs, predicted),
            "VVP90": rows["vvp90"],
            "VVP95": rows["vvp95"],
            "VVP95 × NTS": np.asarray(rows["vvp95"]) * nts,
        }
    )


if __name__ == "__main__":
    studies = {f.__name__: f for f in (kuairand, simulated, preference, candidates, lightgbm, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds kuairand/")
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies)[:-1])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for study in map(studies.__getitem__, arguments.only):
        results = list(study(arguments.data.resolve(), arguments.seeds))
        print(f"\n{study.__doc__.splitlines()[0]}\n\n{table(results)}", flush=True)
