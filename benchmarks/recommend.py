"""Recommending from logs of events, against peers, on real logs and at scale.

    python -m benchmarks.recommend quality DATA [--peers two_stage als] [--validation]
    python -m benchmarks.recommend speed [--items 10000 1000000]

`quality` follows the next-event protocol: it learns the first four fifths of a log, and every
method gets the same evenly spaced requests of the rest. Last.fm has no times, so two artists are
held out for each user. `--validation` does the same within the training rows, for choosing
defaults. `speed` fits generated logs with ten events for each item, each in a fresh process.
"""

import argparse
import importlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks import harness
from hedgerank.core.keys import keys_of_values
from hedgerank.core.rows import LoggedRows
from hedgerank.evaluation.next_event import HeldOutEvents, page_metrics
from hedgerank.evaluation.unlearned import UnlearnedRows
from hedgerank.features.reading import TableRows, open_log

TOP = 20
LOG = {"kind": "events", "user": "user", "item": "item"}
PEERS = {"two_stage": "Two-stage LambdaMART", "als": "ALS", "sasrec": "SASRec", "ease": "EASE"}
WITH_TIMES, WITHOUT_TIMES = ("two_stage", "als", "sasrec"), ("als", "ease")


def real_logs(data: Path) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each log as `user`, `item` and, if it has one, `time` in milliseconds."""
    clicks = pl.read_csv(data / "yoochoose" / "clicks.tsv.gz", separator="\t")
    milliseconds = (1000 * pl.col("Time")).round().cast(pl.Int64)
    yield "Yoochoose", clicks.select(user="SessionId", item="ItemId", time=milliseconds)
    events = pl.read_csv(data / "tmall" / "events.csv.gz", try_parse_dates=True)
    milliseconds = pl.col("visit_datetime").dt.epoch("ms")
    yield "Tmall", events.select(user="user_id", item="brand_id", time=milliseconds)
    lines = (data / "movietweetings" / "ratings.dat").read_text().splitlines()
    ratings = (line.split("::") for line in lines)
    rows = [(user, film, 1000 * int(seconds)) for user, film, _, seconds in ratings]
    yield "MovieTweetings", pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    plays = pl.read_csv(data / "lastfm" / "user_artists.dat.gz", separator="\t")
    yield "Last.fm", plays.select(user="userID", item="artistID")


def split(log: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows to learn, and those to test on."""
    if "time" in log.columns:
        log = log.sort("time", maintain_order=True)
        is_test = pl.col("time") >= log["time"][len(log) * 4 // 5]
    else:
        log = log.sample(fraction=1, shuffle=True, seed=0)
        is_test = ((pl.int_range(pl.len()) < 2) & (pl.len() > 2)).over("user")
    return log.filter(~is_test), log.filter(is_test)


def timed[Model](fit: Callable[[pl.DataFrame], Model], train: pl.DataFrame) -> tuple[Model, float]:
    """A model and its CPU seconds, after a small fit that pays for imports and compilation."""
    fit(train.head(3000))
    start = time.process_time()
    return fit(train), time.process_time() - start


def quality(name: str, log: pl.DataFrame, peers: list[str]) -> list[dict[str, str]]:
    """A row for hedgerank and for each peer, with its nDCG less hedgerank's on equal requests."""
    (train, test), has_times = split(log), "time" in log.columns
    config = {"log": LOG | ({"time": "time"} if has_times else {})}
    model, seconds = timed(lambda rows: hedgerank.fit(config, rows, threads=1), train)
    sources = [TableRows(each) for each in open_log(model.config, test)]
    rows = LoggedRows.concat(list(UnlearnedRows(model.scorer, sources, checked=False)))
    events = HeldOutEvents.of(model.scorer, rows)
    chosen = events.requests("event")
    results = {"hedgerank": ([each.model for each in events.replay(chosen, TOP)], seconds)}

    firsts, users = events.rows.take(events.bounds[chosen]), test["user"].unique()
    ids = dict(zip(keys_of_values(users.to_list()).tolist(), users, strict=True))
    requests = pl.DataFrame({"user": [ids[key] for key in firsts.features["user"].tolist()]})
    requests = requests.with_columns(time=firsts.time if has_times else 1)
    train = train if has_times else train.with_columns(time=0)
    known = pl.concat([train, test]) if has_times else train
    for peer in (peer for peer in (WITH_TIMES if has_times else WITHOUT_TIMES) if peer in peers):
        fitted, seconds = timed(importlib.import_module(f"benchmarks.peers.{peer}").fit, train)
        pages = [keys_of_values(page) for page in fitted.recommend(known, requests, TOP)]
        results[PEERS[peer]] = pages, seconds

    answers, table, own = [events.answers(request, "event") for request in chosen], [], None
    for method, (pages, seconds) in results.items():
        metrics = np.array([page_metrics(*each, TOP) for each in zip(pages, answers, strict=True)])
        row = {"Log": name, "Method": method, "Requests": f"{len(chosen):,}"}
        means = (f"{mean:.3f}" for mean in metrics.mean(axis=0))
        row |= dict(zip(("nDCG", "Recall", "MRR"), means, strict=True))
        row["Fit, CPU s"] = f"{seconds:.1f}"
        if own is None:
            own = metrics[:, 0]
        else:
            gaps = metrics[:, 0] - own
            row["nDCG less ours"] = f"{gaps.mean():+.3f} ± {2 * gaps.std() / len(gaps) ** 0.5:.3f}"
        table.append(row)
    return table


def generate(path: Path, items: int) -> None:
    """Ten events for each item over 30 days, in sessions of ten. Every item has at least one.

    Half of a session's items are near one that it drew by popularity, and the rest are so drawn.
    """
    rng, size = np.random.default_rng(0), 10 * items
    popular = (items ** rng.random((items, 10))).astype(np.int64) - 1
    near = (popular[:, :1] + rng.integers(20, size=popular.shape)) % items
    chosen = np.where(rng.random(popular.shape) < 0.5, near, popular)
    chosen[np.arange(items), rng.integers(10, size=items)] = rng.permutation(items)
    times = 1_704_067_200_000 + np.linspace(0, 30 * 86_400_000, size).astype(np.int64)
    log = {"user": np.arange(size) // 10, "item": chosen.ravel(), "time": times}
    pl.DataFrame(log).write_parquet(path)


def fit_file(path: str, folder: str, threads: int) -> None:
    """Fit a generated log, and save the model."""
    hedgerank.fit({"log": LOG | {"time": "time"}}, path, threads=threads).save(folder)


def latencies(folders: list[str], sizes: list[int], threads: int) -> list[dict[str, float]]:
    """For each model, the median CPU milliseconds of a call, with all calls taking turns."""
    rng, models = np.random.default_rng(0), [hedgerank.load(folder) for folder in folders]
    times = np.zeros((600, len(models), 2))
    for turn in times:
        for model, items, spent in zip(models, sizes, turn, strict=True):
            user, ids = items - 1 - int(rng.integers(5000)), rng.integers(items, size=500).tolist()
            start = time.process_time()
            model.recommend(user, top=TOP)
            middle = time.process_time()
            model.rank(ids, user=user, top=TOP)
            spent[:] = middle - start, time.process_time() - middle
    medians = 1000 * np.median(times[100:], axis=0)
    return [{"recommend": recommend, "rank": rank} for recommend, rank in medians.tolist()]


def speed(sizes: list[int]) -> list[dict[str, Any]]:
    """A row for each size of catalogue."""
    with tempfile.TemporaryDirectory() as scratch:
        folders, fits = [f"{scratch}/model-{items}" for items in sizes], []
        for items, folder in zip(sizes, folders, strict=True):
            generate(path := Path(scratch, "log.parquet"), items)
            fits.append(
                harness.call("benchmarks.recommend:fit_file", threads=1, path=path, folder=folder)
            )
        calls = harness.call(
            "benchmarks.recommend:latencies", threads=1, folders=folders, sizes=sizes
        ).result
    return [
        {
            "Items": f"{items:,}",
            "Events": f"{10 * items:,}",
            "Fit, CPU s": f"{fit.cpu_seconds:.0f}",
            "Peak MB": f"{fit.peak_mb:,.0f}",
            "recommend, ms": f"{call['recommend']:.2f}",
            "rank of 500 ids, ms": f"{call['rank']:.2f}",
        }
        for items, fit, call in zip(sizes, fits, calls, strict=True)
    ]


def main() -> None:
    """Print one of the two tables."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    real = commands.add_parser("quality")
    real.add_argument("data", type=Path)
    real.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    real.add_argument("--validation", action="store_true")
    generated = commands.add_parser("speed")
    generated.add_argument("--items", type=int, nargs="+", default=[10_000, 1_000_000])
    arguments = parser.parse_args()
    if arguments.command == "speed":
        harness.print_table("Generated logs of events", speed(arguments.items))
        return
    rows = []
    for name, log in real_logs(arguments.data):
        rows += quality(name, split(log)[0] if arguments.validation else log, arguments.peers)
    harness.print_table(f"The next event, at {TOP}", rows)


if __name__ == "__main__":
    main()
