import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.ab_false_positives import DAY_MS, FIRST_MS, null_log
from hedgerank.experiments import ab, streaming

DAY = 24 * 60  # in minutes
BASE = {"arm": "arm", "control": "a", "unit": "user"}
COLUMNS = BASE | {"time": "time", "watch": "watch", "category": "tags", "click": "click"}


def by_hand():
    """Two users' rows, given to each arm."""
    rows = [
        ("u", 50, 90.0, "x", 1, "s1"),
        ("u", 70, 5.0, "x,y", 0, "s1"),
        ("u", 100, 5.0, "z", 0, "s2"),  # after exactly 30 idle minutes
        ("u", 8 * DAY, 0.0, "x", 0, "s3"),
        ("v", 2 * DAY + 10, 50.0, "x", 0, "s1"),
        ("v", 2 * DAY + 20, 50.0, "y", 2, "s1"),
    ]
    names = ["user", "minute", "watch", "tags", "click", "search"]
    frame = pl.DataFrame(rows, schema=names, orient="row")
    return pl.concat(
        frame.with_columns(
            pl.col("user") + arm, arm=pl.lit(arm), time=FIRST_MS + pl.col("minute") * 60_000
        )
        for arm in "ab"
    )


@pytest.mark.parametrize(
    ("metric", "options", "value"),
    [
        ("views", {}, 3),
        ("sessions", {}, 2),
        ("sessions", {"idle_minutes": 15}, 2.5),
        ("active_days", {}, 1.5),
        ("active_days", {"timezone": "Etc/GMT+1"}, 2),
        ("app_stay", {}, 30 / 3),
        ("hlt7", {}, 1),  # u's first two hours are more than seven days old
        ("vwr", {"engagement": "click"}, 140 / 200),
        ("tags_per_user", {}, 2.5),
        ("top_tag_ratio", {}, 0.5),
        ("search_abandonment", {}, 4 / 6),
        ("search_abandonment", {"request": "search"}, 2 / 4),
        ("watch/sessions", {}, 50),
        ("watch / 10", {}, 10),
        ("(click > 0)/views", {}, 2 / 6),
    ],
)
def test_a_measure_has_the_value_worked_out_by_hand(metric, options, value):
    report = ab(by_hand().reverse(), metrics=metric, **COLUMNS, **options)
    assert report["effects"].tables["effects"]["control"].item() == pytest.approx(value)


def test_a_column_wins_over_a_measure_of_its_name():
    report = ab(by_hand().with_columns(views=10), metrics={"rate": "watch/views"}, **BASE)
    assert report["effects"].tables["effects"]["metric", "control"].row(0) == ("rate", 200 / 60)


def test_order_files_and_batches_change_nothing(monkeypatch):
    log = null_log(0, users=100).with_columns(tags=(pl.col("time") % 3).cast(pl.String))
    log = log.with_columns(watch=pl.when(pl.col("time") > FIRST_MS + 2 * DAY_MS).then("watch"))
    metrics = ["watch", "app_stay", "hlt7", "top_tag_ratio", "tags_per_user"]
    whole = ab(log, metrics=metrics, **COLUMNS)
    monkeypatch.setattr(streaming, "BATCH_ROWS", 50)
    parts = ab(list(log.reverse().iter_slices(300)), metrics=metrics, **COLUMNS)
    for name in ("effects", "daily"):
        assert_frame_equal(whole[name].tables[name], parts[name].tables[name])


def test_slices_use_each_units_first_row():
    later = pl.col("time") > pl.col("time").min().over("user")
    level = pl.when(later & (pl.col("arm") == "b") | (pl.col("user") < 40)).then(pl.lit("high"))
    log = null_log(0, users=100).with_columns(activity=level.otherwise(pl.lit("low"))).reverse()
    slices = ab(log, metrics="watch", time="time", **BASE)["slices"].tables["slices"]
    assert slices["slice", "units"].rows() == [("activity is high", 40), ("activity is low", 60)]


def test_activity_comes_from_the_days_before_the_start():
    days = {user: [*range(30 - user, 30), 30, 31] for user in range(20)} | {20: [0, 30]}
    log = pl.DataFrame(
        {"user": user, "arm": "ab"[user % 2], "time": FIRST_MS + day * DAY_MS}
        for user in days
        for day in days[user]
    )
    report = ab(log, metrics="views", time="time", start="2024-01-31", **BASE)
    assert report["slices"].tables["slices"]["units"].to_list() == [13, 8]


def twins(treated):
    """A log, and beside it the same users after a treatment."""
    log = null_log(0, users=1500).with_columns(
        arm=pl.lit("a"), length=pl.when(pl.col("time") % 2 == 0).then(5).otherwise(50)
    )
    return pl.concat([log, treated(log).with_columns(pl.col("user") + 1500, arm=pl.lit("b"))])


def test_hlt_efficiency_is_hours_gained_for_watch_time_given_up():
    def more_visits_less_watching(log):
        again = log.with_columns(pl.col("time") - 3_600_000)
        return pl.concat([log, again]).with_columns(pl.col("watch") / 4)

    report = ab(twins(more_visits_less_watching), metrics="hlt_efficiency", **COLUMNS)
    (row,) = report["hlt_efficiency"].tables["efficiency"].to_dicts()
    assert row["watch_lift_pct"] == pytest.approx(-50)
    assert row["efficiency"] == pytest.approx(row["hlt7_lift_pct"] / 50)
    assert 0 < row["low"] < row["efficiency"] < row["high"]


def test_efficiency_by_length_is_bounded_only_where_views_moved():
    def more_short_views(log):
        return pl.concat([log, log.filter(length=5).with_columns(pl.col("watch") / 2)])

    report = ab(twins(more_short_views), metrics="length_efficiency", length="length", **COLUMNS)
    short, long = report["length_efficiency"].tables["efficiency"].to_dicts()
    assert (short["length"], short["efficiency"]) == ("3 to 10", pytest.approx(0.5))
    assert short["low"] < 0.5 < short["high"]
    assert math.isnan(long["low"])
    assert "could be zero" in long["note"]


@pytest.mark.parametrize(("new_in_b", "verdict"), [(0.5, "unclear"), (0.8, "higher")])
def test_breakout_follows_exposure_and_not_an_arms_size(new_in_b, verdict):
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(1000), 20)
    new = rng.random(len(user)) < np.where(user < 800, 0.5, new_in_b)
    item = rng.integers(200, size=len(user)) + 200 * ~new
    log = pl.DataFrame({"user": user, "arm": np.where(user < 800, "a", "b"), "item": item})
    report = ab(log, metrics="breakout", item="item", new="item < 200", breakout_views=10, **BASE)
    (row,) = report["effects"].tables["effects"].to_dicts()
    assert row["verdict"] == verdict
    assert row["control"] == pytest.approx(0.54, abs=0.1)  # P(Poisson(10) >= 10)


def test_breakout_is_a_share_of_units_when_items_were_randomised():
    options = {"item": "user", "new": "watch > 0", "breakout_views": 3, "time": "time"}
    report = ab(by_hand(), metrics="breakout", **BASE, **options)
    assert report["effects"].tables["effects"]["control"].item() == 0.5
