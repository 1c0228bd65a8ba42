"""LightGBM with out-of-fold target encoding of the wide columns and native splits on the rest.

Training seconds are LightGBM's binning and boosting; reading and target encoding count only
towards the whole process.
"""

import time
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl

from benchmarks.logs import CATEGORICAL, LABEL, NUMERIC
from benchmarks.peers import tables

FOLDS = 10
PRIOR_ROWS = 15
SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 31,
    "min_data_in_leaf": 200,
    "lambda_l2": 10,
    "max_bin": 63,
    "force_row_wise": True,
    "verbose": -1,
}


def fit(
    *, train: str, model: str, threads: int, rounds: int = 150, wide: int = 10, **settings: Any
) -> dict[str, float]:
    """Train, and save the trees and the encoding. Over `wide` values make a column wide."""
    log = tables.read_for_training(train)
    labels = log[LABEL].to_numpy()
    rate, folds = float(labels.mean()), np.arange(log.height) % FOLDS
    matrix = np.empty((log.height, len(CATEGORICAL) + len(NUMERIC)), np.float32, order="F")
    encoding, native = {}, []
    for place, name in enumerate(CATEGORICAL):
        vocabulary = tables.frequent(log[name], 1)
        codes = log.select(tables.coded(name, vocabulary))[name].to_numpy()
        size = len(vocabulary) + 1
        if size > wide:
            cells = codes * FOLDS + folds
            views = np.bincount(cells, minlength=size * FOLDS).reshape(size, FOLDS)
            lifts = np.bincount(cells, labels - rate, size * FOLDS).reshape(size, FOLDS)
            all_views, all_lifts = views.sum(1, keepdims=True), lifts.sum(1, keepdims=True)
            matrix[:, place] = ((all_lifts - lifts) / (all_views - views + PRIOR_ROWS)).take(cells)
            values = (all_lifts / (all_views + PRIOR_ROWS)).ravel()
        else:
            matrix[:, place], values = codes, np.arange(size, dtype=float)
            native.append(place)
        encoding[name] = vocabulary.to_list(), values[1:].tolist()
    for place, name in enumerate(NUMERIC, len(CATEGORICAL)):
        matrix[:, place] = log[name].to_numpy()
    del log

    start, cpu_start = time.perf_counter(), time.process_time()
    data = lightgbm.Dataset(matrix, labels, categorical_feature=native)
    trees = lightgbm.train(SETTINGS | settings | {"num_threads": threads}, data, rounds)
    timing = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}

    trees.save_model(Path(model, "trees.txt"))
    tables.save_encoding(model, encoding)
    return timing


def score(*, model: str, test: str, out: str, threads: int) -> None:
    """Score a file."""
    trees = lightgbm.Booster(model_file=Path(model, "trees.txt"))
    encoded = [
        pl.col(name).replace_strict(keys, values, default=0, return_dtype=pl.Float32)
        for name, (keys, values) in tables.load_encoding(model).items()
    ]

    def predict(rows: pl.DataFrame) -> Any:
        matrix = rows.select(*encoded, pl.col(NUMERIC).cast(pl.Float32)).to_numpy(order="c")
        return trees.predict(matrix, num_threads=threads)

    tables.score_file(test, out, predict)
