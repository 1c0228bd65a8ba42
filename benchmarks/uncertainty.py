"""Check the uncertainty estimates on real and simulated logs, and measure what they cost.

    python -m benchmarks.uncertainty DATA [--only PART ...] [--seeds N]

DATA holds the folders `kuairand` and `movietweetings`.
"""

import argparse
import statistics
import time
import tomllib
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl
import polars.selectors as cs
import torch

import hedgerank
from benchmarks import datasets, harness, logs
from hedgerank.core.links import Kind, to_link
from hedgerank.core.metrics import quantile_bins
from hedgerank.evaluation.held_out import score_held_out
from hedgerank.evaluation.uncertainty import checks
from hedgerank.evaluation.uncertainty.audit import BOTH
from hedgerank.features.reading import TableRows, open_log
from hedgerank.features.requests import RequestParser
from hedgerank.signals.uncertainty.priors import PaperPrior, RepeatsPrior
from hedgerank.simulation import VideoPlatform
from hedgerank.simulation.surfaces import Feed

THREE = ["link_sd", "error", "prior_variance"]
ALL = [*THREE, "ensemble", "dropout", "random"]
DAYS = 21


def show(title: str, table: pl.DataFrame) -> None:
    """Print a table of statistics."""
    rounded = table.drop("task", "note", strict=False).with_columns(cs.float().round_sig_figs(3))
    print(f"\n{title}\n\n{harness.table(rounded.to_dicts())}", flush=True)


def fitted(split: datasets.Split, **uncertainty: Any) -> hedgerank.Model:
    """A model of a real log, with uncertainty for its first task."""
    section = {"tasks": list(split.config["tasks"])[:1]} | uncertainty
    return hedgerank.fit(split.config | {"uncertainty": section}, log=split.train)


def first_day(split: datasets.Split) -> pl.DataFrame:
    """The test rows of KuaiRand's next period."""
    return split.test.filter(pl.col("date") == pl.col("date").min())


def kuairand(options: argparse.Namespace) -> None:
    """The paper's Table 1, the audit, the flags, and that the ranker is untouched."""
    split = datasets.kuairand(options.data / "kuairand")
    model, paper = fitted(split, estimators=ALL), fitted(split, prior="paper")
    section = model.evaluate(split.test)["uncertainty"]
    theirs = paper.evaluate(split.test)["uncertainty"].tables["tracking"]
    theirs = theirs.filter(estimate="prior_variance").with_columns(estimate=pl.lit("paper's prior"))
    show("KuaiRand clicks: Table 1", pl.concat([section.tables["tracking"], theirs]))
    show("KuaiRand clicks: coverage", section.tables["coverage"])
    show("KuaiRand clicks: audit", section.tables["audit"])
    for name, each in (("default", model), ("paper's prior", paper)):
        flags = each.evaluate(first_day(split))["uncertainty"].tables["flags"]
        show(f"KuaiRand, {name}: flags on the next day", flags)
    tasks, plain = list(split.config["tasks"]), hedgerank.fit(split.config, log=split.train)
    same = plain.score(split.test)[tasks].equals(model.score(split.test)[tasks])
    print(f"\nPredictions are identical with and without all six estimators: {same}")


def starts(options: argparse.Namespace) -> None:
    """Where the Beta head's α + β ends, from two starts that are far apart."""
    split, rows = datasets.kuairand(options.data / "kuairand"), []
    for prior, name, values in (
        (RepeatsPrior, "repeats", (-2, 5)),
        (PaperPrior, "paper", (0, 300)),
    ):
        for start in map(float, values):
            with patch.object(prior, "start", start):
                scored = fitted(split, prior=name).score(split.test)
            chance, learned = (
                torch.tensor(scored[n].to_numpy()) for n in ("click", "click.prior_variance")
            )
            noise, outputs = chance * (1 - chance), torch.full((2, len(chance)), start)
            variances = prior("binary").variance(outputs, chance, noise), learned
            first, last = (float((noise / each - 1).median()) for each in variances)
            rows.append({"prior": name, "α + β at the start": first, "at the end": last})
    show("KuaiRand clicks: median α + β, taking the prior's mean to be p", pl.DataFrame(rows))


def movietweetings(options: argparse.Namespace) -> None:
    """Uncertainty by a film's age, and the flags on the next week."""
    split = datasets.movietweetings(options.data / "movietweetings")
    model = fitted(split)
    week = split.test.filter(pl.col("time") < pl.col("time").min() + 7 * 86_400)
    tables = model.evaluate(split.test)["uncertainty"].tables
    show("MovieTweetings: by age in days", tables["by_age"])
    show("MovieTweetings: coverage", tables["coverage"])
    show("MovieTweetings: audit", tables["audit"])
    show(
        "MovieTweetings: flags on the next week",
        model.evaluate(week)["uncertainty"].tables["flags"],
    )


def simulated(options: argparse.Namespace) -> None:
    """The interval and the estimates against the truth, averaged over seeds."""
    found: dict[str, list[pl.DataFrame]] = {}
    for seed in range(options.seeds):
        for title, table in _one_world(seed).items():
            found.setdefault(title, []).append(table.drop("note", strict=False))
    for title, tables in found.items():
        table = pl.concat(tables)
        keys = [n for n in table.columns if table[n].dtype == pl.String or n == "age"]
        means = table.group_by(keys, maintain_order=True).mean().rename({"task": "of"})
        show(f"Simulator, mean of {options.seeds} seeds: {title}", means)
    clicks = pl.concat(found["the 90% interval"]).filter(task="click")
    show("Simulator: the 90% interval for clicks, seed by seed", clicks)


