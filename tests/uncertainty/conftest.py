"""A log in which the true error of a logged score is known, and a model of it."""

import numpy as np
import polars as pl
import pytest

import hedgerank

ITEM_SD = 0.5


def _scored_log(days, rows=3000, seed=0):
    """The logged score misses each item's logit by N(0, ITEM_SD), and knows all else."""
    frames, miss = [], np.random.default_rng(seed).normal(0, ITEM_SD, 300)
    for day in days:
        rng = np.random.default_rng([seed, day])
        item, logit = rng.integers(300, size=rows), rng.normal(-0.5, 0.8, rows)
        truth = 1 / (1 + np.exp(-logit - miss[item]))
        columns = {
            "time": (19_723 + day) * 86_400 + rng.integers(86_400, size=rows),
            "user_id": rng.integers(400, size=rows),
            "item_id": item,
            "theirs": 1 / (1 + np.exp(-logit)),
            "clicked": (rng.random(rows) < truth).astype(int),
            "truth": truth,
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _fit_scores(log, roles=("time", "user", "item"), **uncertainty):
    columns = {"time": "time", "user": "user_id", "item": "item_id"}
    config = {
        "log": {role: columns[role] for role in roles},
        "tasks": {"click": {"label": "clicked", "prediction": "theirs"}},
        "uncertainty": uncertainty,
    }
    return hedgerank.fit(config, log, threads=1)


@pytest.fixture(scope="session")
def scored_log():
    return _scored_log


@pytest.fixture(scope="session")
def fit_scores():
    return _fit_scores


@pytest.fixture(scope="session")
def scores_model():
    return _fit_scores(_scored_log(range(6)))
