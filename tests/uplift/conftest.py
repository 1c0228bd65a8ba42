"""A small trial with a strong, known effect, and a way to fit uplift on it."""

import numpy as np
import polars as pl
import pytest

import hedgerank

DAY = 86_400


def _strong(rows=4000, seed=0, *, shown=0.5, day=0, effect=0.3):
    """Showing adds `effect` to the chance of a sale where x > 0, and takes it away elsewhere."""
    rng = np.random.default_rng([seed, day])
    x, other = rng.standard_normal((2, rows))
    arm, truth = rng.random(rows) < shown, effect * np.sign(x)
    sold = rng.random(rows) < 0.5 + arm * truth
    columns = {
        "time": np.full(rows, (20_000 + day) * DAY) + np.arange(rows),
        "user": rng.integers(1500, size=rows),
        "widget": rng.integers(4, size=rows),
        "slot": rng.choice(["top", "côté"], rows),
        "x": x,
        "other": other,
        "is_shown": arm.astype(int),
        "chance": np.full(rows, shown),
        "sold": sold.astype(int),
        "revenue": sold * rng.exponential(40, rows),
        "truth": truth,
        "paired": truth + rng.normal(0, 0.05, rows),
    }
    return pl.DataFrame(columns)


def _fit(log, sections=None, **uplift):
    config = {
        "features": {"numeric": ["x", "other"], "categorical": ["slot"]},
        "uplift": {"shown": "is_shown", "propensity": "chance", "reward": "sold"} | uplift,
    }
    return hedgerank.fit(config | (sections or {}), log, threads=1)


@pytest.fixture(scope="session")
def strong():
    return _strong


@pytest.fixture(scope="session")
def fit():
    return _fit


@pytest.fixture(scope="session")
def log():
    return _strong()


@pytest.fixture(scope="session")
def later():
    return _strong(seed=1, day=1)


@pytest.fixture(scope="session")
def grouped(log):
    sections = {"log": {"item": "widget"}, "policy": {"steps": [{"do": "suppress"}]}}
    return _fit(log, sections, by="slot")


@pytest.fixture(scope="session")
def said():
    """All that a report says about uplift."""
    return lambda report: " ".join(report["uplift"].findings)
