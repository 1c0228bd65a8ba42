"""Every rule side by side on the simulated trial.

    python -m benchmarks.uplift_rules [--runs N] [--only RULE ...]

Each model is fitted through `hedgerank.fit`, and judged by the true uplift of fresh rows. Where
some rows are harmful, a cell is the share of the best possible gain. Where showing does nothing,
or only helps, it is the share of rows suppressed; for the latter also the reward lost.
"""

import argparse
from functools import cache
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks.harness import table
from hedgerank.simulation.trial import trial

ROWS = 200_000
TARGETS = {0.5: 0.70, 0.95: 0.35}
RULES: dict[str, dict[str, Any]] = {
    "posterior": {},
    "certified": {"rule": "certified"},
    "zero": {"rule": "zero"},
    "average": {"rule": "average", "by": "slot"},
    "average, cap 5%": {"rule": "average", "by": "slot", "cap": 0.05},
    "coco-1-beta": {"rule": "coco-1-beta"},
    "coco-m-beta": {"rule": "coco-m-beta", "by": "slot"},
    "coco-f-beta": {"rule": "coco-f-beta"},
    "coco-1-alpha": {"rule": "coco-1-alpha", "observed": "estimate"},
    "coco-m-alpha": {"rule": "coco-m-alpha", "observed": "estimate", "by": "slot"},
    "coco-f-alpha": {"rule": "coco-f-alpha", "observed": "estimate"},
    "coco-1-beta, mirror": {"rule": "coco-1-beta", "mirror": True},
}


def config(shown: float, **uplift: Any) -> dict[str, Any]:
    """The config for a log from `trial`."""
    return {
        "features": {"numeric": [f"x{index}" for index in range(6)], "categorical": ["slot"]},
        "uplift": {"shown": "is_shown", "propensity": shown, "reward": "reward"} | uplift,
    }


def world(name: str, rows: int, seed: int, **options: Any) -> pl.DataFrame:
    """The trial ("harm"), with no effect ("none"), or with its harmful effects at 0 ("help")."""
    shape: Any = "helpful" if name == "help" else "linear"
    return trial(rows, effect=name != "none", shape=shape, seed=seed, **options)


@cache
def fresh(name: str, reward: str) -> pl.DataFrame:
    return world(name, 100_000, seed=10**6, reward=reward)


def outcome(name: str, shown: float, seed: int, **uplift: Any) -> tuple[float, float, float]:
    """The share of the best gain, the share suppressed, and the share of all reward lost."""
    log = world(name, ROWS, seed, shown=shown)
    surprise = (pl.col("is_shown") - shown) / (shown * (1 - shown))
    log = log.with_columns(estimate=surprise * (pl.col("reward") - pl.mean("reward")))
    scored = hedgerank.fit(config(shown, **uplift), log, threads=1).score(fresh(name, "binary"))
    truth, chosen = scored["true_uplift"].to_numpy(), scored["uplift.suppress"].to_numpy()
    lost = truth[chosen].sum()
    return (
        lost / min(-1e-9, truth[truth < 0].sum()),
        chosen.mean(),
        lost / scored["true_if_shown"].sum(),
    )


def mean(runs: int, name: str, shown: float, **options: Any) -> np.ndarray:
    return np.mean([outcome(name, shown, seed, **options) for seed in range(runs)], axis=0)


def split(shown: float) -> str:
    return f"{100 * shown:.0f}/{100 - 100 * shown:.0f}"


def rules(labels: list[str], runs: int) -> None:
    rows = []
    for label in labels:
        options, row = RULES[label], {"Rule": label}
        for shown in TARGETS:
            row[f"Harm, {split(shown)}"] = f"{mean(runs, 'harm', shown, **options)[0]:z.0%}"
        row["No effect"] = f"{mean(runs, 'none', 0.95, **options)[1]:.1%}"
        _, share, lost = mean(runs, "help", 0.95, **options)
        rows.append(row | {"Only help": f"{share:.1%}, loses {lost:.1%}"})
    print(
        f"\n{ROWS:,} rows, mean of {runs} runs; the last two at 95/5\n\n{table(rows)}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=RULES, default=list(RULES))
    options = parser.parse_args()
    rules(options.only, options.runs)


if __name__ == "__main__":
    main()
