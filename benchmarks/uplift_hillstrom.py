"""Hillstrom's trial, women's e-mail against none: what is suppressed, and Qini beside a peer.

    python -m benchmarks.uplift_hillstrom FOLDER [--splits N]

Each split trains on 70% of the rows. All are judged by the Qini coefficient, in visits per row. The
peer is scikit-uplift's two-model learner on LightGBM, with the defaults and with small trees.
"""

import argparse
import tomllib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklift.models import TwoModels

import hedgerank
from benchmarks.datasets import EXAMPLES
from benchmarks.harness import table
from hedgerank.signals.uplift import Evidence, qini

EMAIL, NONE = "Womens E-Mail", "No E-Mail"
PEERS: dict[str, dict[str, Any]] = {
    "scikit-uplift, LightGBM defaults": {},
    "scikit-uplift, small trees": {
        "num_leaves": 4,
        "learning_rate": 0.05,
        "min_child_samples": 100,
    },
}


def two_models(**options: Any) -> TwoModels:
    """The peer."""
    return TwoModels(*(LGBMClassifier(verbose=-1, **options) for _ in range(2)))


def suppression(config: dict[str, Any], log: pl.DataFrame, seeds: int) -> None:
    for shown in (EMAIL, NONE):
        own = config | {"uplift": config["uplift"] | {"shown": f"segment = '{shown}'"}}
        models = (hedgerank.fit(own | {"training": {"seed": n}}, log) for n in range(seeds))
        shares = np.array([model.score(log)["uplift.suppress"].mean() for model in models])
        print(
            f'Shown is "{shown}": suppresses in {(shares > 0).sum()} of {seeds} seeds, '
            f"{shares.mean():.1%} of rows on average"
        )


def qinis(config: dict[str, Any], log: pl.DataFrame, seed: int) -> dict[str, float]:
    features = config["features"]
    matrix = log[features["numeric"]].hstack(log[features["categorical"]].to_dummies()).to_numpy()
    visit, arm = log["visit"].to_numpy(), (log["segment"] == EMAIL).to_numpy().astype(int)
    train, test = np.split(np.random.default_rng(seed).permutation(len(log)), [len(log) * 7 // 10])
    estimates = {"hedgerank": hedgerank.fit(config, log[train]).score(log[test])["uplift"]}
    for name, options in PEERS.items():
        peer = two_models(n_jobs=1, **options).fit(matrix[train], visit[train], arm[train])
        estimates[name] = peer.predict(matrix[test])
    evidence = Evidence.of(arm[test], visit[test], 0.5)
    return {name: qini(each, evidence).coefficient for name, each in estimates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    config = tomllib.loads((EXAMPLES / "uplift" / "hillstrom.toml").read_text())
    log = pl.read_csv(next(options.folder.glob("*.csv*"))).filter(
        pl.col("segment").is_in([EMAIL, NONE])
    )
    suppression(config, log, options.splits)
    scores = pl.DataFrame([qinis(config, log, seed) for seed in range(options.splits)])
    rows = []
    for column in scores.iter_columns():
        lead = (scores["hedgerank"] - column).to_numpy()
        rows.append({"Learner": column.name, "Qini": f"{column.mean():.5f}"})
        if lead.any():
            rows[-1]["hedgerank's lead"] = f"{lead.mean():+.5f} (sd {lead.std(ddof=1):.5f})"
            rows[-1]["Ahead in"] = f"{(lead > 0).sum()} of {len(lead)}"
    print(f"\n{table(rows)}")


if __name__ == "__main__":
    main()
