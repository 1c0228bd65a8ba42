"""Reproduce Tables 1 and 2 of the CoCo paper (Qin et al., SIGIR 2026) from the shipped functions.

    python -m benchmarks.coco_tables [coco_tables.csv] [--repetitions N] [--seed N]

The paper omits its set-up. Here the uplift is standard normal, each of 51 models adds noise of the
given variance, and the observed uplift adds noise of variance 0.01. There are five random groups,
1,000 rows to calibrate and 1,000 to test. The paper's bias is a percentage of the mean uplift,
which is zero, so one figure stands for all five of its bias levels.
"""

import argparse
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl

from hedgerank.signals.uplift.conformal import Variant, coco

VARIANCES = (0.1, 1.0, 10.0, 50.0)
TOLERANCE = {"ppv": 4.0, "tpr": 1.6}
ROWS, MODELS = 1000, 51


def tables(repetitions: int, seed: int = 0) -> pl.DataFrame:
    """The percent of suppressed rows that are harmful (PPV), and of harmful ones caught (TPR)."""
    rng, runs = np.random.default_rng(seed), []
    for _ in range(repetitions):
        truth = rng.standard_normal((2, ROWS))  # calibration, then test
        noise = rng.standard_normal((2, ROWS, MODELS))
        observed = truth[0] + 0.1 * rng.standard_normal(ROWS)
        groups, harmful = rng.integers(5, size=(2, ROWS)), truth[1] < 0
        for variance in VARIANCES:
            models = truth[..., None] + np.sqrt(variance) * noise
            for variant in get_args(Variant):
                uplift = models if variant[0] == "F" else models[..., 0]
                rule = coco(uplift[0], variant=variant, observed=observed, groups=groups[0])
                suppressed = rule.suppress(uplift[1], groups=groups[1])
                runs.append(("ppv", variance, variant, 100 * harmful[suppressed].mean()))
                runs.append(("tpr", variance, variant, 100 * suppressed[harmful].mean()))
    cell = ["metric", "prediction_variance", "variant"]
    return pl.DataFrame(runs, schema=[*cell, "ours"], orient="row").group_by(cell).mean().sort(cell)


def gaps(ours: pl.DataFrame, paper: Path) -> pl.DataFrame:
    """Each of the paper's cells beside ours, the largest gap first."""
    cells = pl.read_csv(paper, infer_schema_length=None)
    both = cells.join(ours, on=["metric", "prediction_variance", "variant"], how="left")
    gap = (pl.col("ours") - pl.col("percent")).abs().fill_null(np.inf)
    return both.with_columns(gap=gap).sort("gap", descending=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", type=Path, nargs="?", help="coco_tables.csv, or its folder")
    parser.add_argument("--repetitions", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    pl.Config(float_precision=2, tbl_cols=-1, tbl_hide_dataframe_shape=True)

    ours = tables(options.repetitions, options.seed)
    print(ours.pivot("variant", index=["metric", "prediction_variance"], values="ours"))
    if options.paper is None:
        return
    paper = options.paper / "coco_tables.csv" if options.paper.is_dir() else options.paper
    cells, missed = gaps(ours, paper), 0
    for metric, tolerance in TOLERANCE.items():
        own = cells.filter(metric=metric)
        within = (own["gap"] <= tolerance).sum()
        missed += len(own) - within
        print(f"{metric.upper()}: {within} of {len(own)} cells within {tolerance}. Largest gaps:")
        print(own.head(3))
    raise SystemExit(1 if missed else 0)


if __name__ == "__main__":
    main()
