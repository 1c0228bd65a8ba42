"""Each premise of the video platform does what its rule says, and nothing else."""

import polars as pl
import pytest

from hedgerank.simulation import VideoPlatform


def platform(**premises):
    return VideoPlatform(users=400, items=200, **premises)


def test_only_occasional_users_who_met_a_miss_leave():
    plain, touchy = platform(), platform(leave_after_miss=1.0)
    before, log = plain.state(), plain.truth(plain.log(1))
    assert touchy.log(1).equals(log.drop("^true_.*$"))
    left = (touchy.state()["has_left"] & ~plain.state()["has_left"]).arg_true()
    missed = log.filter(pl.col("true_preference") < -1)["user_id"]
    occasional = before.filter(pl.col("visit_chance") < 7 / 30)["user_id"]
    assert set(left) - set(before.filter(visit_chance=1)["user_id"]) == {*missed} & {*occasional}
    assert len(left) > 5


def test_boredom_follows_a_categorys_share_of_earlier_views():
    plain, bored = platform(), platform(boredom=2.0)
    first, second = bored.log(1), bored.log(1)
    plain.log(2)
    assert bored.truth(first).equals(plain.truth(first))
    views = (
        first.join(bored.items(), on="video_id")
        .group_by("user_id", "category")
        .agg(views=(1 / (1 + 0.08 * pl.col("position"))).sum())
        .with_columns(share=pl.col("views") / (pl.sum("views").over("user_id") + 10))
    )
    rows = second.join(bored.items(), on="video_id").join(views, on=["user_id", "category"])
    lost = plain.truth(rows)["true_preference"] - bored.truth(rows)["true_preference"]
    assert lost.to_numpy() == pytest.approx(2 * rows["share"].to_numpy())


def test_retrieval_brings_back_what_was_shown_only_if_it_follows_clicks():
    def share_of_even_videos(world):
        even = world.requests().filter(pl.col("video_id") % 2 == 0)
        world.respond(even.group_by("request_id").head(10))
        world.next_day()
        return (world.requests().filter(source="popular")["video_id"] % 2 == 0).mean()

    usual = share_of_even_videos(platform())
    assert usual == pytest.approx(0.5, abs=0.1)
    assert share_of_even_videos(platform(retrieval_by_clicks=0.8)) > usual + 0.15
