import numpy as np
import pytest
from scipy import stats

from hedgerank.core.metrics import correlation
from hedgerank.evaluation.debias import statistics
from hedgerank.signals.debias import baselines


def test_missing_values_have_a_bucket_of_their_own():
    edges = baselines.bucket_edges(np.array([1, 2, 3, 4, np.nan]), 2)
    assert baselines.bucket_of(np.array([0, 9, np.nan]), edges).tolist() == [0, 1, 2]


def test_small_constant_and_unseen_buckets_take_the_moments_of_all_rows():
    values = np.array([1.0, 3, 7, 7, 12])
    fitted = baselines.Buckets.fit(np.array([0, 0, 1, 1, 2]), values, fewest=2)
    z = fitted.z(np.array([0, 1, 2, 50]), np.full(4, 5.0))
    assert z == pytest.approx([3, *[-1 / values.std()] * 3])


def test_vvp_is_passed_by_the_same_share_of_every_length():
    lengths = np.arange(4000) % 4
    watch = np.random.default_rng(0).exponential(10.0**lengths)
    passed = baselines.vvp(lengths, watch, baselines.vvp_thresholds(lengths, watch, 0.95))
    assert np.bincount(lengths, passed).tolist() == [50] * 4


def test_an_items_mean_covers_its_last_seven_days():
    items, days = np.array([5, 5, 5, 9]), np.array([0, 6, 7, 7])
    means = baselines.trailing_mean(items, days, np.array([2.0, 4, 8, 100]))
    assert means.tolist() == [2, 3, 6, 100]


def test_nts_is_a_half_when_the_unskipped_watch_time_is_the_items_usual():
    scores = baselines.nts(np.array([20.0, 20]), np.array([0.5, 0]), np.array([10.0, 10]), c=0.1)
    assert scores == pytest.approx([0.5, 1 / (1 + np.exp(-1))])


def test_weighted_statistics_equal_scipys_on_repeated_rows():
    rng = np.random.default_rng(0)
    a, b, weight = rng.random(200), rng.random(200), rng.integers(1, 4, 200)
    assert correlation(a, b, weight) == pytest.approx(
        stats.pearsonr(a.repeat(weight), b.repeat(weight)).statistic
    )
    assert statistics.ks_from_uniform(a, weight) == pytest.approx(
        stats.kstest(a.repeat(weight), "uniform").statistic
    )


def test_the_correlation_ratio_allows_for_chance():
    rng = np.random.default_rng(0)
    groups, noise = np.arange(20_000) // 4, rng.normal(size=20_000)
    assert statistics.correlation_ratio(noise, groups) < 0.12  # 0.5 without the allowance
    shared = noise + rng.normal(size=5000)[groups]
    assert statistics.correlation_ratio(shared, groups) == pytest.approx(0.5**0.5, abs=0.02)


def test_a_constant_has_no_correlation():
    assert np.isnan(correlation(np.ones(5), np.arange(5.0)))
    assert np.isnan(statistics.correlation_ratio(np.ones(6), np.arange(6) % 2))
