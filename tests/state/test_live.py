"""A live model: what its state knows and when, through `fit`, `observe` and a replay."""

import runpy
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.features.learning import LearningEncoder
from hedgerank.io.sources import open_sources
from hedgerank.scoring.replay import Replay

DELAY = 600
LIVE = {"delay": DELAY, "after": "seconds"}
ITEMS = list(range(40))


@pytest.fixture(scope="module")
def fitted(configure, past):
    log, crosses = {"where": "chance > 0", "weight": "weight"}, [["tab", "author"]]
    config = configure(live=LIVE, log=log, features={"history": crosses})
    return hedgerank.fit(config, past.with_columns(weight=1), threads=1)


@pytest.fixture(scope="module")
def today(today):
    return today.with_columns(weight=1)


@pytest.fixture
def model(fitted):
    return hedgerank.Model(fitted.scorer.snapshot)


def parsed(model, frame):
    return model.scorer.encoder.parser.log(next(open_sources(frame)[0].chunks()))


def clicks(model, user, **more):
    ranked = model.rank(ITEMS, user=user, context={"tab": 0}, explain=True, **more)
    return np.array([each["signals"]["click"] for each in sorted(ranked, key=lambda e: e["item"])])


def events(user, item, count, **more):
    return [{"user_id": user, "item_id": item, "tab": 0, "clicked": 1} | more] * count


def replayed(model, frame):
    return Replay(model.scorer).score(parsed(model, frame)).columns["click"]


def trained_on(model, frame):
    """The numbers that training gives the network for a day's rows."""
    saved = model.scorer.snapshot.arrays.under("encoder").writable()
    encoder = LearningEncoder(model.config, model.scorer.encoder.notes, saved)
    today = encoder.notes["today"]
    encoder.open(today, (today, today))
    return encoder.learn(parsed(model, frame), 99)[0].numbers


@pytest.mark.parametrize("read", [replayed, trained_on])
@pytest.mark.parametrize("row", [3, 200, 431])
def test_a_label_changes_nothing_before_it_is_known_nor_in_its_own_request(model, today, read, row):
    mine = pl.int_range(pl.len()) == row
    changed = today.with_columns(
        clicked=pl.when(mine).then(1 - pl.col("clicked")).otherwise("clicked"),
        rating=pl.when(mine).then(pl.col("rating") + 30).otherwise("rating"),
    )
    moved = (read(model, today) != read(model, changed)).reshape(len(today), -1).any(axis=1)
    known = today["time"][row] + today["seconds"][row] + DELAY
    assert not moved[
        (today["time"] < known) | (today["request_id"] == today["request_id"][row])
    ].any()
    assert moved.any()


def test_in_the_first_period_a_rate_follows_the_labels_and_not_the_views(model, today):
    encoder = LearningEncoder(model.config, {"described": {}})
    day = today["time"][0] // 86_400
    encoder.open(day, (day, day))
    batch = encoder.learn(parsed(model, today), 1)[0]
    rates = batch.numbers[:, [n.name for n in encoder.layout.numbers].index("item.click_rate")]
    assert abs(rates.mean()) < 0.1
    assert np.corrcoef(rates, today["chance"])[0, 1] > 0.4


def test_a_replay_gives_what_observing_each_outcome_when_it_is_known_gives(model, today):
    log = today.head(120).with_columns(request_id=pl.int_range(pl.len()))
    expected, scores = replayed(model, log), []
    waiting = log.with_columns(pl.col("time") + pl.col("seconds") + DELAY).sort("time")
    for row in log.iter_slices(1):
        known = waiting["time"].search_sorted(row["time"][0], "right")
        if known:
            model.observe(waiting.head(known))
        waiting = waiting.slice(known)
        scores.append(model.score(row)["click"][0])
    assert scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("user", ["u70", "a stranger"])
def test_clicks_change_the_next_answer_for_their_user_and_are_not_saved(model, user, tmp_path):
    before, others = clicks(model, user), clicks(model, "u3")
    model.observe([each for item in range(0, 40, 2) for each in events(user, item, 1)])
    moved = clicks(model, user) - before
    assert moved.min() > 0
    assert moved.mean() > 2 * np.abs(clicks(model, "u3") - others).mean()
    model.save(tmp_path)
    assert clicks(hedgerank.load(tmp_path), user).tolist() == before.tolist()


def test_events_that_the_log_would_leave_out_do_not_count(model):
    before = clicks(model, "u3")
    model.observe(events("u3", 4, 3, chance=0))
    assert clicks(model, "u3").tolist() == before.tolist()


def test_dicts_with_different_keys_count_as_each_would_alone(model, fitted, today):
    rows = [
        *events("u3", 4, 1, chance=1, author="a1"),
        *events("u3", 5, 1),
        *events("u3", 6, 1, time=today["time"][50]),
        {"user_id": "u3", "item_id": 7},
        *events("u3", 8, 1, chance=0, author="a2"),
        *events("u3", 9, 1, chance=1, author="a3", clicked=0),
    ]
    one_by_one = hedgerank.Model(fitted.scorer.snapshot)
    model.observe(rows[2:3])  # so that rows with no time count as of the same one
    one_by_one.observe(rows[2:3])
    model.observe(rows)
    for row in rows:
        one_by_one.observe(row)
    assert clicks(model, "u3").tolist() == clicks(one_by_one, "u3").tolist()
    with pytest.raises(DataError, match="row 7"):
        model.observe([*rows, *events("u3", 5, 1, clicked=7)])


