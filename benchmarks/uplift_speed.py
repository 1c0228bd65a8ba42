"""Time fitting and predicting uplift beside scikit-uplift's two-model learner on LightGBM.

    python -m benchmarks.uplift_speed [--rows N] [--threads N]

Each runs in a process of its own, on rows already in memory, after a small run that loads its
libraries. hedgerank starts from a data frame, and also checks the assignment, tests for an effect
and exports its graph; the peer gets a ready matrix. The share of the best gain from suppressing
below 0 is printed beside the times. Each time is the best of three alternating rounds.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.harness import call, print_table
from hedgerank.simulation.trial import trial

Job = Callable[[pl.DataFrame, pl.DataFrame], Callable[[], np.ndarray]]


def _measure(prepare: Job, rows: int) -> dict[str, float]:
    log, fresh = trial(rows, seed=0), trial(rows, seed=1)
    prepare(log[:5000], fresh[:5000])()
    job, times = prepare(log, fresh), []
    for _ in range(3):
        start, cpu = time.perf_counter(), time.process_time()
        estimate = job()
        times.append((time.perf_counter() - start, time.process_time() - cpu))
    truth, (seconds, cpu) = fresh["true_uplift"].to_numpy(), np.min(times, axis=0)
    return {
        "seconds": seconds,
        "cpu": cpu,
        "gain": truth[estimate < 0].sum() / truth[truth < 0].sum(),
    }


def ours(*, rows: int, threads: int) -> dict[str, float]:
    import hedgerank
    from benchmarks.uplift_rules import config

    def prepare(log: pl.DataFrame, fresh: pl.DataFrame) -> Callable[[], np.ndarray]:
        def job() -> np.ndarray:
            model = hedgerank.fit(config(0.5), log, threads=threads)
            return model.score(fresh, threads=threads)["uplift"].to_numpy()

        return job

    return _measure(prepare, rows)


def theirs(*, rows: int, threads: int) -> dict[str, float]:
    from benchmarks.uplift_hillstrom import two_models

    def prepare(log: pl.DataFrame, fresh: pl.DataFrame) -> Callable[[], np.ndarray]:
        known, new = (each.select("^x.$", "slot").to_numpy() for each in (log, fresh))
        reward, arm = log["reward"].to_numpy(), log["is_shown"].to_numpy()
        return lambda: two_models(n_jobs=threads).fit(known, reward, arm).predict(new)

    return _measure(prepare, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    learners = {"hedgerank": "ours", "scikit-uplift, LightGBM": "theirs"}
    rounds = [
        [call(f"benchmarks.uplift_speed:{n}", **vars(options)).result for n in learners.values()]
        for _ in range(3)
    ]
    runs = {
        label: min(three, key=lambda run: run["seconds"])
        for label, *three in zip(learners, *rounds, strict=True)
    }
    rows = [
        {
            "Learner": label,
            "Seconds": f"{run['seconds']:.2f}",
            "CPU seconds": f"{run['cpu']:.2f}",
            "Times hedgerank's": f"{run['seconds'] / runs['hedgerank']['seconds']:.1f}",
            "Best gain": f"{run['gain']:.0%}",
        }
        for label, run in runs.items()
    ]
    print_table(
        f"Fit on {options.rows:,} rows and predict as many, {options.threads} thread(s)", rows
    )


if __name__ == "__main__":
    main()
