"""What the default rule gains where some rows harm, and what it costs where none does.

    python -m benchmarks.uplift_posterior [--only PART ...] [--runs N] [--first-seed N]

file       one fit on 200,000 rows at 95/5, judged by the true uplift of fresh rows; the
           non-linear world gets three times the runs
rows       the same with fewer and more rows, and at 50/50
loop       28 days of 7,140 rows, withheld as the server would and learned every night
null       no effect and 30 daily updates, in ten times the runs: how often one is ever claimed
agreement  a few of those runs through `fit`, `update` and `score`, beside the direct driver

The rule was developed on seeds below 1,000.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl
import torch

from benchmarks.harness import table
from benchmarks.uplift_driver import DirectRun, PublicRun, Run, trial_config
from hedgerank.core.arrays import Array
from hedgerank.policy.withholding import Flips
from hedgerank.simulation.trial import trial

ROWS, FRESH_ROWS, DAILY_ROWS, WITHHELD = 200_000, 30_000, 7_140, 0.05
HARMFUL = [("linear", "binary"), ("linear", "revenue"), ("non-linear", "revenue")]
HARMLESS = [("helpful", "binary"), ("helpful", "revenue"), ("larger orders", "revenue")]
NULLS: dict[str, dict[str, Any]] = {
    "Rows, revenue": {"reward": "revenue"},
    "2,000 users of very unequal activity and spending": {"reward": "revenue", "heavy": 2_000},
}

type Driver = Callable[[dict[str, Any]], Run]


@dataclass(frozen=True)
class Result:
    """What withholding some rows did, against showing them all."""

    of_best: float  # the share of the best possible gain
    of_reward: float  # the change in the total reward
    withheld: float

    @classmethod
    def of(cls, rows: pl.DataFrame, withheld: Array) -> Result:
        truth = rows["true_uplift"].to_numpy()
        gain, best = -truth[withheld].sum(), -truth.clip(max=0).sum()
        return cls(gain / (best or np.nan), gain / rows["true_if_shown"].sum(), withheld.mean())


def in_file(
    shape: Any,
    reward: Any,
    seed: int,
    *,
    rows: int = ROWS,
    shown: float = 1 - WITHHELD,
    driver: Driver = DirectRun,
) -> tuple[Result, Result]:
    """One fit: with the gate, and without."""
    log = trial(rows + FRESH_ROWS, shown=shown, reward=reward, shape=shape, seed=seed)
    log, fresh = log[:rows].with_columns(propensity=shown), log[rows:]
    run = driver(trial_config(log.columns))
    run.learn(log, 0)
    scored = run.score(fresh)
    ungated = scored["uplift.p_harm"] > 0.7
    return Result.of(fresh, scored["uplift.suppress"]), Result.of(fresh, ungated)


def in_loop(
    shape: Any, reward: Any, seed: int, *, days: int = 28, driver: Driver = DirectRun, **uplift: Any
) -> tuple[Result, Result]:
    """A closed loop: in total, and on the last day. The first day withholds uniformly."""
    if_shown, if_withheld = (
        trial(days * DAILY_ROWS, shown=shown, reward=reward, shape=shape, seed=seed)
        for shown in (1, 0)
    )
    run, rng = driver(trial_config(if_shown.columns, **uplift)), np.random.default_rng([seed, 1])
    everyone, decisions = np.arange(DAILY_ROWS), []
    for day, (rows, hidden) in enumerate(
        zip(*(each.iter_slices(DAILY_ROWS) for each in (if_shown, if_withheld)), strict=True)
    ):
        columns = run.score(rows) if day else {"uplift.suppress": np.zeros(DAILY_ROWS, bool)}
        flips = Flips(chance=WITHHELD, top=None, rng=rng, demand=run.notes.get("ramp_demand", 0))
        withheld, propensity = flips.apply(columns["uplift.suppress"], everyone, columns)
        decisions.append(withheld)
        if day < days - 1:
            earned = np.where(withheld, hidden["reward"], rows["reward"])
            run.learn(
                rows.with_columns(is_shown=~withheld, propensity=propensity, reward=earned), day
            )
    return Result.of(if_shown, np.concatenate(decisions)), Result.of(rows, withheld)


def false_alarm(
    seed: int,
    *,
    days: int = 30,
    heavy: int = 0,
    driver: Driver = lambda config: DirectRun(config, describe=False),
    **options: Any,
) -> bool:
    """Whether an effect is claimed on any day, where there is none. Suppressing needs that.

    With `heavy`, that many users are the unit. The most active has about a tenth of the rows, and
    each spends on a log-normal scale of their own.
    """
    log = trial(days * DAILY_ROWS, shown=1 - WITHHELD, effect=False, seed=seed, **options)
    if heavy:
        rng = np.random.default_rng([seed, 2])
        user = (heavy ** rng.random(len(log))).astype(np.int64)
        log = log.with_columns(
            user_id=user,
            is_shown=(rng.random(heavy) >= WITHHELD)[user],
            reward=pl.col("reward") * rng.lognormal(size=heavy)[user],
        )
    run = driver(trial_config(log.columns))
    for day, rows in enumerate(log.with_columns(propensity=1 - WITHHELD).iter_slices(DAILY_ROWS)):
        run.learn(rows, day)
        if run.notes["has_effect"]:
            return True
    return False


def mean(values: Iterable[float], digits: int = 0) -> str:
    """A mean and its standard error, in per cent."""
    array = 100 * np.array(list(values))
    if np.isnan(array).all():
        return ""
    return f"{array.mean():z.{digits}f}% ± {array.std(ddof=1) / np.sqrt(len(array)):.{digits}f}"


def _more(seeds: range, times: int) -> range:
    return range(seeds.start, seeds.start + times * len(seeds))


def file(seeds: range) -> list[dict[str, str]]:
    found = []
    for shape, reward in [*HARMFUL, *HARMLESS]:
        own = _more(seeds, 3) if shape == "non-linear" else seeds  # its items differ by seed
        gated, ungated = zip(*(in_file(shape, reward, seed) for seed in own), strict=True)
        found.append(
            {
                "Effect": shape,
                "Reward": reward,
                "Of the best gain": mean(each.of_best for each in gated),
                "Change in reward": mean((each.of_reward for each in gated), 2),
                "No gate: of the best": mean(each.of_best for each in ungated),
                "No gate: change": mean((each.of_reward for each in ungated), 2),
            }
        )
    return found


def sizes(seeds: range) -> list[dict[str, str]]:
    return [
        {"Reward": reward, "Shown": f"{shown:.0%}"}
        | {
            f"{size:,}": mean(
                in_file("linear", reward, seed, rows=size, shown=shown)[0].of_best for seed in seeds
            )
            for size in (20_000, 50_000, 100_000)
        }
        for reward, shown in product(("binary", "revenue"), (0.5, 0.95))
    ]


def loop(seeds: range) -> list[dict[str, str]]:
    found = []
    worlds = [("linear", True), ("linear", False), ("helpful", True), ("larger orders", True)]
    for shape, gate in worlds:
        total, last = zip(*(in_loop(shape, "revenue", n, gate=gate) for n in seeds), strict=True)
        found.append(
            {
                "Effect": shape,
                "Gate": "yes" if gate else "no",
                "Of the best gain": mean(each.of_best for each in total),
                "On the last day": mean(each.of_best for each in last),
                "Change in reward": mean((each.of_reward for each in total), 2),
                "Withheld": mean(each.withheld for each in total),
            }
        )
    return found


def null(seeds: range) -> list[dict[str, str]]:
    many = _more(seeds, 10)
    return [
        {
            "Unit": name,
            "False alarms": f"{sum(false_alarm(n, **options) for n in many)} of {len(many)}",
        }
        for name, options in NULLS.items()
    ]


def agreement(seeds: range) -> list[dict[str, str]]:
    cases: dict[str, Callable[[int, Driver], float]] = {
        "File, linear": lambda n, by: in_file("linear", "revenue", n, driver=by)[0].of_best,
        "File, non-linear": lambda n, by: in_file("non-linear", "revenue", n, driver=by)[1].of_best,
        "Loop, linear": lambda n, by: in_loop("linear", "revenue", n, driver=by)[0].of_best,
    }
    return [
        {"Case": name}
        | {
            label: ", ".join(f"{case(seed, driver):.0%}" for seed in seeds[:3])
            for label, driver in (("Direct", DirectRun), ("Public", PublicRun))
        }
        for name, case in cases.items()
    ]


def main() -> None:
    parts = {"file": file, "rows": sizes, "loop": loop, "null": null, "agreement": agreement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    seeds = range(options.first_seed, options.first_seed + options.runs)
    for name in options.only:
        print(f"\n{name}, from seed {seeds.start}\n\n{table(parts[name](seeds))}", flush=True)


if __name__ == "__main__":
    main()
