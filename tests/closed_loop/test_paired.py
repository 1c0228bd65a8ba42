import math

import numpy as np
import pytest
from scipy import stats

from hedgerank.simulation.paired import lift, ratio_of_lifts


def sums(values):
    return np.stack([values, np.ones(len(values))])


def covered(interval, truth):
    return interval[0] <= truth <= interval[1]


def test_with_a_constant_control_the_interval_is_students():
    treated = np.array([10.4, 10.1, 10.9, 9.8, 10.6])
    expected = stats.ttest_1samp(treated / 10 - 1, 0).confidence_interval()
    assert lift(sums(np.full(5, 10.0)), sums(treated)).interval == pytest.approx(tuple(expected))


def test_intervals_over_five_seeds_cover_the_truth_though_worlds_differ_widely():
    rng, hits = np.random.default_rng(0), []
    for _ in range(2000):
        worlds = rng.lognormal(5, 0.1, 5)
        control, treated = worlds * rng.normal([[1], [1.02]], 0.005, (2, 5))
        hits.append(covered(lift(sums(control), sums(treated)).interval, 0.02))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.015)


def test_intervals_over_skewed_users_cover_the_true_lift_of_a_rate():
    rng, hits = np.random.default_rng(1), []
    for _ in range(1000):
        views = rng.poisson(rng.lognormal(2, 1, 500), (2, 500))
        clicks = rng.binomial(views, rng.beta(2, 6, 500) * np.array([[1], [1.05]]))
        hits.append(covered(lift(*np.stack([clicks, views], axis=1)).interval, 0.05))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.02)


def test_the_interval_of_a_ratio_of_lifts_covers_the_truth():
    rng, hits, base = np.random.default_rng(2), [], sums(np.ones(5))
    for _ in range(1000):
        top, bottom = (lift(base, sums(rng.normal(mean, 0.01, 5))) for mean in (1.05, 1.1))
        hits.append(covered(ratio_of_lifts(top, bottom)[1:], 0.5))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.02)


def test_a_ratio_over_a_lift_that_could_be_zero_has_no_bounds():
    base = sums(np.ones(3))
    top, bottom = (lift(base, sums(np.array(v))) for v in ([1.1, 1.2, 1.1], [0.9, 1.2, 1.0]))
    assert np.isnan(ratio_of_lifts(top, bottom)[1:]).all()


@pytest.mark.parametrize(
    ("control", "reason"),
    [
        (np.zeros((2, 3)), "nothing to measure"),
        (sums(np.zeros(3)), "not above zero"),
        (sums(np.ones(1)), "needs 2 pairs"),
    ],
)
def test_an_undefined_lift_says_why(control, reason):
    found = lift(control, np.ones_like(control))
    assert found.verdict == "undefined"
    assert math.isnan(found.interval[0])
    assert reason in found.note


def test_a_few_users_who_moved_give_no_verdict():
    control = np.ones(1000)
    assert lift(sums(control), sums(control + (np.arange(1000) < 5)), fewest=10).errors is None
