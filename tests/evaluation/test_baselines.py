"""The model against popularity, the logged order and a team's own column, and the verdict."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hedgerank
from hedgerank import DataError

OWN_SCORES = {
    "log": {"time": "time", "user": "user", "item": "item", "position": "position"},
    "tasks": {"click": {"label": "clicked", "prediction": "new"}},
}


def visits(seed, users=150, day=1):
    """Each user's rows come twice, so that intervals by row would be too narrow."""
    rng = np.random.default_rng(seed)
    user = np.arange(users).repeat(rng.integers(2, 12, users))
    item, taste = rng.integers(20, size=len(user)), rng.normal(size=len(user))
    logit = item / 10 - 1.5 + taste
    new, old = (1 / (1 + np.exp(-logit - rng.normal(0, sd, len(user)))) for sd in (0.5, 1.5))
    rows = pl.DataFrame({"user": user, "item": item, "new": new, "old": old}).with_columns(
        time=1_700_000_000 + day * 86_400 + user * 60,
        position=pl.col("old").rank(descending=True).over("user"),
        clicked=rng.random(len(user)) < 1 / (1 + np.exp(-logit)),
    )
    return pl.concat([rows, rows])


@pytest.fixture(scope="module")
def model():
    return hedgerank.fit(OWN_SCORES, visits(0, day=0), threads=1)


def differences(model, log, **options):
    return model.evaluate(log, threads=1, **options)["baselines"].tables["differences"]


def test_each_baseline_orders_the_same_rows(model):
    past, log = visits(0, day=0), visits(1).with_columns(pl.when(pl.col("item") > 1).then("old"))
    counts = past.group_by("item").agg(clicks=pl.sum("clicked"), views=pl.len())
    smoothed = (pl.col("clicks") + 12 * past["clicked"].mean()) / (pl.col("views") + 12)
    scores = {
        "popularity": log.join(counts, "item", maintain_order="left").select(smoothed),
        "the logged order": -log["position"],
        '"old"': log["old"].fill_null(-1),
        '"-item"': -log["item"],
    }
    found = differences(model, log, baseline=["old", "-item"]).filter(metric="auc")
    expected = {name: roc_auc_score(log["clicked"], each) for name, each in scores.items()}
    assert dict(found.select("against", "baseline").rows()) == pytest.approx(expected, abs=1e-3)


def test_intervals_are_as_wide_as_the_spread_between_logs(model):
    runs = pl.concat(differences(model, visits(seed), baseline="old") for seed in range(1, 41))
    spread = runs.group_by("metric", "against").agg(
        ratio=(pl.col("high") - pl.col("low")).mean() / 3.92 / pl.std("difference")
    )
    assert len(spread) == 9
    assert 0.85 < spread["ratio"].mean() < 1.25  # by row, it would be 0.7


def test_the_verdict_names_a_baseline_that_wins(model):
    log = visits(1, users=600).with_columns(oracle=pl.col("clicked") + pl.col("old"))
    verdict = model.evaluate(log, baseline="oracle").verdict
    assert verdict.summary == (
        "On click, the model is better than popularity. It is better than the logged order. It is "
        'worse than "oracle".'
    )
    assert verdict.figures[0].label == "click, ordering AUC"
    assert {figure.outcome for figure in verdict.figures} == {"worse"}
    assert verdict.warnings[0].startswith('click is ordered worse than by "oracle"')


def test_a_few_users_give_no_interval(model):
    verdict = model.evaluate(visits(1, users=8)).verdict
    assert "too few users to tell" in verdict.figures[0].against
    assert "better than" not in verdict.summary


def test_a_baseline_that_the_log_lacks_is_named(model):
    with pytest.raises(DataError, match='mean "old"'):
        model.evaluate(visits(1), baseline="olde")


def test_a_baseline_with_no_values_is_not_beaten(model):
    log = visits(1).with_columns(pl.when(pl.col("item") > 9).then("old"), empty=np.nan)
    verdict = model.evaluate(log, baseline=["old", "empty"], threads=1).verdict
    assert "empty" not in verdict.summary
    assert '"empty" has no value in any row' in " ".join(verdict.warnings)
    assert f'"old" has no value in {log["old"].is_null().mean():.0%}' in " ".join(verdict.warnings)