def _one_world(seed: int) -> dict[str, pl.DataFrame]:
    """The 22nd day. The prediction and the truth are both for each row's logged position."""
    world = VideoPlatform(seed=seed)
    log, users, items, later = world.log(DAYS), world.users(), world.items(), world.log(1)
    config = tomllib.loads((files("hedgerank.simulation") / "models" / "video.toml").read_text())
    config |= {"log": Feed.roles, "training": {"seed": seed}, "uncertainty": {}}
    model = hedgerank.fit(config, log, users=users, items=items)
    held_out = score_held_out(model.scorer, [*map(TableRows, open_log(model.config, later))], 1)
    rows = pl.DataFrame(held_out.columns).hstack(world.truth(later).select("^true_.*$"))
    tables = checks.evaluate("uncertainty", held_out).tables
    audited = dict(tables["coverage"].filter(id=BOTH).select("task", "coverage").rows())
    return {
        "the 90% interval": pl.DataFrame(
            {"task": task} | _coverage(rows, task) | {"by the audit": audited[task]}
            for task in model.config.tasks
        ),
        "against the true error": pl.DataFrame(
            {"task": task, "estimate": name} | _against_truth(rows, task, kind, name)
            for task, kind in model.config.kinds.items()
            for name in THREE
        ),
        "by age in days": tables["by_age"].filter(task="click"),
        "flags on the next day": tables["flags"].filter(task="click"),
    }


def _coverage(rows: pl.DataFrame, task: str) -> dict[str, float]:
    inside = pl.col(f"true_{task}").is_between(f"{task}.low", f"{task}.high")
    return rows.select(
        inside.mean().alias("all rows"),
        inside.filter(pl.col("item.views") == 0).mean().alias("new items"),
        inside.filter(pl.col("activity") == "low").mean().alias("occasional users"),
    ).row(0, named=True)


def _against_truth(rows: pl.DataFrame, task: str, kind: Kind, name: str) -> dict[str, float]:
    """Spearman's correlation of an estimate with the size of the true error."""
    true, predicted = (rows[each].cast(float).to_numpy() for each in (f"true_{task}", task))
    frame = pl.DataFrame(
        {
            "estimate": rows[f"{task}.{name}"],
            "on_link": abs(to_link(kind, predicted) - to_link(kind, true)),
            "in_units": abs(predicted - true),
            "decile": quantile_bins(predicted, 10),
        }
    )
    on_link, in_units = (pl.corr("estimate", n, method="spearman") for n in ("on_link", "in_units"))
    return {
        "on the link scale": frame.select(on_link).item(),
        "in the label's units, inside deciles of p": frame.group_by("decile")
        .agg(inside=in_units)["inside"]
        .mean(),
    }


def fitting(options: argparse.Namespace) -> None:
    """The CPU time of `fit` on a large log, with and without the three estimates."""
    config = logs.config(logs.generate(options.rows).train)
    arms = {"ranker alone": config, "three estimates": config | {"uncertainty": {}}}
    hedgerank.fit(logs.config(logs.generate(500_000).train), threads=1)  # loads the libraries
    times: dict[str, list[float]] = {name: [] for name in arms}
    for _ in range(options.repeats):
        for name, each in arms.items():
            times[name].append(_cpu_seconds(hedgerank.fit, each, threads=1))
    base = min(times["ranker alone"])
    rows = [
        {"fit": name, "CPU s": f"{min(each):.2f}", "added": f"{min(each) / base - 1:.1%}"}
        for name, each in times.items()
    ]
    harness.print_table(f"Fit on one thread, best of {options.repeats}", rows)


def scoring(options: argparse.Namespace) -> None:
    """The CPU time to score 500 parsed candidates, with and without their encoding."""
    log = logs.generate(500_000)
    config, request = logs.config(log.train), next(logs.requests(log.test, 1))
    arms = {
        "ranker alone": config,
        "three estimates": config | {"uncertainty": {}},
        "ten dropout passes": config | {"uncertainty": {"estimators": ["dropout"]}},
    }
    scorers = {name: hedgerank.fit(each, threads=1).scorer for name, each in arms.items()}
    times: dict[str, list[float]] = {name: [] for name in arms}
    encoding: list[float] = []
    for _ in range(30):
        for name, scorer in scorers.items():
            rows = RequestParser(scorer.encoder.parser).parse(**request).rows
            times[name] += [_cpu_seconds(scorer.score, rows) for _ in range(20)]
            encoding += [_cpu_seconds(scorer.encoder.encode, rows) for _ in range(5)]
    medians = {name: 1000 * statistics.median(each) for name, each in times.items()}
    shared, slowest = 1000 * statistics.median(encoding), medians["ten dropout passes"]
    table = [
        {"scoring": name, "CPU ms": f"{ms:.3f}"}
        | {"times as fast as dropout": f"{slowest / ms:.1f}"}
        | {"the same, encoding aside": f"{(slowest - shared) / (ms - shared):.1f}"}
        for name, ms in medians.items()
    ]
    harness.print_table("Scoring 500 rows, median", table)


def _cpu_seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


PARTS = {f.__name__: f for f in (kuairand, starts, movietweetings, simulated, fitting, scoring)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=5_000_000, help="of the log that is timed")
    parser.add_argument("--repeats", type=int, default=3, help="of each timed fit")
    chosen = parser.parse_args()
    for part in chosen.only:
        PARTS[part](chosen)
