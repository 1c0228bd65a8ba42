import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.off_policy_obp import ESTIMATORS, World, agreement, coverage
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.evaluation.off_policy import policy_value

OPEN_BANDIT = Path(__file__).parents[3] / "shared" / "data" / "open_bandit"
REWARD = (np.random.default_rng(0).random(1000) < 0.3).astype(float)


def test_the_estimates_follow_their_formulas():
    value = policy_value(
        [1, 0, 1, 0],
        logged=[0.5, 0.5, 0.25, 0.5],
        target=[1, 0.5, 0.25, 0.5],
        predicted=0.5,
        expected=0.4,
        min_effective=2,
    )
    assert value.table()["value"].to_list() == pytest.approx([3 / 4, 3 / 5, 0.4 + 0.5 / 4])
    assert value.effective_rows == pytest.approx(25 / 7)


def test_intervals_cover_the_truth():
    shares = coverage(World(users=400), runs=200)
    assert min(shares[name] for name in ESTIMATORS) >= 0.92


def test_repeating_a_units_rows_does_not_narrow_the_interval():
    once = policy_value(REWARD, logged=0.5, target=0.5)
    users = np.repeat([f"u{i}" for i in range(1000)], 5)
    repeated = policy_value(np.repeat(REWARD, 5), logged=0.5, target=0.5, unit=users)
    assert repeated.ips.low == pytest.approx(once.ips.low)
    assert (repeated.effective_rows, repeated.effective_units) == (5000, 1000)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"unsupported": 0.2}, RefusedError, "20% of its choices"),
        ({"target": 0.3}, RefusedError, "weights average 0.600"),
        ({"target": 0}, RefusedError, "effective sample size of 0"),
        ({"logged": np.r_[1e-4, np.full(999, 0.5)]}, RefusedError, "effective sample size of 1"),
        ({"unit": np.arange(1000) % 3}, RefusedError, "effective sample size of 3"),
        ({"logged": np.r_[0.5, np.zeros(999)]}, DataError, "Row 2: logged must be a chance above"),
        ({"target": math.nan}, DataError, "Row 1: target"),
        ({"target": [0.5, 0.5]}, DataError, "each of 1,000 rows"),
        ({"predicted": 0.5}, ConfigError, "both predicted and expected"),
    ],
)
def test_a_log_that_cannot_answer_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        policy_value(REWARD, **{"logged": 0.5, "target": 0.5} | options)


def test_what_is_undefined_is_nan_with_its_reason():
    value = policy_value(np.zeros(500), logged=0.5, target=0.5)
    assert (value.ips.value, math.isnan(value.ips.high)) == (0, True)
    assert "same reward" in value.ips.note
    assert math.isnan(value.doubly_robust.value)
    assert value.doubly_robust.note == "No reward model."


def test_an_estimate_from_few_rewards_says_so():
    assert "about 5 rewards" in policy_value(np.arange(500) < 5, logged=1, target=1).ips.note


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="needs the Open Bandit data")
def test_the_estimates_agree_with_obp():
    pytest.importorskip("obp.ope")
    assert agreement(OPEN_BANDIT)["gap"].max() < 1e-12
