import json

import polars as pl
import pytest

import hedgerank
from hedgerank.simulation import SearchPage, closed_loop
from hedgerank.simulation.experiment import Experiment
from hedgerank.simulation.measures import Measures

SMALL = {"options": {"users": 120, "items": 80}, "warm_up": 2, "days": 2, "seeds": 1}
ARMS = {"old": {}, "twin": {}, "worst": {"policy": {"value": {"click": -1.0}}}}


def lifts(report):
    return {(r["arm"], r["measure"]): r for r in report["lifts"].tables["lifts"].to_dicts()}


@pytest.fixture(scope="module")
def watched():
    """A report, and every log that a model was fitted or updated on."""
    fitted, updated, update = [], [], hedgerank.Model.update

    def fitting(config, log, **options):
        fitted.append(log)
        return hedgerank.fit(config, log, **options)

    def updating(model, log, **options):
        updated.append(log)
        return update(model, log, **options)

    measures = ["clicks", "hlt7", "true_click/views", "breakout", "length_efficiency"]
    experiment = SMALL | {"arms": ARMS, "measures": measures, "breakout_views": 5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closed_loop, "fit", fitting)
        patch.setattr(hedgerank.Model, "update", updating)
        return hedgerank.simulate(experiment, threads=1), fitted, updated


def test_arms_with_one_policy_get_the_same_results_exactly(watched):
    report, *_ = watched
    assert lifts(report)["twin", "clicks"]["verdict"] == "same"
    assert (
        report["daily"].tables["daily"].filter(arm="twin", measure="hlt7")["lift_pct"] == 0
    ).all()


def test_showing_the_worst_videos_clearly_loses_clicks(watched):
    report, *_ = watched
    for measure in ("clicks", "true_click/views"):
        assert lifts(report)["worst", measure]["lift_high"] < -20
    assert '"worst"' in (finding := report["lifts"].findings[1])
    assert "lowers clicks by" in finding


def test_arms_share_a_warm_up_and_then_learn_from_their_own_traffic(watched):
    _, fitted, (old, twin, worst) = watched
    assert len(fitted) == 1
    assert old.equals(twin)
    assert worst["is_click"].mean() < old["is_click"].mean()


def test_the_last_days_cumulative_lift_is_the_final_one(watched):
    report, *_ = watched
    last = report["daily"].tables["daily"].filter(day=2).drop("day")
    assert last.equals(report["lifts"].tables["lifts"].select(last.columns))


def test_measures_are_the_logs_own_sums_with_zeros_for_absent_users():
    measures = ["watch_time", "click_rate", "breakout"]
    options = {"users": 120, "items": 80, "new_items_per_day": 20}
    settings = {"options": options, "arms": ARMS, "measures": measures, "breakout_views": 3}
    plan = Experiment.read(SMALL | settings)
    world = plan.new_world(0)
    sample, old = plan.surface.events(world, world.log(1)), world.items().height
    world.log(1)
    log, users = world.log(2), pl.Series(range(0, 120, 2))
    sums = Measures(plan, sample).daily_sums(world, log, users)
    own = log.filter(pl.col("user_id") % 2 == 0, pl.col("user_id") < 120)
    assert sums["watch_time"][-1].sum(1) == pytest.approx([own["play_time_ms"].sum() / 1e3, 60])
    assert sums["click_rate"][-1].sum(1) == pytest.approx([own["is_click"].sum(), own.height])
    assert (sums["watch_time"][-1, 0] == 0).sum() == 60 - own["user_id"].n_unique() > 0
    views = own.filter(pl.col("video_id") >= old)["video_id"].value_counts()
    assert sums["breakout"][-1, 0].sum() == (views["count"] >= 3).sum() > 0


def test_a_sweep_over_seeds_gives_a_curve_as_json_and_a_page(command, write_toml, tmp_path):
    sweep = {"arm": "new", "setting": "watch", "values": [0, 1.0]}
    settings = SMALL | {"arms": {"old": {}, "new": {}}, "sweep": sweep, "activity": "high"}
    write_toml("sweep.toml", settings | {"measures": ["video_length", "clicks"]})
    words = "simulate", "sweep.toml", "--seeds", 2, "--days", 1, "--report", "page.html"
    found = json.loads(command(*words, "--json"))
    short, long = found["sweep"]["trade_off"]
    assert short["video_length"] < 0 < long["video_length"]
    assert "over 2 seeds" in found["about"]["findings"][1]
    assert "The trade-off" in (tmp_path / "page.html").read_text("utf-8")


def test_a_search_page_reverses_decisions_with_the_chance_that_it_logs():
    unwanted = {"do": "suppress", "when": {"slot": 0}}
    arms = {
        "old": {},
        "new": {"model": {"uplift": {"rule": "average"}}, "policy": {"steps": [unwanted]}},
    }
    plan = Experiment.read({"world": "search", "arms": arms})
    arm, world = plan.ready_arms()["new"], SearchPage(users=1500, withheld=0.2)
    model = hedgerank.fit(arm.config.model_dump(), world.log(2), users=world.users(), threads=1)
    candidates = world.requests()
    log = world.respond(plan.surface.answer(world, candidates, model, arm.policy, 1))
    assert log.height == candidates.height // 2
    by_chance = log.group_by("propensity").agg(pl.mean("is_shown")).sort("propensity")
    assert by_chance["propensity"].to_list() == [0.2, 0.8]
    assert by_chance["is_shown"].to_list() == pytest.approx([0.2, 0.8], abs=0.06)
    assert log.filter(propensity=0.2)["slot"].unique().to_list() == [0]
    pages = plan.surface.events(world, log)
    assert pages["revenue"].sum() == pytest.approx(log["revenue"].sum() / 3)
