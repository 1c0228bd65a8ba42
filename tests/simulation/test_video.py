import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hedgerank.core.errors import ConfigError, DataError
from hedgerank.simulation import VideoPlatform

OUTCOMES = {
    "true_click": pl.col("is_click"),
    "true_like": pl.col("is_like"),
    "true_share": pl.col("is_share"),
    "true_skip": pl.col("is_skip"),
    "true_finish": pl.col("play_time_ms") >= pl.col("duration_ms"),
    "true_watch": pl.col("play_time_ms") / 1000,
}


@pytest.fixture(scope="module")
def log():
    world = VideoPlatform(personal_length_effect=0.2)
    rows = world.truth(world.log(10, rows_per_day=30_000))
    return rows.join(world.items().drop("duration_ms"), on="video_id", how="left")


def show_top(world, by):
    candidates = world.truth(world.requests()).sort(by, descending=True)
    return world.respond(candidates.group_by("request_id").head(10))


@pytest.mark.parametrize("truth", OUTCOMES)
def test_truth_is_the_mean_of_the_outcome(log, truth):
    error = OUTCOMES[truth].cast(float) - pl.col(truth)
    z = error.sum() / (error**2).sum().sqrt()
    fifths = [pl.col(name).rank("ordinal") * 5 // (len(log) + 1) for name in (truth, "duration_ms")]
    assert abs(log.select(z).item()) < 4
    for group in [*fifths, "position", "source"]:
        assert log.group_by(group=group).agg(z=z)["z"].abs().max() < 4


def test_length_raises_watch_time_and_lowers_finishing_but_not_preference(log):
    def correlation(name):
        return log.select(pl.corr("duration_ms", name)).item()

    assert correlation("play_time_ms") > 0.15
    assert correlation("true_finish") < -0.15
    assert abs(correlation("true_preference")) < 0.1


def test_a_personal_length_effect_changes_watching_alone():
    plain, personal = VideoPlatform(users=200), VideoPlatform(users=200, personal_length_effect=0.2)
    rows = plain.requests()
    before, after = plain.truth(rows), personal.truth(rows)
    changed = {name for name in before.columns if not before[name].equals(after[name])}
    assert changed == {"true_watch", "true_finish"}


def test_lower_positions_get_fewer_clicks(log):
    shuffled = log.filter(pl.col("propensity") < 0.5)
    rates = dict(shuffled.group_by("position").agg(pl.mean("is_click")).rows())
    assert rates[9] < 0.75 * rates[0]


def test_a_skip_is_a_short_play_with_no_reaction(log):
    assert (log["is_skip"] == (log["play_time_ms"] < 3000).cast(int)).all()
    assert log.filter(is_skip=1).select(pl.sum("is_like") + pl.sum("is_share")).item() == 0


def test_views_are_skewed_and_old_videos_have_more(log):
    assert (log["created_ms"] < log["time_ms"]).sum() == len(log)
    views = log.group_by("video_id").agg(pl.len())
    old, new = views.filter(pl.col("video_id") < 2_000), views.filter(pl.col("video_id") >= 2_000)
    assert views["len"].top_k(len(views) // 10).sum() > 0.4 * len(log)
    assert len(new) > 100
    assert old["len"].mean() > new["len"].mean()


def test_candidates_are_distinct_and_include_what_is_logged():
    world = VideoPlatform(users=300, items=50, candidates=50)
    candidates = world.requests()
    assert set(candidates.group_by("request_id").agg(pl.n_unique("video_id"))["video_id"]) == {50}
    keys = ["request_id", "user_id", "video_id", "source", "duration_ms"]
    assert world.log(1).join(candidates, on=keys, how="anti").is_empty()


def test_propensities_recover_the_value_of_another_policy():
    world = VideoPlatform(users=20_000, candidates=8, top=3, shuffled=0.5)
    candidates = world.truth(world.requests())
    longest = candidates.sort("duration_ms").group_by("request_id").last()
    top = world.log(1).filter(position=0)
    joined = longest.join(top, on=["request_id", "video_id"], how="left")
    terms = (joined["is_click"] / joined["propensity"]).fill_null(0).to_numpy()
    error = terms.std() / np.sqrt(len(terms))
    assert terms.mean() == pytest.approx(longest["true_click"].mean(), abs=4 * error)
    assert (1 / top["propensity"]).mean() == pytest.approx(8, rel=0.03)


def test_row_order_stands_in_for_position():
    world = VideoPlatform(users=100)
    ranked = world.logging_policy()
    assert_frame_equal(world.copy().respond(ranked.drop("position")), world.respond(ranked))


def test_users_who_are_served_well_come_more_and_leave_less():
    good = VideoPlatform(users=1_000)
    bad = good.copy()
    for _ in range(10):
        for world, sign in (good, 1), (bad, -1):
            show_top(world, sign * pl.col("true_preference"))
            world.next_day()
    assert len(good.requests()) > 1.5 * len(bad.requests())
    assert good.state()["has_left"].sum() < bad.state()["has_left"].sum()

    shared = bad.requests().join(good.requests(), on="request_id", how="semi")
    keys = ["request_id", "video_id", "source"]
    assert len(shared) > 0
    assert shared.join(good.requests(), on=keys, how="anti").is_empty()


def test_only_candidates_can_be_shown_each_in_a_position_of_its_own():
    world = VideoPlatform(users=100)
    ranked = world.logging_policy()
    with pytest.raises(DataError, match="no candidate"):
        world.respond(ranked.with_columns(pl.col("video_id").reverse()))
    with pytest.raises(DataError, match="position 0 is twice"):
        world.respond(ranked.with_columns(position=0))


def test_more_candidates_than_videos_are_refused():
    with pytest.raises(ConfigError, match="candidates must be from 1 to 10"):
        VideoPlatform(items=10)
