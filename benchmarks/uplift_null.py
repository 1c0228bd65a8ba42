"""How often the certified rule acts where showing does nothing. It promises at most 5%.

    python -m benchmarks.uplift_null [--runs N] [--fits N]

The first table calls `certify` on arrays, with estimates that are noise around 0. "Heavy units"
has a few units with most of the rows, and "few units" barely enough in the rare arm. The second
goes through `fit` and four daily updates, and counts a run that acts on any day.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from benchmarks.harness import table
from benchmarks.uplift_driver import PublicRun, trial_config
from benchmarks.uplift_rules import split
from hedgerank.signals.uplift import certify
from hedgerank.simulation.trial import trial

ROWS, USERS, DAYS = 20_000, 4_000, 5
DESIGNS = list(product(("binary", "revenue"), (0.5, 0.95, 0.05)))
Cases = Iterator[tuple[str, bool]]


def on_arrays(reward: Any, shown: float, seed: int) -> Cases:
    rng = np.random.default_rng([seed, 1])
    rows, users = (
        trial(ROWS, shown=shown, reward=reward, effect=False, users=count, seed=seed)
        for count in (None, USERS)
    )
    plain = {"shown": rows["is_shown"], "reward": rows["reward"]}
    whole = {"shown": users["is_shown"], "reward": users["reward"], "units": users["user_id"]}
    cases = {
        "Rows": (rows, plain | {"expected": rows["true_if_shown"]}),
        "Poor baseline": (rows, plain | {"expected": 0}),
        "Groups": (rows, plain | {"groups": rows["slot"]}),
        "Users": (users, whole),
        "Users, groups": (users, whole | {"groups": users["slot"]}),
    }
    heavy = (USERS ** rng.random(ROWS)).astype(int)
    few = rng.integers(40 if shown == 0.5 else 250, size=ROWS)
    for name, units in (("Heavy units", heavy), ("Few units", few)):
        spending = rows["reward"].to_numpy() * rng.lognormal(size=USERS)[units]
        arm = (rng.random(USERS) < shown)[units]
        cases[name] = rows, {"shown": arm, "reward": spending, "units": units}
    for name, (log, given) in cases.items():
        estimate = log["x2"].to_numpy() + rng.standard_normal(ROWS)
        verdicts = certify(estimate, propensity=shown, **given).verdicts.values()
        yield name, any(verdict.reason is None for verdict in verdicts)


def end_to_end(reward: Any, shown: float, seed: int) -> Cases:
    log = trial(ROWS, shown=shown, reward=reward, effect=False, users=USERS, seed=seed)
    log = log.with_columns(propensity=shown)
    run, acted = PublicRun(trial_config(log.columns, rule="certified")), False
    for day, rows in enumerate(log.iter_slices(ROWS // DAYS)):
        run.learn(rows, day)
        acted |= any(group["reason"] is None for group in run.notes["groups"])
    yield "Users", acted


def report(title: str, cases: Callable[[str, float, int], Cases], runs: int) -> None:
    rows, acted, made = [], 0, 0
    for number, (reward, shown) in enumerate(DESIGNS):
        alarms: Counter[str] = Counter()
        for seed in range(number * runs, (number + 1) * runs):
            alarms.update({name: int(acts) for name, acts in cases(reward, shown, seed)})
        shares = {name: f"{times / runs:.1%}" for name, times in alarms.items()}
        rows.append({"Reward": reward, "Shown/withheld": split(shown)} | shares)
        acted, made = acted + alarms.total(), made + runs * len(alarms)
    print(f"\n{title}: {runs:,} runs a cell; acted in {acted:,} of {made:,} ({acted / made:.1%})")
    print(f"\n{table(rows)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--fits", type=int, default=5)
    options = parser.parse_args()
    for title, cases, runs in (
        ("Arrays", on_arrays, options.runs),
        ("Fits", end_to_end, options.fits),
    ):
        if runs:
            report(title, cases, runs)


if __name__ == "__main__":
    main()
