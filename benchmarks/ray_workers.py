"""Two Ray workers against one process: accuracy, thresholds, speed and bytes.

    python -m benchmarks.ray_workers [--rows N] [--only ranker|uplift]

Both workers are on this machine, in a namespace with nothing but loopback, and each has one
thread. So this shows what sharing costs and whether it changes the model, not what more machines
would gain.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.metrics import roc_auc_score

import hedgerank
from benchmarks import logs, ray_cluster, uplift_rules
from benchmarks.harness import print_table, table

Inside = Callable[..., Any]

WAYS: dict[str, dict[str, Any]] = {
    "One process": {"threads": 1},
    "Two workers": {"threads": 1, "ray": ray_cluster.ADDRESS, "workers": 2},
}
AUC_GAP, FLAGGED = 0.003, (0.03, 0.08)


def fitted(config: dict[str, Any], log: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    """In the namespace: the snapshot, the notes, seconds, and all bytes that crossed loopback."""
    before, start = _loopback_bytes(), time.perf_counter()
    model = hedgerank.fit(config, log, **options)
    seconds = time.perf_counter() - start
    return model.scorer.snapshot, model.learned.notes, seconds, _loopback_bytes() - before


def scored(snapshot: Any, rows: Path, out: Path, options: dict[str, Any]) -> float:
    """In the namespace: seconds from file to file."""
    start = time.perf_counter()
    hedgerank.Model(snapshot).score(rows, out=out, **options)
    return time.perf_counter() - start


def _loopback_bytes() -> int:
    return int(Path("/proc/self/net/dev").read_text().partition("lo:")[2].split()[0])


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def ranker(inside: Inside, rows: int) -> None:
    """The benchmark log with uncertainty and a debias branch, judged on the day after it."""
    log = logs.generate(rows)
    config, test = logs.config(log.train, signals=True), pl.read_csv(log.test)
    day = pl.col(logs.TIME) // logs.DAY_MS
    quality, costs, aucs, snapshots = [], [], [], []
    for way, options in WAYS.items():
        snapshot, notes, seconds, sent = inside(fitted, config, None, options)
        model = hedgerank.Model(snapshot)
        aucs.append(roc_auc_score(test[logs.LABEL], model.score(test)[logs.LABEL]))
        flags = model.evaluate(test.filter(day == day.min()))["uncertainty"].tables["flags"]
        each = flags.filter(pl.col("flag") != "risky")
        even = (each["most_in_a_decile_of_p"] <= 2 * each["share"]).all()
        quality.append(
            {"Fit": way, "AUC": f"{aucs[-1]:.5f}"}
            | {flag: f"{share:.1%}" for flag, share in flags.select("flag", "share").iter_rows()}
            | {"3% to 8% each": _verdict(each["share"].is_between(*FLAGGED).all())}
            | {"No decile twice that": _verdict(even)}
        )
        costs.append(
            {"Way": way, "Fit, s": f"{seconds:.1f}", "Rows/s": f"{log.train_rows / seconds:,.0f}"}
            | {"Loopback, MB": f"{sent / 1e6:.1f}"}
        )
        snapshots.append(snapshot)
        print(*notes, sep="\n")
    gap = abs(aucs[1] - aucs[0])
    print(f"\n{log.train_rows:,} rows, and the shares flagged the next day\n\n{table(quality)}\n")
    print(f"AUCs differ by {gap:.5f}; within {AUC_GAP}: {_verdict(gap <= AUC_GAP)}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        outs = [Path(folder, f"{number}.parquet") for number in range(len(WAYS))]
        for cost, out, options in zip(costs, outs, WAYS.values(), strict=True):
            cost["Score, s"] = f"{inside(scored, snapshots[1], log.train, out, options):.1f}"
        equal = pl.read_parquet(outs[0]).equals(pl.read_parquet(outs[1]))
    print_table("Whole calls, with the start of Ray's processes", costs)
    print(f"\nScores equal to the bit: {_verdict(equal)}", flush=True)


def uplift(inside: Inside, rows: int) -> None:
    """The default rule on the simulated trial, judged by the true uplift of fresh rows."""
    found = []
    for name, shown in (("harm", 0.5), ("harm", 0.95), ("none", 0.95)):
        log = uplift_rules.world(name, uplift_rules.ROWS, 0, shown=shown)
        row, outputs = {"Effect": name, "Shown/withheld": uplift_rules.split(shown)}, []
        for way, options in WAYS.items():
            snapshot, *_ = inside(fitted, uplift_rules.config(shown), log, options)
            outputs.append(hedgerank.Model(snapshot).score(uplift_rules.fresh(name, "binary")))
            truth, chosen = outputs[-1]["true_uplift"], outputs[-1]["uplift.suppress"]
            row[way] = f"suppresses {chosen.mean():.1%}"
            if name == "harm":
                gain = truth.filter(chosen).sum() / truth.filter(truth < 0).sum()
                target = uplift_rules.TARGETS[shown]
                row[way] += f", gains {gain:z.0%} ({target:.0%}: {_verdict(gain >= target)})"
        found.append(row | {"Same columns": "yes" if outputs[0].equals(outputs[1]) else "NO"})
    print(f"\nUplift on {uplift_rules.ROWS:,} rows; shares of the best gain\n\n{table(found)}")


def main() -> None:
    parts = {"ranker": ranker, "uplift": uplift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="of the ranker's log")
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    if not ray_cluster.possible():
        parser.error("this needs the right to make a network namespace (unshare -n)")
    with ray_cluster.cluster(cpus=1, patience=3600) as inside:
        for name in [options.only] if options.only else parts:
            parts[name](inside, options.rows)


if __name__ == "__main__":
    main()
