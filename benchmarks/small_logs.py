"""A model of a small log against the base rate, over sizes, rates, kinds of task and seeds.

    python -m benchmarks.small_logs [--seeds 10] [--data DATA]    # DATA holds open_bandit/

A generated log has seven days, a user, an item, a position, four categories and twelve numbers.
With no signal, none of them says anything about the label. The loss is the task's own, on 20,000
later rows, over that of a constant: the mean label of the training rows. Above 1 the model is worse
than the constant. With `--data`, the first half of Open Bandit's random_men is learned, and the
second is the test.
"""

import argparse
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit, logit, xlogy

import hedgerank
from benchmarks import harness

TEST_ROWS = 20_000
CATEGORIES = {"c0": 2, "c1": 5, "c2": 20, "c3": 200}
NUMBERS = [f"x{index}" for index in range(12)]
TASKS = [("binary", 0.004), ("binary", 0.3), ("amount", 0.02), ("amount", 1), ("real", 1)]


@dataclass(frozen=True)
class AgainstConstant:
    """A model's loss and its mean prediction, each over the constant's."""

    loss_ratio: float
    mean_ratio: float


def generate(kind: str, *, rows: int, rate: float, signal: float, seed: int) -> pl.DataFrame:
    """`rate` is about the share of labels that are not 0, and `signal` the spread of the link."""
    rng = np.random.default_rng([seed, rows])
    sizes = {"user": 300, "item": 40, "position": 10, **CATEGORIES}
    columns = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    columns |= {name: rng.normal(size=rows) for name in NUMBERS}
    link = signal * (rng.normal(size=40)[columns["item"]] + columns["x0"]) / np.sqrt(2)
    labels = {
        "binary": rng.random(rows) < expit(logit(rate) + link),
        "amount": (rng.random(rows) < rate) * rng.lognormal(3 + link / 2, 1),
        "real": 10 + link + rng.standard_t(4, rows),
    }
    time = 1_704_067_200 + rng.integers(7 * 86_400, size=rows)
    return pl.DataFrame({"time": time, **columns, "label": labels[kind].astype(float)})


def trial(kind: str, *, rows: int, rate: float, signal: float, seed: int) -> AgainstConstant | None:
    """Fit on one generated log. None if its label never varies, since `fit` refuses that."""
    log = generate(kind, rows=rows + TEST_ROWS, rate=rate, signal=signal, seed=seed)
    if log["label"][:rows].n_unique() < 2:
        return None
    config = {
        "log": {role: role for role in ("time", "user", "item", "position")},
        "features": {"categorical": list(CATEGORIES), "numeric": NUMBERS},
    }
    return compare(config, kind, log[:rows], log[rows:], seed)


def open_bandit(folder: Path, seed: int) -> AgainstConstant:
    """Fit on the first half of the uniformly random log, which has 20 clicks."""
    log = pl.read_csv(folder / "open_bandit" / "random_men.csv.gz").rename({"click": "label"})
    config = {
        "log": {"time": "timestamp", "item": "item_id", "position": "position"},
        "features": {
            "categorical": [name for name in log.columns if name.startswith("user_feature")],
            "numeric": [name for name in log.columns if "affinity" in name],
        },
    }
    return compare(config, "binary", log[:5000], log[5000:], seed)


def compare(
    config: dict[str, Any], kind: str, train: pl.DataFrame, test: pl.DataFrame, seed: int
) -> AgainstConstant:
    """Learn the column `label` with default settings, and compare with its mean."""
    config = config | {"tasks": {"y": {"label": "label", "kind": kind}}, "training": {"seed": seed}}
    predicted = hedgerank.fit(config, train, threads=1).score(test)["y"].to_numpy().astype(float)
    labels, constant = test["label"].to_numpy(), train["label"].mean()

    def loss(mean: Any) -> float:
        if kind == "binary":
            return -np.mean(xlogy(labels, mean) + xlogy(1 - labels, 1 - mean))
        if kind == "amount":
            return np.mean(xlogy(labels, labels / mean) - labels + mean)
        return np.mean((labels - mean) ** 2)

    return AgainstConstant(loss(predicted) / loss(constant), predicted.mean() / constant)


def summary(name: str, trials: list[AgainstConstant | None]) -> dict[str, str]:
    """One row of the table."""
    found = [each for each in trials if each]
    losses, means = [each.loss_ratio for each in found], [each.mean_ratio for each in found]
    row = {"Log": name, "Fits": str(len(found))}
    if found:
        row |= {"Median loss": f"{np.median(losses):.3f}", "Worst loss": f"{max(losses):.3f}"}
        row |= {"Mean prediction": f"{min(means):.2f} to {max(means):.2f}"}
    return row


def main() -> None:
    """Print a row for each kind of log."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 300, 3000, 30_000])
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    seeds, table = range(arguments.seeds), []
    if arguments.data:
        table.append(summary("Open Bandit", [open_bandit(arguments.data, seed) for seed in seeds]))
    for (kind, rate), rows, signal in itertools.product(TASKS, arguments.rows, (0, 1)):
        trials = [trial(kind, rows=rows, rate=rate, signal=signal, seed=seed) for seed in seeds]
        table.append(summary(f"{kind}, rate {rate}, {rows:,} rows, signal {signal}", trials))
    print(harness.table(table))


if __name__ == "__main__":
    main()
