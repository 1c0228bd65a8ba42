"""Time `Model.rank` on one request, beside torch-rechub in ONNX Runtime.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.rank [--models FOLDER]

A request is a user and some candidates, each a dict of 19 features. Every tool converts them,
scores them and sorts them. hedgerank also reads its counters and posteriors, and returns a dict for
each candidate, where the peer returns two lists. "rechub-same" has hedgerank's dimension, layers
and widths, and "rechub-large" a size that is common in papers.

Each figure is the median CPU time of a request on one thread, over rounds in which the tools take
turns. The `[live]` model has observed events, and is given the time of each request.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

import hedgerank
from benchmarks import harness, logs
from benchmarks.peers import rechub_onnx

PLAIN, LIVE, SIGNALS = "hedgerank", "hedgerank, [live]", "hedgerank, two signals"
PEERS = {"rechub-same": "same", "rechub-large": "large"}
SIZES = (20, 500)
REQUESTS = 40


def cpu_seconds(
    tools: Mapping[str, Callable[..., object]], requests: Sequence[dict[str, Any]], rounds: int
) -> dict[str, float]:
    """Each tool's median CPU time for a request, whose entries are its keyword arguments.

    The tools take turns, after one round to warm up. Each request is decoded just before it is
    timed, as in a server.
    """
    bodies = [msgspec.json.encode(request) for request in requests]
    times: dict[str, list[float]] = {name: [] for name in tools}
    for _ in range(1 + rounds):
        for name, rank in tools.items():
            for request in map(msgspec.json.decode, bodies):
                start = time.process_time()
                rank(**request)
                times[name].append(time.process_time() - start)
    return {name: statistics.median(each[len(bodies) :]) for name, each in times.items()}


def rankers(log: logs.Log, folder: Path) -> dict[str, Callable[..., object]]:
    """Each tool's `rank`. A model is fitted unless the folder has it."""
    configs = {
        "plain": logs.config(log.train),
        "live": logs.config(log.train) | {"live": {}},
        "signals": logs.config(log.train, signals=True),
    }
    for name, config in configs.items():
        if not (folder / name).exists():
            hedgerank.fit(config, threads=1).save(folder / name)
    for size in PEERS.values():
        if not (model := folder / size).exists():
            model.mkdir()
            harness.call(
                "benchmarks.peers.rechub:fit", train=log.train, model=model, size=size, threads=1
            )
            harness.call("benchmarks.peers.rechub:export", model=model, threads=1)
    plain, live, signals = (hedgerank.load(folder / name) for name in configs)
    live.observe(events := pl.read_csv(log.test, n_rows=10_000))
    return {
        PLAIN: plain.rank,
        LIVE: partial(live.rank, time=events[logs.TIME].max()),
        SIGNALS: signals.rank,
    } | {name: rechub_onnx.Ranker(folder / size, threads=1).rank for name, size in PEERS.items()}


def main() -> None:
    """Fit the models, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the log")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--models", type=Path, help="a folder that keeps them for the next run")
    options = parser.parse_args()
    log = logs.generate(options.rows)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        tools = rankers(log, folder.resolve())
        rows: dict[str, dict[str, str]] = {name: {"Tool": name} for name in tools}
        for size in SIZES:
            requests = list(logs.requests(log.test, REQUESTS, size=size))
            seconds = cpu_seconds(tools, requests, options.rounds)
            for name, row in rows.items():
                row[f"{size} dicts, µs"] = f"{1e6 * seconds[name]:,.0f}"
                row[f"{size}, over hedgerank"] = f"{seconds[name] / seconds[PLAIN]:.2f}x"
    harness.print_table("One request", list(rows.values()))


if __name__ == "__main__":
    main()
