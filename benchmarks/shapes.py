"""Every feature through every interface, on small and large logs of awkward shapes.

    python -m benchmarks.shapes [--only usual "8 tasks"] [--rows 100000 1000000]

Every model has uncertainty, a debias branch, uplift and a policy that uses all three. Each step
runs in a fresh process on one core. Command-line times include starting Python; the others do not.
`update`, `score`, `rank` and `evaluate` get a further tenth of the rows.
"""

import argparse
import http.client
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tomli_w

from benchmarks import harness, logs


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a generated log is like."""

    columns: int = 12  # half categorical, half numeric
    days: int = 10
    ids_per_row: float = 0.05  # users and items each
    unique_columns: int = 0  # categorical columns with a new value in every row
    tags: int = 0  # in each row's list
    tasks: int = 1


SHAPES = {
    "usual": Shape(),
    "100 columns": Shape(columns=100),
    "10 ids a row": Shape(unique_columns=10),
    "3,000 days": Shape(days=3000),
    "50 tags": Shape(tags=50),
    "8 tasks": Shape(tasks=8),
}
POLICY = {
    "steps": [
        {"do": "boost", "signal": "fair.z", "weight": 0.1},
        {"do": "deboost", "task": "y0", "weight": 0.05, "when": {"activity": "low"}},
        {"do": "suppress"},
        {"do": "limit", "by": "c1", "at_most": 2},
    ]
}


def rows_of(shape: Shape, first: int, rows: int, total: int) -> pl.DataFrame:
    """Rows `first` onward of a log in which `total` rows span the shape's days."""
    rng, index = np.random.default_rng(first), np.arange(first, first + rows)
    ids = int(total * shape.ids_per_row)
    user, item = ((ids * rng.random(rows) ** 3).astype(int) for _ in range(2))
    user = user[::50].repeat(50)[:rows]  # one to a request
    columns: dict[str, Any] = {
        "time": logs.START_MS + index * shape.days * logs.DAY_MS // total,
        "request": index // 50,
        "user_id": user,
        "item_id": item,
        "shown": (rng.random(rows) < 0.95).astype(int),
    }
    columns |= {
        f"c{n}": rng.integers(5 * 4 ** (n % 5), size=rows) for n in range(shape.columns // 2)
    }
    columns |= {f"n{n}": rng.lognormal(size=rows).round(3) for n in range(shape.columns // 2)}
    columns |= {f"u{n}": index * 7 + n for n in range(shape.unique_columns)}
    if shape.tags:
        columns["tags"] = pl.Series(rng.integers(5000, size=(rows, shape.tags))).arr.to_list()
    logit = np.sin(user) + np.cos(item) + np.log(columns["n0"] + 0.01) / 2 - 1
    columns |= {f"y{n}": (rng.logistic(size=rows) < logit).astype(int) for n in range(shape.tasks)}
    return pl.DataFrame(columns)


def config_of(shape: Shape, path: Path) -> dict[str, Any]:
    """All three signals, with default settings."""
    half, roles = range(shape.columns // 2), {"user": "user_id", "item": "item_id"}
    return {
        "log": {"path": str(path), "time": "time", "request": "request"} | roles,
        "features": {
            "categorical": [f"c{n}" for n in half] + [f"u{n}" for n in range(shape.unique_columns)],
            "numeric": [f"n{n}" for n in half],
            "tags": ["tags"] if shape.tags else [],
        },
        "tasks": {f"y{n}": {"label": f"y{n}"} for n in range(shape.tasks)},
        "uncertainty": {"tasks": ["y0"]},
        "debias": {"fair": {"task": "y0", "given": ["user", "n0"]}},
        "uplift": {"shown": "shown", "propensity": 0.95, "reward": {"y0": 1.0}},
        "policy": POLICY,
    }


def requests_of(folder: str, count: int) -> list[dict[str, Any]]:
    """Requests of 500 candidates with every feature."""
    rows = pl.read_parquet(Path(folder, "next.parquet"), n_rows=10_000)
    rows = rows.drop("time", "request", "shown", "user_id", "^y.*$")
    return [{"user": n, "candidates": rows.sample(500, seed=n).to_dicts()} for n in range(count)]


def in_python(*, folder: str, threads: int) -> dict[str, float]:
    """Seconds for each call on a loaded model and a frame; milliseconds for one request."""
    import hedgerank
    import hedgerank.training.loop  # so that `update` is not charged for importing torch

    model, rows = (
        hedgerank.load(Path(folder, "model")),
        pl.read_parquet(Path(folder, "next.parquet")),
    )

    def timed(call: Callable[..., object]) -> float:
        start = time.perf_counter()
        call(rows, threads=threads)
        return time.perf_counter() - start

    latency = harness.latency(lambda each: model.rank(**each), requests_of(folder, 100))["p50"]
    calls = {name: getattr(model, name) for name in ("score", "rank", "evaluate", "update")}
    return {name: timed(call) for name, call in calls.items()} | {"request": latency}


def over_http(folder: Path) -> float:
    """The median milliseconds for one request on a kept connection, with logging on."""
    bodies = [json.dumps(each).encode() for each in requests_of(str(folder), 100)]
    with harness.serving(folder / "model") as port:
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def post(body: bytes) -> None:
            connection.request("POST", "/rank", body, {"Content-Type": "application/json"})
            if (answer := connection.getresponse()).status != 200:
                raise RuntimeError(answer.read())
            answer.read()

        return harness.latency(post, bodies)["p50"]


def measure(shape: Shape, rows: int, folder: Path) -> dict[str, str]:
    """One row of the table."""
    log, later, model = folder / "log.parquet", folder / "next.parquet", folder / "model"
    rows_of(shape, 0, rows, rows).write_parquet(log, row_group_size=100_000)
    rows_of(shape, rows, rows // 10, rows).write_parquet(later)
    (folder / "config.toml").write_text(tomli_w.dumps(config_of(shape, log)))

    def command(*words: Any) -> harness.Run:
        return harness.run([harness.HEDGERANK, *words, "--threads", "1"], threads=1)

    fitted = command("fit", folder / "config.toml", "--out", model)
    python = harness.call("benchmarks.shapes:in_python", folder=folder, threads=1).result
    served = over_http(folder)
    out = ("--out", folder / "out.parquet")
    extras = {"score": out, "rank": out, "evaluate": (), "update": ()}
    shell = {name: command(name, model, later, *more).seconds for name, more in extras.items()}
    return (
        {"fit s": f"{fitted.seconds:.1f}", "fit MB": f"{fitted.peak_mb:,.0f}"}
        | {f"{name} s": f"{python[name]:.2f} / {shell[name]:.2f}" for name in extras}
        | {"request ms": f"{python['request']:.1f} / {served:.1f}"}
    )


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    arguments, table = parser.parse_args(), []
    for name in arguments.only:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                cells = measure(SHAPES[name], rows, Path(folder))
            table.append({"Shape": name, "Rows": f"{rows:,}"} | cells)
            print(*table[-1].values(), sep=" | ", file=sys.stderr)
    harness.print_table("Python / command line; for a request, Python / HTTP", table)


if __name__ == "__main__":
    main()
