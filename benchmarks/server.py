"""Time `hedgerank serve` beside torch-rechub behind FastAPI, soak it, and fuzz it, on loopback.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.server

Each server has one core. hedgerank runs uncertainty, debiasing, suppression with its flips, and the
decision log; the peer gives bare scores. Both get the same bodies of 19 fields for each candidate,
and return as many items. With "ids", hedgerank gets item ids and a context, and looks the rest up;
the peer has nothing to look up in, so its figure for full dicts is the baseline there too.

* Requests/s: with four always waiting; the median of rounds that alternate between the servers.
* CPU ms: what the server's process used for each of those requests.
* p50, p99: evenly spaced requests at half of that server's own rate.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import harness, logs
from benchmarks.load import HOST, Server, message, started
from benchmarks.logs import CATEGORICAL, ITEM, LABEL, NUMERIC, USER

OF_USER = ["country", "city", "age_band", "device", "account_days"]
OF_ITEM = ["author_id", "category", "language", "duration_s", "price", "quality"]
CONTEXT = [n for n in (*CATEGORICAL, *NUMERIC) if n not in (USER, ITEM, *OF_USER, *OF_ITEM)]
PEER, DICTS, IDS = "FastAPI + torch-rechub", "hedgerank, dicts", "hedgerank, ids"
GOALS = {DICTS: 2.5, IDS: 4.0}
ROUNDS = 5


def fit(*, train: str, model: str, threads: int) -> None:
    """A model with all three signals. Showing a row of very low affinity does harm."""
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
    return {PEER: dicts, DICTS: dicts, IDS: ids}


def race(
    servers: dict[str, Server], requests: dict[str, list[bytes]], seconds: float
) -> list[dict[str, str]]:
    """A row of the table for each contender."""
    rates: dict[str, list[float]] = {name: [] for name in servers}
    cpu = dict.fromkeys(servers, 0.0)
    pace = {name: 40 / server.saturate(requests[name], 40) for name, server in servers.items()}
    for _ in range(ROUNDS):
        for name, server in servers.items():
            count, before = max(20, round(pace[name] * seconds / ROUNDS)), server.cpu_seconds()
            rates[name].append(count / server.saturate(requests[name], count))
            cpu[name] += 1000 * (server.cpu_seconds() - before) / count / ROUNDS
    rate, rows = {name: statistics.median(each) for name, each in rates.items()}, []
    for name, server in servers.items():
        half = server.pace(
            requests[name], max(100, round(rate[name] * seconds / 2)), rate[name] / 2
        )
        rows.append(
            {
                "Server": name,
                "Requests/s": f"{rate[name]:,.0f}",
                "Against the peer": f"{rate[name] / rate[PEER]:.2f}x",
                "CPU ms": f"{cpu[name]:.2f}",
                "p50 ms": f"{half['p50']:.2f}",
                "p99 ms": f"{half['p99']:.2f}",
                "p99 / p50": f"{half['p99'] / half['p50']:.2f}",
            }
        )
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


def trained(log: logs.Log, folder: Path) -> tuple[Path, Path]:
    """hedgerank's model and the peer's, fitted unless the folder has them."""
    ours, theirs = folder / "hedgerank", folder / "rechub"
    options: dict[str, Any] = {"threads": 1, "train": log.train}
    if not ours.exists():
        harness.call("benchmarks.server:fit", model=ours, **options)
    if not (theirs / "model.onnx").exists():
        theirs.mkdir(exist_ok=True)
        harness.call("benchmarks.peers.rechub:fit", model=theirs, **options)
        harness.call("benchmarks.peers.rechub:export", model=theirs, threads=1)
    return ours, theirs


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["speed", "soak", "fuzz"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 20, 5000])
    parser.add_argument("--tops", type=int, nargs="+", default=[20, 0], help="0 returns all")
    parser.add_argument("--seconds", type=float, default=4, help="for each figure")
    parser.add_argument("--soak", type=int, default=100_000, help="requests")
    parser.add_argument("--examples", type=int, default=200, help="for Schemathesis")
    parser.add_argument("--models", type=Path, help="keep the fitted models here between runs")
    parser.add_argument("--folder", type=Path, default=logs.FOLDER, help="where logs are cached")
    args = parser.parse_args()
    log = logs.generate(500_000, folder=args.folder)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours, theirs = trained(log, args.models or scratch)
        model = Path(shutil.copytree(ours, scratch / "served"))
        with started([harness.HEDGERANK, "serve", model, "--port", "0"]) as server:
            if "speed" in args.only:
                command = [sys.executable, "-m", "benchmarks.peers.rechub_fastapi", theirs]
                with started(command) as peer:
                    servers = {PEER: peer, DICTS: server, IDS: server}
                    for size in args.sizes:
                        for top in {top if 0 < top < size else None: 0 for top in args.tops}:
                            rows = race(servers, bodies(log, size, top), args.seconds)
                            for row in rows[1:] if size == 500 else ():
                                row["Goal"] = f"{GOALS[row['Server']]}x"
                            harness.print_table(f"{size:,} candidates, top {top or 'all'}", rows)
                            for hour in (model / "decisions").glob("*/"):
                                shutil.rmtree(hour)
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
