"""LightGBM's LambdaMART on impression lists, with counters that follow every outcome.

It reads the item's views, clicks and click rate over several windows, the time since it was first
and last shown, the same for the user and the item together, and the given columns.
"""

from collections.abc import Iterator, Sequence

import lightgbm
import numpy as np
import polars as pl
from numpy.typing import NDArray

WINDOWS = (3600, 6 * 3600, 86_400, 10**9)  # in seconds
PRIOR_ROWS = 10
SETTINGS = {
    "objective": "lambdarank",
    "learning_rate": 0.05,
    "num_leaves": 7,
    "min_data_in_leaf": 50,
    "lambda_l2": 10,
    "feature_fraction": 0.7,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "num_threads": 1,
    "verbose": -1,
}
ROUNDS = 100


def scores(
    log: pl.DataFrame, learned: int, columns: Sequence[str], *, delay: float, seed: int
) -> NDArray[np.float64]:
    """Train on the first rows of a log, and score the others.

    Args:
        log: A row for each impression, list by list in order of time, with the columns
            ``request``, ``user``, ``item``, ``time`` in seconds, and ``click``.
        learned: How many rows are for training.
        columns: Further features, as numbers.
        delay: The seconds until an outcome counts.
        seed: For the trees.
    """
    train = log[:learned]
    counters = _counters(log, delay, rate=train["click"].sum() / learned)
    matrix = np.column_stack([*counters, log.select(columns).cast(pl.Float64).to_numpy()])
    sizes = train["request"].rle().struct.field("len").to_numpy()
    data = lightgbm.Dataset(matrix[:learned], train["click"].to_numpy(), group=sizes)
    return lightgbm.train(SETTINGS | {"seed": seed}, data, ROUNDS).predict(matrix[learned:])


def _counters(log: pl.DataFrame, delay: float, rate: float) -> Iterator[pl.Series]:
    for key, windows in ((["item"], WINDOWS), (["user", "item"], WINDOWS[-1:])):
        running = log.select(
            *key,
            "time",
            views=pl.int_range(1, pl.len() + 1).over(key),
            clicks=pl.col("click").cast(int).cum_sum().over(key),
            first=pl.col("time").min().over(key),
            last="time",
        )
        known = _as_of(log, running, key, delay)
        yield from (log["time"] - known["first"], log["time"] - known["last"])
        for window in windows:
            older = _as_of(log, running, key, delay + window)
            views, clicks = (
                known[n].fill_null(0) - older[n].fill_null(0) for n in ("views", "clicks")
            )
            yield from (views, clicks, (clicks + PRIOR_ROWS * rate) / (views + PRIOR_ROWS))


def _as_of(log: pl.DataFrame, running: pl.DataFrame, key: list[str], ago: float) -> pl.DataFrame:
    """For each row, its key's running totals as they were some seconds before."""
    asked = log.select(*key, pl.col("time") - ago)
    return asked.join_asof(running, on="time", by=key, check_sortedness=False)
