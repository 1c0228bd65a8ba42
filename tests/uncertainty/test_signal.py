"""The signal beside the built-in ranker."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from hedgerank.simulation import VideoPlatform

ALL = ["link_sd", "error", "prior_variance", "ensemble", "dropout", "random"]
TASKS = ["click", "watch", "stars"]


@pytest.fixture(scope="module")
def config(configure):
    return configure(uncertainty={"estimators": ALL})


@pytest.fixture(scope="module")
def model(config, past):
    return hedgerank.fit(config, past, threads=1)


@pytest.fixture(scope="module")
def scored(model, today):
    return model.score(today)


def test_estimates_and_baselines_leave_the_ranker_unchanged(scored, base_model, today):
    assert scored[TASKS].equals(base_model.score(today)[TASKS])


def test_every_kind_of_task_gets_every_column(model, scored):
    assert not model.scorer.left_out
    for task in TASKS:
        for name in ALL:
            assert scored[f"{task}.{name}"].is_finite().all()
            assert scored[f"{task}.{name}"].min() >= 0
            assert scored[f"{task}.risky_{name}"].mean() < 0.2
        assert scored[task].is_between(scored[f"{task}.low"], scored[f"{task}.high"]).all()
        raised = scored.select(pl.any_horizontal(f"{task}.risky_{name}" for name in ALL[:3]))
        assert scored[f"{task}.risky"].to_list() == raised.to_series().to_list()


@pytest.mark.parametrize(
    ("task", "label"), [("click", "clicked"), ("watch", "seconds"), ("stars", "rating")]
)
def test_the_critic_is_in_the_labels_own_units(model, impressions, task, label):
    scored = model.score(impressions([6], 4000))
    realised = ((scored[label] - scored[task]) ** 2).mean()
    assert 1 / 1.5 < scored[f"{task}.error"].mean() / realised < 1.5


def test_a_rows_columns_do_not_depend_on_its_batch(model, scored, today):
    assert_frame_equal(model.score(today.reverse()).reverse(), scored, check_exact=True)
    assert_frame_equal(model.score(today[7]), scored[7], check_exact=True)


def test_saving_and_loading_does_not_change_an_update(model, today, same_state, tmp_path):
    model.save(tmp_path / "model")
    pair = hedgerank.Model(model.scorer.snapshot), hedgerank.load(tmp_path / "model")
    for each in pair:
        each.update(today, threads=1)
    same_state(*pair)


def test_evaluate_sets_the_labels_noise_beside_the_estimates(model, today):
    section = model.evaluate(today)["uncertainty"]
    tracking = section.tables["tracking"].filter(task="click")
    assert set(tracking["estimate"]) == {*ALL, "user_link_sd", "item_link_sd", "p(1-p)"}
    spearman = dict(tracking.select("estimate", "spearman").rows())
    assert spearman["error"] > spearman["p(1-p)"] - 0.05 > abs(spearman["random"])
    for name in ("by_age", "by_activity"):
        assert section.tables[name].filter(task="click")["rows"].sum() == len(today)
    deciles = section.tables["deciles"].filter(task="click", estimate="error")["squared_error"]
    assert deciles[0] < deciles[-1]
    assert {chart.table for chart in section.charts} == {"deciles", "age_curves", "audit"}


def test_one_absurd_label_leaves_the_estimates_finite_and_sane(configure, past, today):
    absurd = pl.when(pl.int_range(pl.len()) % 1400 == 99).then(1e9).otherwise("seconds")
    config = configure(tasks={"stars": None}, uncertainty={"tasks": "watch", "prior": "paper"})
    scored = hedgerank.fit(config, past.with_columns(seconds=absurd), threads=1).score(today)
    assert np.isfinite(scored.select(r"^watch\.(error|link_sd|prior_variance)$").to_numpy()).all()
    assert scored["watch.error"].median() < 100 * today["seconds"].var()


@pytest.fixture(scope="module")
def platform():
    """The example's config on the simulator, and the next day's candidates."""
    path = Path(__file__).parents[2] / "examples" / "uncertainty" / "paper.toml"
    config, world = tomllib.loads(path.read_text()), VideoPlatform(users=300, items=300)
    given = {"log": world.log(8), "users": world.users(), "items": world.items(), "threads": 1}
    return config, given, world


def test_the_example_is_the_papers_rule(platform):
    config, given, world = platform
    model, candidates = hedgerank.fit(config, **given), world.requests()
    scored = model.score(candidates)
    low, both = pl.col("activity") == "low", ["click.error", "click.prior_variance"]
    rule = pl.when(low).then(-1.0 * pl.col("click.risky")).otherwise(0.5 * pl.max_horizontal(both))
    ranked = model.rank(candidates).join(
        scored.select("request_id", "video_id", expected=pl.col("click") + rule),
        on=["request_id", "video_id"],
    )
    np.testing.assert_allclose(ranked["score"], ranked["expected"], atol=1e-6)
    for level in scored.partition_by("activity"):
        flags = level.sort("click.error")["click.risky_error"]
        assert flags.any()
        assert flags.is_sorted()


def test_the_items_variance_falls_with_an_items_age(platform):
    config, given, world = platform
    model = hedgerank.fit(config | {"uncertainty": {}, "policy": {}}, **given)
    ages = model.evaluate(world.copy().log(1))["uncertainty"].tables["by_age"]
    assert ages["item_link_sd"][0] > 1.2 * ages["item_link_sd"][-1]
