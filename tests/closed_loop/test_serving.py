"""Closed loops on a table of responses, where requests are answered one by one."""

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.simulation.experiment import Experiment
from hedgerank.simulation.serving import served

EXPLORE = {"steps": [{"do": "explore", "task": "like", "weight": 30}]}
EXPERIMENT = {
    "world": "table",
    "options": {"table": "ratings.csv", "first_items": 0.5, "arrivals_from": 2, "arrival_days": 2},
    "warm_up": 2,
    "days": 2,
    "seeds": 1,
    "model": {"uncertainty": {"estimators": ["link_sd"]}},
    "arms": {"control": {}, "explore": {"policy": EXPLORE}},
}


@pytest.fixture(scope="module")
def ratings():
    user, item = np.divmod(np.arange(300 * 12), 12)
    rating = np.random.default_rng(0).normal(item % 3 - 1)
    return pl.DataFrame({"user": user, "item": item, "rating": rating})


def test_pending_impressions_spread_a_days_exploration_over_the_new_items(ratings):
    plan = Experiment.read(EXPERIMENT, table=ratings)
    arm, world = plan.ready_arms()["explore"], plan.new_world(0)
    model = hedgerank.fit(arm.config.model_dump(), world.log(2), items=world.items(), threads=1)
    candidates = world.requests()
    at_once = model.rank(candidates, policy=arm.policy, top=1)
    in_turn = served(model, arm.policy, candidates, 1, 1)
    assert in_turn["request_id"].sort().equals(at_once["request_id"].sort())
    assert at_once["item_id"].unique_counts().max() > 0.9 * len(at_once)
    assert in_turn["item_id"].unique_counts().max() < 0.4 * len(in_turn)


def test_a_table_beside_the_experiment_is_a_world(ratings, command, write_toml, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    ratings.write_csv(folder / "ratings.csv")
    path = write_toml(folder / "experiment.toml", EXPERIMENT)
    lifts = {row["measure"]: row for row in command.json("simulate", path)["lifts"]["lifts"]}
    likes, *parts = (lifts[f"likes{part}"] for part in ("", "_of_regulars", "_of_others"))
    assert likes["control"] == pytest.approx(sum(part["control"] for part in parts))
    assert lifts["fresh_share"]["treatment"] >= lifts["fresh_share"]["control"]
