"""Time `hedgerank serve` beside torch-rechub behind FastAPI, soak it, and fuzz it, on loopback.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.server

Each server has one core. hedgerank runs uncertainty, debiasing, suppression with its flips, and the
decision log; the peer gives bare scores. Both get the same bodies of 19 fields for each candidate,
and return as many items. With "ids", hedgerank gets item ids and a context, and looks the rest up;
the peer has nothing to look up in, so its figure for full dicts is the baseline there too.

It is also timed with no signals, but still with the log.

The peer comes in hedgerank's size, which is like for like, and in a size that is common in papers.

* CPU ms: what the server's process used for a request, with four always waiting; the median of
  rounds that alternate between the servers. The ratios are of these.
* p50, p99, with --latency: evenly spaced requests at half of that server's own rate. They mean
  something only on an idle machine.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from benchmarks import harness, logs
from benchmarks.load import HOST, Server, message, started
from benchmarks.logs import CATEGORICAL, ITEM, LABEL, NUMERIC, USER

OF_USER = ["country", "city", "age_band", "device", "account_days"]
OF_ITEM = ["author_id", "category", "language", "duration_s", "price", "quality"]
CONTEXT = [n for n in (*CATEGORICAL, *NUMERIC) if n not in (USER, ITEM, *OF_USER, *OF_ITEM)]
PEERS = {"same": "FastAPI + torch-rechub, same size", "large": "FastAPI + torch-rechub, large"}
DICTS, IDS = "hedgerank, dicts", "hedgerank, ids"
BARE_DICTS, BARE_IDS = "hedgerank with no signals, dicts", "hedgerank with no signals, ids"
ROUNDS = 5

type Variant = Literal["signals", "live", "bare"]


def fit(*, train: str, model: str, threads: int, variant: Variant) -> None:
    """A model with all three signals, unless bare. Showing a row of very low affinity does harm."""
    import hedgerank

    log, rng = pl.read_csv(train), np.random.default_rng(0)
    shown = rng.random(len(log)) < 0.5
    chance = 0.3 + shown * np.where(log["affinity"] < -1.3, -0.15, 0.05)
    config = logs.config(train, signals=True)
    config["features"] |= {"of_user": OF_USER, "of_item": OF_ITEM}
    config["uplift"] = {"shown": "shown", "propensity": 0.5, "reward": "reward"}
    steps = [
        {"do": "boost", "signal": "fair.z", "weight": 0.1},
        {"do": "deboost", "task": LABEL, "weight": 0.05, "when": {"activity": "low"}},
        {"do": "explore", "task": LABEL, "weight": 0.5, "when": {"activity": "high"}},
        {"do": "suppress"},
    ]
    config["policy"] = {"value": {LABEL: 1.0}, "steps": steps}
    config |= {"live": {}} if variant == "live" else {}
    if variant == "bare":
        config = {section: config[section] for section in ("log", "features", "tasks")}
    log = log.with_columns(shown=shown, reward=rng.random(len(log)) < chance)
    hedgerank.fit(config, log, threads=threads).save(model)


def bodies(log: logs.Log, size: int, top: int | None) -> dict[str, list[bytes]]:
    """Forty different requests for each contender. Beyond the log's items, candidates repeat."""
    dicts, ids = [], []
    for request in logs.requests(log.test, 40, size=size):
        candidates = (request["candidates"] * size)[:size]
        shared = {"user": request["user"], "top": top}
        context = {name: candidates[0][name] for name in CONTEXT}
        dicts.append(shared | {"candidates": candidates})
        ids.append(shared | {"candidates": [c[ITEM] for c in candidates], "context": context})
    dicts, ids = (
        [message("/rank", json.dumps(each, separators=",:").encode()) for each in requests]
        for requests in (dicts, ids)
    )
    return dict.fromkeys([*PEERS.values(), DICTS, BARE_DICTS], dicts) | {IDS: ids, BARE_IDS: ids}


def cpu_milliseconds(
    servers: dict[str, Server], requests: dict[str, list[bytes]], seconds: float
) -> dict[str, float]:
    """What a request costs each contender, measured over about so many of its CPU seconds."""

    def cost(name: str, count: int) -> float:
        before = servers[name].cpu_seconds()
        servers[name].saturate(requests[name], count)
        return (servers[name].cpu_seconds() - before) / count

    counts = {name: max(12, round(seconds / ROUNDS / cost(name, 20))) for name in servers}
    rounds = [{name: cost(name, counts[name]) for name in servers} for _ in range(ROUNDS)]
    return {name: 1000 * statistics.median(each[name] for each in rounds) for name in servers}


def race(
    servers: dict[str, Server], requests: dict[str, list[bytes]], seconds: float, *, latency: bool
) -> list[dict[str, str]]:
    """A row of the table for each contender."""
    costs, rows = cpu_milliseconds(servers, requests, seconds), []
    for name, cost in costs.items():
        row = {"Server": name, "CPU ms": f"{cost:.3f}"}
        row |= {f"Against {size}": f"{costs[peer] / cost:.2f}x" for size, peer in PEERS.items()}
        if latency:
            rate = 500 / cost
            half = servers[name].pace(requests[name], max(100, round(rate * seconds)), rate)
            row |= {"p50 ms": f"{half['p50']:.2f}", "p99 ms": f"{half['p99']:.2f}"}
        rows.append(row)
    return rows


