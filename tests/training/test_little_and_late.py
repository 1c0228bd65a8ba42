"""Learning from small logs, from small updates, and from labels that arrive late."""

import numpy as np
import polars as pl
import pytest

import hedgerank
from benchmarks import late_labels, small_logs


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "rows", "rate"),
    [("binary", 5000, 0.004), ("binary", 300, 0.3), ("amount", 2000, 0.02), ("real", 300, 1)],
)
def test_features_that_say_nothing_leave_the_base_rate(kind, rows, rate, seed):
    found = small_logs.trial(kind, rows=rows, rate=rate, signal=0, seed=seed)
    assert found.loss_ratio < 1.02
    assert found.mean_ratio == pytest.approx(1, abs=0.25)


def test_a_small_log_with_a_real_signal_is_still_learned():
    assert small_logs.trial("binary", rows=3000, rate=0.2, signal=1.5, seed=0).loss_ratio < 0.85


@pytest.mark.parametrize("first_day_factor", [0.001, 1000])
def test_an_odd_first_day_does_not_set_an_amount_s_scale_for_good(first_day_factor):
    log = small_logs.generate("amount", rows=7000, rate=0.1, signal=0, seed=0)
    is_early = pl.col("time") < pl.min("time") + 86_400
    factor = pl.when(is_early).then(first_day_factor).otherwise(1)
    config = {
        "log": {"time": "time", "item": "item"},
        "tasks": {"y": {"label": "label", "kind": "amount"}},
    }
    model = hedgerank.fit(config, log.with_columns(pl.col("label") * factor))
    assert model.score(log.head(500))["y"].mean() == pytest.approx(log["label"].mean(), rel=0.3)


@pytest.fixture(scope="module")
def settled(configure, impressions):
    return hedgerank.fit(configure(training={"batch_size": None}), impressions(range(8), 5000))


@pytest.mark.parametrize(("rows", "limit"), [(2, 0.01), (200, 0.03)])
@pytest.mark.parametrize("seed", range(2))
def test_a_small_update_hardly_moves_a_mean(rows, limit, seed, settled, impressions):
    later, model = impressions([8], 2000), hedgerank.Model(settled.scorer.snapshot)
    model.update(impressions([8], 2000, seed=1).sample(rows, seed=seed))
    before, after = (
        each.score(later).select("click", "watch", pl.col("stars") + 500).mean().row(0)
        for each in (settled, model)
    )
    assert after != before
    assert after == pytest.approx(before, rel=limit)


@pytest.mark.parametrize(("share", "delay"), [(0.5, 1), (1, 1)])
def test_late_positives_leave_the_mean_and_the_order_right_with_one_off_users(
    share, delay, configure, impressions
):
    config = configure(
        tasks={"click": {"label": "label"}, "watch": None, "stars": None},
        training={"batch_size": None},
    )
    *days, later = (
        impressions([day], 2500).with_columns(
            pl.from_epoch("time"), label="clicked", user_id=pl.col("request_id")
        )
        for day in range(12)
    )
    *_, model = late_labels.updated(config, days, share=share, delay=delay)
    scores, truth = model.score(later)["click"], later["chance"]
    assert scores.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.corrcoef(scores, truth)[0, 1] > 0.85
