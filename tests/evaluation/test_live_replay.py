"""`evaluate` on a live model: outcomes count when they became known, and not before."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hedgerank
from hedgerank.evaluation.held_out import score_held_out
from hedgerank.features.reading import TableRows, open_log
from hedgerank.io import spool

DELAY = 600


@pytest.fixture(scope="module")
def live_model(configure, past):
    return hedgerank.fit(configure(log={"request": None}, live={"delay": DELAY}), past, threads=1)


@pytest.fixture(scope="module")
def evening(today):
    """150 rows within two hours, each at a time of its own."""
    return today.head(150).with_columns(time=today["time"][0] + 47 * pl.int_range(150))


def replayed(model, log):
    sources = [TableRows(source) for source in open_log(model.config, log)]
    return score_held_out(model.scorer, sources, threads=1)


def served(model, log, as_of):
    """Each row's prediction by a model that has observed what was known by the row's `as_of`."""
    model, sent, clicks = hedgerank.Model(model.scorer.snapshot), 0, []
    outcomes = log.with_columns(pl.col("time") + DELAY)
    for row, time in zip(log.iter_rows(named=True), as_of, strict=True):
        if (known := (outcomes["time"] <= time).sum()) > sent:
            model.observe(outcomes[sent:known])
            sent = known
        item = {name: row[name] for name in ("item_id", "author", "length", "topics", "tab")}
        answer = model.rank([item], user=row["user_id"], time=time, explain=True)
        clicks.append(answer[0]["signals"]["click"])
    return np.array(clicks)


def test_the_replay_scores_as_a_model_that_observes_each_outcome_when_it_is_known(
    live_model, evening, monkeypatch
):
    monkeypatch.setattr(spool, "GROUPED_ROWS", 32)
    log = replayed(
        live_model, list(evening.sample(fraction=1, shuffle=True, seed=0).iter_slices(60))
    )
    expected = served(live_model, evening, evening["time"])
    assert log.columns["click"] == pytest.approx(expected, abs=1e-5)
    assert np.abs(expected - log.frozen["click"]).max() > 0.01
    assert log.frozen["click"] == pytest.approx(live_model.score(evening)["click"], abs=1e-6)


def test_ordering_auc_compares_one_users_rows_by_the_state_at_their_windows_start(
    live_model, evening
):
    starts = evening["time"] // 1800 * 1800
    scored = evening.with_columns(start=starts, click=served(live_model, evening, starts))
    windows = [w for w in scored.partition_by("user_id", "start") if w["clicked"].n_unique() == 2]
    areas = [roc_auc_score(window["clicked"], window["click"]) for window in windows]
    report = live_model.evaluate(evening)
    row = report["tasks"].tables["metrics"].row(0, named=True)
    assert row["ordering_auc"] == pytest.approx(np.average(areas, weights=list(map(len, windows))))
    frozen = report["baselines"].tables["differences"].filter(against="its frozen state")
    as_saved = roc_auc_score(evening["clicked"], live_model.score(evening)["click"])
    assert frozen.filter(task="click", metric="auc")["baseline"].item() == pytest.approx(as_saved)


def test_what_a_model_has_observed_is_no_part_of_its_evaluation(live_model, evening):
    model = hedgerank.Model(live_model.scorer.snapshot)
    model.observe(evening)
    assert model.evaluate(evening).to_dict() == live_model.evaluate(evening).to_dict()