def soak(server: Server, model: Path, requests: list[bytes], count: int, reloads: int) -> None:
    """Publish versions while requests flow. Any status but 200 raises."""
    from hedgerank.scoring.folder import Folder
    from hedgerank.scoring.snapshot import Snapshot

    folder, rows = Folder(model), []
    first = folder.load()
    for number in range(1, reloads + 1):
        name, sent = f"soak-{number}", 0
        folder.save(Snapshot(first.manifest | {"version": name}, first.graph, first.arrays))
        deadline = time.monotonic() + 600
        while sent < count / reloads or name not in server.call(requests[0]).decode():
            if time.monotonic() > deadline:
                raise RuntimeError(f"Version {name} was never served.")
            server.saturate(requests, 500)
            sent += 500
        rows.append({"Reloads": number, "Requests": sent, "MB": f"{server.megabytes():.0f}"})
    totals = np.cumsum([row["Requests"] for row in rows])
    rows = [row | {"Requests": f"{total:,}"} for row, total in zip(rows, totals, strict=True)]
    harness.print_table("Soak, with no error", [rows[0], *rows[4::5]])


def fuzz(server: Server, scratch: Path, examples: int) -> None:
    """Schemathesis: no 5xx, and each answer is one that the OpenAPI document describes."""
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_schema_conformance,negative_data_rejection"
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run"),
        *(f"http://{HOST}:{server.port}/openapi.json", "--checks", checks),
        *("--max-examples", str(examples), "--seed", "0", "--no-color"),
    ]
    subprocess.run(command, cwd=scratch, check=True, timeout=600)


def our_model(log: logs.Log, folder: Path, variant: Variant = "signals") -> Path:
    """hedgerank's model, fitted unless the folder has it."""
    if not (model := folder / variant).exists():
        harness.call(
            "benchmarks.server:fit", model=model, train=log.train, variant=variant, threads=1
        )
    return model


def peer_model(log: logs.Log, folder: Path, size: str) -> Path:
    """The peer's model, likewise."""
    if not ((model := folder / f"rechub-{size}") / "model.onnx").exists():
        model.mkdir(exist_ok=True)
        options: dict[str, Any] = {"model": model, "threads": 1}
        harness.call("benchmarks.peers.rechub:fit", train=log.train, size=size, **options)
        harness.call("benchmarks.peers.rechub:export", **options)
    return model


def compare(server: Server, model: Path, log: logs.Log, args: argparse.Namespace) -> None:
    """Print a table for each size of request."""
    with ExitStack() as stack:
        servers = {}
        for size, name in PEERS.items():
            folder = peer_model(log, args.models or model.parent, size)
            command = [sys.executable, "-m", "benchmarks.peers.rechub_fastapi", folder]
            servers[name] = stack.enter_context(started(command))
        fitted = our_model(log, args.models or model.parent, "bare")
        options = ["--port", "0", "--log", model.with_name("bare-log")]
        bare = stack.enter_context(started([harness.HEDGERANK, "serve", fitted, *options]))
        servers |= {BARE_DICTS: bare, BARE_IDS: bare, DICTS: server, IDS: server}
        for size in args.sizes:
            for top in {top if 0 < top < size else None: 0 for top in args.tops}:
                rows = race(servers, bodies(log, size, top), args.seconds, latency=args.latency)
                harness.print_table(f"{size:,} candidates, top {top or 'all'}", rows)
                for hour in (model / "decisions").glob("*/"):
                    shutil.rmtree(hour)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that size the models' log and each measurement, and say what is kept where."""
    parser.add_argument("--rows", type=int, default=500_000, help="of the log that is fitted")
    parser.add_argument("--seconds", type=float, default=4, help="of CPU, for each figure")
    parser.add_argument("--models", type=Path, help="keep the fitted models here between runs")
    parser.add_argument("--folder", type=Path, default=logs.FOLDER, help="where logs are cached")


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["speed", "soak", "fuzz"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 20, 5000])
    parser.add_argument("--tops", type=int, nargs="+", default=[20, 0], help="0 returns all")
    parser.add_argument("--latency", action="store_true")
    parser.add_argument("--soak", type=int, default=100_000, help="requests")
    parser.add_argument("--examples", type=int, default=200, help="for Schemathesis")
    add_arguments(parser)
    args = parser.parse_args()
    log = logs.generate(args.rows, items=10_000, folder=args.folder)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours = our_model(log, args.models or scratch)
        model = Path(shutil.copytree(ours, scratch / "served"))
        with started([harness.HEDGERANK, "serve", model, "--port", "0"]) as server:
            if "speed" in args.only:
                compare(server, model, log, args)
            if "soak" in args.only:
                soak(server, model, bodies(log, 50, 10)[DICTS], args.soak, reloads=20)
            lost = [
                line for line in server.call(message("/metrics")).split(b"\n") if b"lost_t" in line
            ]
            if any(float(line.split()[-1]) for line in lost if not line.startswith(b"#")):
                raise RuntimeError("The log lost records, so these figures do not include logging.")
            if "fuzz" in args.only:
                fuzz(server, scratch, args.examples)


if __name__ == "__main__":
    main()