def test_an_unseen_item_counts_from_its_first_event(model):
    model.observe([each for user in range(10) for each in events(f"u{user}", "new", 1)])
    ranked = model.rank(["unknown", "new"], user="u50", context={"tab": 0})
    assert [each["item"] for each in ranked] == ["new", "unknown"]
    assert ranked[0]["score"] > ranked[1]["score"]


def test_updating_with_observed_rows_counts_them_once(model, fitted, today, same_state):
    other = hedgerank.Model(fitted.scorer.snapshot)
    model.observe(today)
    for each in (model, other):
        each.update(today, threads=1)
    same_state(model, other)
    assert_frame_equal(model.score(today), other.score(today))


@pytest.mark.parametrize("has_time", [True, False])
def test_a_flood_from_one_user_moves_an_item_no_more_than_a_few_clicks(
    fitted, configure, today, has_time
):
    fitted = fitted if has_time else hedgerank.fit(configure(log={"time": None}), today, threads=1)
    model, few = (hedgerank.Model(fitted.scorer.snapshot) for _ in range(2))
    few.observe(events("bot", 4, 5))
    model.observe(events("bot", 4, 5000))
    assert clicks(model, "u3").tolist() == clicks(few, "u3").tolist()


def test_an_event_weighs_no_more_than_the_heaviest_learned_row(model, fitted):
    usual = hedgerank.Model(fitted.scorer.snapshot)
    usual.observe(events("bot", 4, 1, weight=1))
    model.observe(events("bot", 4, 1, weight=1e40))
    assert clicks(model, "u3").tolist() == clicks(usual, "u3").tolist()


def test_an_event_from_the_future_counts_now_and_ages_nothing(model, fitted):
    timeless = hedgerank.Model(fitted.scorer.snapshot)
    timeless.observe(events("u3", 4, 2))
    model.observe(events("u3", 4, 2, time=datetime(2199, 1, 1, tzinfo=UTC)))
    assert clicks(model, "u3").tolist() == clicks(timeless, "u3").tolist()


def test_a_model_whose_log_ended_years_ago_still_ranks_sensibly(model):
    assert np.corrcoef(clicks(model, "u3"), clicks(model, "u3", time="2035-01-01"))[0, 1] > 0.95


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"clicked": 7}, "clicked"),
        ({"time": "soon"}, "time"),
        ({"seconds": -1}, "seconds"),
        ({"tab": object()}, "no number, text"),
    ],
)
def test_a_malformed_event_is_named_and_none_of_its_batch_counts(model, bad, named):
    before = clicks(model, "u3")
    with pytest.raises(DataError, match=named):
        model.observe([*events("u3", 1, 3, time=1_704_600_000), *events("u3", 2, 1, **bad)])
    assert clicks(model, "u3").tolist() == before.tolist()


def test_live_needs_a_time(configure, past):
    with pytest.raises(ConfigError, match=r"\[live\].*time"):
        hedgerank.fit(configure(log={"time": None}, live={}), past)
    with pytest.raises(DataError, match=r"same time, so \[live\]"):
        hedgerank.fit(configure(live={}), past.with_columns(pl.col("time").min()))


def test_an_export_gives_the_scores_of_the_saved_state(model, today, tmp_path):
    rows = today.head(6).select("user_id", "item_id", "tab", "author")
    rows = pl.concat([rows, rows.with_columns(tab=None, author=None)], how="vertical_relaxed")
    model.export(tmp_path)
    exported = runpy.run_path(tmp_path / "score.py")["Model"](tmp_path).score(rows.to_dicts())
    for task in model.config.tasks:
        assert exported[task] == pytest.approx(model.score(rows)[task].to_numpy(), rel=1e-4)


def test_training_finds_the_cross_that_matters_and_drops_the_one_that_does_not():
    rng, size = np.random.default_rng(0), 20_000
    user, item, tab = (rng.integers(count, size=size) for count in (60, 300, 4))
    taste = rng.normal(0, 1.5, (60, 8))[user, item % 8]
    log = pl.DataFrame(
        {"user": user, "item": item, "brand": item % 8, "tab": tab}
        | {"time": 1_704_067_200 + 21 * np.arange(size), "click": rng.logistic(size=size) < taste}
    )
    config = {
        "log": {"user": "user", "item": "item", "time": "time"},
        "features": {"categorical": ["brand", "tab"], "of_item": ["brand"]},
        "tasks": {"click": {"label": "click"}},
    }
    section = hedgerank.fit(config, log, threads=1).inspect()["posteriors"]
    assert section.tables["fields"]["field"][0] == "user × brand"
    assert "user × tab" in section.tables["dropped"]["field"]
