"""A shop's log of events with a known pattern, and a model fitted on it."""

import numpy as np
import polars as pl
import pytest

import hedgerank

START = 1_704_067_200  # 1 January 2024
LOG = {"kind": "events", "user": "session", "item": "item", "time": "time"}


def _visits(sessions, first=0):
    """A session stays on one of 40 shelves of ten items, and mostly goes on to the next item.

    Low shelves are always popular, and one other is in fashion for 40 sessions at a time.
    """
    rng, rows = np.random.default_rng(first), []
    for session in range(first, first + sessions):
        shelf, place = int(40 * rng.random() ** 2), rng.integers(10)
        shelf = 7 * (session // 40) % 40 if rng.random() < 0.3 else shelf
        for step in range(rng.integers(3, 7)):
            kind = "buy" if place == 7 and rng.random() < 0.8 else "view"
            time = START + 600 * session + 30 * step
            rows.append((f"s{session}", int(10 * shelf + place), time, kind, f"shelf{shelf}"))
            place = (place + 1) % 10 if rng.random() < 0.8 else rng.integers(10)
    return pl.DataFrame(rows, ["session", "item", "time", "type", "shelf"], orient="row")


@pytest.fixture(scope="session")
def visits():
    return _visits


@pytest.fixture(scope="session")
def fit_events():
    def fit(rows, log=(), **sections):
        return hedgerank.fit({"log": LOG | dict(log), **sections}, rows, threads=1)

    return fit


@pytest.fixture(scope="session")
def shop_snapshot(fit_events):
    return fit_events(
        _visits(864),
        features={"categorical": ["shelf"], "of_item": ["shelf"]},
        tasks={"view": {"label": "type = 'view'"}, "buy": {"label": "type = 'buy'"}},
        debias={"fair": {"task": "view", "given": ["item.views"], "rows": 2048}},
    ).scorer.snapshot


@pytest.fixture
def shop(shop_snapshot):
    return hedgerank.Model(shop_snapshot)
