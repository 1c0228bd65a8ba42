"""Branches beside the built-in ranker, on the simulated platform."""

import json

import numpy as np
import polars as pl
import pytest

import hedgerank
from benchmarks.debias import BRANCHES, SIMULATED
from hedgerank.simulation import VideoPlatform

MORE = {
    "fair_watch": BRANCHES["fair_watch"] | {"skip": "skip"},
    "cold": {"task": "click", "given": ["item.views", "activity", "tags", "format"]},
}
CONFIG = SIMULATED | {"debias": BRANCHES | MORE}


@pytest.fixture(scope="module")
def world():
    # In a world this small, a dozen uploads change how good its long videos truly are.
    world = VideoPlatform(users=600, items=600, new_items_per_day=0, seed=0)
    log, later = world.log(6, rows_per_day=5000), world.log(1, rows_per_day=10_000)
    return log, world.truth(later), {"users": world.users(), "items": world.items()}


@pytest.fixture(scope="module")
def model(world):
    return hedgerank.fit(CONFIG, world[0], **world[2])


@pytest.fixture(scope="module")
def scored(model, world):
    return model.score(world[1])


@pytest.fixture(scope="module")
def report(model, world):
    return model.evaluate(world[1])


def test_branches_leave_the_ranker_unchanged_to_the_bit(world, scored):
    plain = hedgerank.fit(CONFIG | {"debias": {}}, world[0], **world[2]).score(world[1])
    assert scored.select(plain.columns).equals(plain)


@pytest.mark.parametrize("task", ["watch", "finish"])
def test_length_goes_out_of_the_signal(report, task):
    tables = report[f"fair_{task}"].tables
    left = dict(tables["dependence"].filter(feature="duration_ms")["signal", "correlation"].rows())
    assert abs(left["prediction"]) > 0.3
    assert abs(left["z"]) < 0.08  # a day has few distinct videos
    assert tables["fit"]["ks"][0] < 0.06
    assert tables["likelihood"].sort("nll")["model"][0] == "branch"


def test_z_agrees_with_the_true_preference_better_than_watch_time_does(scored):
    within = pl.corr(pl.col("watch", "fair_watch.z"), "true_preference", method="spearman")
    watch, z = scored.group_by("request_id").agg(within).drop("request_id").mean().row(0)
    assert z > watch + 0.05


def test_evaluate_sets_every_baseline_beside_the_branch(report):
    tables = report["fair_watch"].tables
    assert {"label buckets, z", "VVP90", "VVP95", "VVP95 × NTS"} < {*tables["dependence"]["signal"]}
    assert tables["fit"]["note"][0] == ""
    np.testing.assert_allclose(
        tables["curves"]["mean"], tables["curves"]["observed_mean"], atol=0.15
    )
    lifts = tables["efficiency"]["views_lift_pct"].drop_nans()  # none where nothing was viewed
    assert lifts[0] > 0 > lifts[-1]
    assert {*report["cold"].tables["dependence"]["feature"]} == {"item.views", "activity", "format"}
    json.dumps(report.to_dict(), allow_nan=False)


def test_the_logged_position_plays_no_part_in_z(report, scored):
    mean_z = report["fair_watch"].tables["fit"]["mean_z"][0]
    assert mean_z == pytest.approx(scored["fair_watch.z"].mean(), abs=1e-4)


def test_a_binary_ratio_is_a_ratio_of_chances(scored):
    usual = 1 / (1 + np.exp(-scored["fair_finish.mean"].to_numpy()))
    np.testing.assert_allclose(scored["fair_finish.ratio"], scored["finish"] / usual, rtol=1e-4)


@pytest.mark.parametrize("size", [1, 7, 513])
def test_a_rows_columns_do_not_depend_on_its_batch(model, world, scored, size):
    assert model.score(world[1][11 : 11 + size]).equals(scored[11 : 11 + size])


def test_unseen_ids_and_missing_lengths_get_finite_columns(model):
    items = [{"video_id": f"new {n}", "duration_ms": n, "format": "unseen"} for n in (None, 0)]
    ranked = model.rank(items, user="nobody", context={"source": None}, explain=True)
    values = [value for row in ranked for name, value in row["signals"].items() if "." in name]
    assert len(values) > 36
    assert np.isfinite(values).all()


def test_saving_changes_no_later_update_even_when_ids_are_evicted(world, tmp_path):
    log, later, _ = world
    config = SIMULATED | {"features": {"numeric": "duration_ms", "max_ids": 400}}
    config["log"] = {key: SIMULATED["log"][key] for key in ("time", "user", "item")}
    config["training"] = {"min_period_rows": 100}
    config["debias"] = {"fair": BRANCHES["fair_watch"] | {"rows": 8000}}
    early = pl.col("time_ms") // 86_400_000 < pl.max("time_ms") // 86_400_000
    model = hedgerank.fit(config, log.filter(early))
    model.save(tmp_path)
    loaded = hedgerank.load(tmp_path)
    loaded.update(log.filter(~early))
    model.update(log.filter(~early))
    assert loaded.score(later).equals(model.score(later))
    assert abs(model.score(later)["fair.z"].mean()) < 0.25


def test_under_live_length_goes_out_with_events_and_without(world):
    log, later, tables = world
    config = SIMULATED | {"live": {}, "debias": {"fair": BRANCHES["fair_watch"]}}
    model = hedgerank.fit(config, log, **tables)
    replayed = model.evaluate(later)["fair"].tables
    left = replayed["dependence"].filter(feature="duration_ms", signal="z")["correlation"][0]
    assert abs(left) < 0.08
    assert replayed["fit"]["ks"][0] < 0.06
    assert abs(model.score(later).select(pl.corr("fair.z", "duration_ms")).item()) < 0.08
