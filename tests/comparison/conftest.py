"""One small platform with a model of it, and a later day with its candidates."""

from types import SimpleNamespace

import pytest

from benchmarks.off_policy import SMALL, fitted
from hedgerank.simulation import VideoPlatform


@pytest.fixture(scope="session")
def video():
    """Change nothing here: for more days, take a copy of the world."""
    world = VideoPlatform(**SMALL | {"candidates": 8, "shuffled": 0.6}, seed=2)
    model = fitted(world, days=2)
    candidates = world.requests()
    return SimpleNamespace(world=world, model=model, candidates=candidates, log=world.log(1))
