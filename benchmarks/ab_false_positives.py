"""How often `ab` finds an effect where there is none, and how long it takes on a large log.

python -m benchmarks.ab_false_positives [--runs 1000] [--users 4000]
python -m benchmarks.ab_false_positives --time-rows 10000000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from hedgerank.experiments import ab
from hedgerank.experiments.verdicts import MOVED

DAYS, DAY_MS, FIRST_MS = 14, 86_400_000, 1_704_067_200_000
METRICS = ["watch", "revenue", "click/views"]
ALPHA = 0.05


def null_log(seed: int, *, users: int, share: float = 0.5) -> pl.DataFrame:
    """About 16 rows to a user, very unevenly; skewed watch time; rare and skewed revenue."""
    rng = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), 1 + rng.poisson(rng.lognormal(2.2, 1, users)))
    rows = len(user)
    arrives = rng.uniform(0, 0.7, users)[user]
    keen = rng.lognormal(0, 0.7, users)[user]
    log = pl.DataFrame(
        {
            "user": user,
            "arm": pl.Series(["a", "b"]).gather((rng.random(users) < share)[user].astype(int)),
            "time": FIRST_MS + (rng.uniform(arrives, 1) * DAYS * DAY_MS).astype(np.int64),
            "click": (rng.random(rows) < rng.beta(2, 8, users)[user]).astype(np.int8),
            "watch": keen * rng.lognormal(2, 1, rows),
            "revenue": (rng.random(rows) < 0.005 * keen) * rng.lognormal(3, 1, rows),
        }
    )
    return log.sort("time")


def false_positives(runs: int, *, users: int, share: float) -> dict[str, float]:
    """The share of A/A tests in which each way of reading the report claims an effect."""
    claims = [_claims(null_log(seed, users=users, share=share), share) for seed in range(runs)]
    return pl.DataFrame(claims).mean().row(0, named=True)


def _claims(log: pl.DataFrame, share: float) -> dict[str, bool]:
    """No unit is named, so `ab` has to find it.

    The daily table's `clear` is the verdict that a run on that day would have given, which the
    tests check. One run thus stands for all fourteen.
    """
    options = {"arm": "arm", "control": "a", "metrics": METRICS}
    report = ab(log, **options, time="time", final=True, shares={"a": 1 - share, "b": share})
    effects, daily = report["effects"].tables["effects"], report["daily"].tables["daily"]
    by_row = ab(log, **options, unit="row")["effects"].tables["effects"]
    outside = (daily["lift_low"] > 0) | (daily["lift_high"] < 0)
    alone = zip(METRICS, effects["p_value"].to_numpy() < ALPHA, strict=True)
    return {
        "any verdict, read every day": daily["clear"].any(),
        "any range off zero, read every day": (outside & daily["lift_low"].is_not_nan()).any(),
        "any verdict, final look": effects["verdict"].is_in(MOVED).any(),
        "any verdict, rows taken for units": by_row["verdict"].is_in(MOVED).any(),
        "any warning of dominant units": any("dominate" in s for s in report["effects"].findings),
    } | {f"p_value alone: {name}": bool(claimed) for name, claimed in alone}


def timing(rows: int) -> None:
    log = null_log(0, users=rows // 16)
    with tempfile.TemporaryDirectory() as folder:
        log.write_parquet(path := Path(folder) / "log.parquet")
        for name, options in {"final look": {}, "with daily curves": {"time": "time"}}.items():
            wall, cpu = time.perf_counter(), time.process_time()
            ab(path, arm="arm", control="a", metrics=METRICS, unit="user", **options)
            print(
                f"{len(log):,} rows, {name}: {time.perf_counter() - wall:.1f} s "
                f"({time.process_time() - cpu:.1f} s of CPU)"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--users", type=int, default=4000)
    parser.add_argument("--time-rows", type=int, help="time one analysis of this many rows")
    options = parser.parse_args()
    if options.time_rows:
        timing(options.time_rows)
        return
    error = 1.96 * (ALPHA * (1 - ALPHA) / options.runs) ** 0.5
    print(
        f"{options.runs:,} A/A tests for each split; the aim is at most {ALPHA:.0%} ± {error:.1%}"
    )
    for share in (0.5, 0.1):
        for name, rate in false_positives(options.runs, users=options.users, share=share).items():
            print(f"{1 - share:.0%}/{share:.0%}  {name:36} {rate:.1%}", flush=True)


if __name__ == "__main__":
    main()
