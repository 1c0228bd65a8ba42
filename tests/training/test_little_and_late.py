"""Learning from small logs, from small updates, and from labels that arrive late."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import hedgerank
from benchmarks import small_logs
from hedgerank.features.learning import LearningEncoder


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


@pytest.fixture
def corrections(monkeypatch):
    """Rows whose label is 1 and whose weight is 2 become corrections from 0 to 1."""
    learn = LearningEncoder.learn

    def relabelled(encoder, rows, period):
        late = rows.weight == 2
        rows = replace(rows, impression=~late, weight=np.ones(len(rows)))
        batch, evicted = learn(encoder, rows, period)
        return replace(batch, label_changes=late[:, None].astype(np.float32)), evicted

    monkeypatch.setattr(LearningEncoder, "learn", relabelled)


@pytest.mark.usefixtures("corrections")
@pytest.mark.parametrize(("delay", "arrival"), [(1, "mixed"), (3, "late period"), (1, "alone")])
def test_the_mean_settles_when_half_of_the_positives_come_late(
    delay, arrival, configure, impressions
):
    config = configure(
        log={"weight": "mark"}, tasks={"watch": None, "stars": None}, training={"batch_size": None}
    )
    days = [impressions([day], 4000).with_columns(mark=1) for day in range(7 + delay)]
    is_late = (pl.int_range(pl.len()) % 2 == 0) & (pl.col("clicked") == 1)
    early = [day.with_columns(clicked=pl.col("clicked") * ~is_late) for day in days]
    model = hedgerank.fit(config, pl.concat(early[:delay]))
    for today in range(delay, len(days)):
        late = days[today - delay].filter(is_late).with_columns(mark=2)
        if arrival == "mixed":
            late = late.with_columns(pl.col("time") + delay * 86_400)
        batches = [late, early[today]] if arrival == "alone" else [pl.concat([late, early[today]])]
        for rows in batches:
            model.update(rows, force=True, redelivered="learn")
    later = impressions([len(days)], 4000)
    scores, truth = model.score(later)["click"], later["chance"]
    assert scores.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert np.corrcoef(scores, truth)[0, 1] > 0.9
