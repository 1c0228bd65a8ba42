"""The checks on a feed: each fault is refused with its cause, and sound days are not."""

import numpy as np
import polars as pl
import pytest

import hedgerank
from benchmarks import small_logs
from hedgerank import RefusedError

ROW = pl.int_range(pl.len())


def changed(*columns, **named):
    return lambda day: day.with_columns(*columns, **named)


BROKEN = {
    "inverted clicks": (changed(clicked=1 - pl.col("clicked")), 'task "click" has an AUC'),
    "shuffled clicks": (changed(pl.col("clicked").shuffle(0)), "joined to the wrong rows"),
    "no clicks": (changed(clicked=0), 'task "click" has a mean label of 0, .* Labels may have'),
    "most non-clicks lost": (
        lambda day: day.filter((pl.col("clicked") == 1) | (ROW % 4 == 0)),
        'task "click" .* Rows in which it is 0 may have been lost',
    ),
    "a label in another unit": (changed(pl.col("seconds") * 1000), '"watch" .* another unit'),
    "a label on another scale": (changed(pl.col("rating") + 100), '"stars" .* another scale'),
    "a feature in a larger unit": (changed(pl.col("length") / 60), '"length" .* another unit'),
    "a feature in a smaller unit": (changed(pl.col("length") * 10), '"length" .* another unit'),
    "no labels": (changed(pl.col("clicked", "seconds", "rating") * None), "no impression has a"),
    "a blank feature": (changed(tab=None), '"tab" is blank in 100% of the rows'),
    "blank users": (changed(user_id=None), '"user_id" is blank in 100% of the rows'),
    "users spelt anew": (changed(user_id="x" + pl.col("user_id")), '0% of the users in "user_id"'),
    "items numbered anew": (changed(pl.col("item_id") + 1000), '0% of the items in "item_id"'),
    "user and item swapped": (
        changed(user_id=pl.col("item_id"), item_id=pl.col("user_id")),
        "the two columns look swapped",
    ),
    "the wrong century": (changed(pl.col("time") * 3), "more than a year into the future"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_day_is_refused_with_its_cause(fault, own_model, base_model, impressions):
    damage, cause = BROKEN[fault]
    with pytest.raises(RefusedError, match=cause):
        own_model.update(damage(impressions([6], 2000)))
    assert own_model.scorer.snapshot is base_model.scorer.snapshot


def test_a_broken_day_after_a_sound_one_leaves_no_trace_of_either(own_model, impressions, today):
    broken = impressions([7]).with_columns(clicked=1 - pl.col("clicked"))
    with pytest.raises(RefusedError, match="on 2024-01-08"):
        own_model.update([today, broken])
    assert own_model.update([today, broken], force=True).rows == 1000


def test_a_real_change_needs_force_only_once(own_model, impressions):
    first, second = (impressions([d]).with_columns(pl.col("length") * 1000) for d in (6, 7))
    own_model.update(first, force=True)
    assert own_model.update(second).rows == 500


def test_ordinary_days_of_any_size_are_never_refused(own_model, impressions):
    days = [impressions([day], rows) for day, rows in enumerate([1, 3, 10, 30, 100, 1000, 2], 6)]
    assert own_model.update(days).rows == 1146


def test_small_days_with_a_rare_label_and_a_spread_of_their_own_are_not_refused():
    rng = np.random.default_rng(0)
    day = np.arange(60).repeat(400)
    rate = 0.01 * rng.lognormal(0, 0.3, 60)[day]
    columns = {name: rng.integers(50, size=len(day)) for name in ("user", "item")}
    columns["time"] = (19_723 + day) * 86_400 + rng.integers(86_400, size=len(day))
    log = pl.DataFrame(columns | {"buy": (rng.random(len(day)) < rate).astype(int)})
    roles = {role: role for role in ("time", "user", "item")}
    config = {"log": roles, "tasks": {"y": {"label": "buy"}}, "training": {"batch_size": 512}}
    assert hedgerank.fit(config, log.head(1200)).update(log.tail(-1200)).rows == 22_800


def test_a_poor_model_of_a_small_log_does_not_blame_the_next_day():
    log = small_logs.generate("binary", rows=7000, rate=0.004, signal=0, seed=0).sort("time")
    config = {
        "log": {role: role for role in ("time", "user", "item", "position")},
        "features": {"categorical": list(small_logs.CATEGORIES), "numeric": small_logs.NUMBERS},
        "tasks": {"click": {"label": "label"}},
    }
    model = hedgerank.fit(config, log.head(2000))
    for rows in log.tail(-2000).iter_slices(2500):
        assert model.update(rows).rows == 2500


@pytest.fixture(scope="module")
def shop(configure, impressions):
    """A model with items up to 1950 and features of the calendar, and a way to make its days."""

    def days(numbers, rows=500):
        time = pl.from_epoch("time")
        return impressions(numbers, rows).with_columns(
            pl.col("item_id") * 50, hour=time.dt.hour(), day_of_month=time.dt.day()
        )

    config = configure(features={"numeric": ["length", "hour", "day_of_month"]})
    return hedgerank.fit(config, days(range(27, 31))).scorer.snapshot, days


@pytest.mark.parametrize("separator", [",", "."])
def test_ids_that_gain_a_thousands_separator_are_refused(shop, separator):
    snapshot, days = shop
    respelt = pl.col("item_id").cast(str).str.replace(r"^(\d)(\d{3})$", f"${{1}}{separator}$2")
    with pytest.raises(RefusedError, match=f'"item_id" have gained a .*: "1{separator}'):
        hedgerank.Model(snapshot).update(days([31]).with_columns(respelt))


def test_the_first_night_of_a_month_is_not_in_another_unit(shop):
    snapshot, days = shop
    night = days([31], 5000).filter(pl.col("hour") < 6)
    assert hedgerank.Model(snapshot).update(night).rows == len(night)


def test_a_swap_is_named_in_a_log_of_events_whose_sessions_never_return(impressions):
    log = impressions(range(3), 300).select("time", "request_id", "item_id")
    roles = {"kind": "events", "time": "time", "user": "request_id", "item": "item_id"}
    model = hedgerank.fit({"log": roles}, log.head(600))
    with pytest.raises(RefusedError, match="look swapped"):
        model.update(log.tail(300).rename({"request_id": "item_id", "item_id": "request_id"}))
    assert model.update(log.tail(300)).rows == 300


def test_late_positives_are_judged_with_the_day_that_brings_them(own_model, impressions, today):
    late = impressions([5], 150, seed=1).filter(clicked=1)
    assert own_model.update([late, today]).late_rows == len(late)


def test_a_logged_score_with_no_label_is_guarded_too(configure, past, today):
    tasks = dict.fromkeys(["click", "stars"]) | {"watch": {"prediction": "guess", "kind": "amount"}}
    debias = {"fair": {"task": "watch", "given": ["length"]}}
    guess = 5 + 30 * pl.col("chance")
    model = hedgerank.fit(configure(tasks=tasks, debias=debias), past.with_columns(guess=guess))
    for factor in (0, 1000):
        with pytest.raises(RefusedError, match='score of task "watch" is far from its usual'):
            model.update(today.with_columns(guess=guess * factor))
    assert model.update(today.with_columns(guess=guess * 1.5)).changed


def test_a_catalogue_may_be_replaced_if_it_has_been_before(configure, impressions):
    log = impressions(range(20), rows=300)
    season = (pl.col("time") - log["time"][0] // 86_400 * 86_400) // 86_400 // 9
    log = log.with_columns(pl.col("item_id") + 100 * season)
    model = hedgerank.fit(configure(training={"min_period_rows": 100}), log.head(18 * 300))
    assert model.update(log.tail(600)).rows == 600


def test_score_and_evaluate_say_when_most_ids_are_strangers(base_model, today, caplog):
    base_model.score(today)
    assert not caplog.messages
    respelt = today.with_columns(user_id="x" + pl.col("user_id"))
    base_model.score(respelt)
    (warning,) = caplog.messages
    assert warning.startswith("100% of the rows have a user that the model has never seen.")
    assert warning in base_model.evaluate(respelt).verdict.warnings
