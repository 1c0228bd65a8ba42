"""Learning on from a model: what is skipped, what is late, and what would count twice."""

import subprocess
import sys

import polars as pl
import pytest

import hedgerank
from hedgerank import RefusedError

ROW = pl.int_range(pl.len())


def views(model):
    rows = pl.DataFrame({"user_id": "u1", "item_id": range(40), "tab": 0})
    return model.score(rows)["item.views"].sum()


def test_an_update_in_a_new_process_equals_one_without_a_save(
    own_model, model_folder, today, tmp_path, same_state
):
    today.write_csv(tmp_path / "today.csv")
    words = [sys.executable, "-m", "hedgerank", "update", model_folder, tmp_path / "today.csv"]
    subprocess.run(words, check=True, capture_output=True)
    own_model.update(today)
    loaded = hedgerank.load(model_folder)
    same_state(loaded, own_model)
    assert loaded.version == own_model.version
    assert loaded.score(today).equals(own_model.score(today))


def test_updating_day_by_day_equals_one_fit(configure, impressions, same_state):
    days = [impressions([day], 5120) for day in range(3)]
    config = configure(training={"batch_size": 512}, features={"max_ids": 60})
    model = hedgerank.fit(config, days[0])
    for day in days[1:]:
        model.update(day)
    same_state(model, hedgerank.fit(config, pl.concat(days)))


def test_an_update_learns_new_items_and_leaves_the_old_snapshot_alone(own_model, base_model, today):
    before = base_model.score(today)
    new = today.with_columns(item_id=pl.col("item_id") + 100 * (1 + pl.col("clicked")))
    learned = own_model.update(new, force=True)
    assert (learned.rows, learned.periods, learned.late_rows, learned.changed) == (500, 1, 0, True)
    loved, ignored = own_model.rank([101, 201], user="u1", context={"tab": 0})
    assert (loved["item"], ignored["item"]) == (201, 101)
    assert base_model.score(today).equals(before)


AGAIN = {
    "the same": lambda log: log,
    "shuffled": lambda log: log.sample(fraction=1, shuffle=True, seed=0),
    "in other types": lambda log: log.cast({"item_id": pl.String}).to_pandas(),
    "in two files": lambda log: [log.gather_every(2), log.gather_every(2, 1)],
}


@pytest.mark.parametrize("form", AGAIN)
def test_rows_that_were_learned_change_nothing(form, own_model, base_model, past):
    learned = own_model.update(AGAIN[form](past))
    assert (learned.rows, learned.skipped_rows, learned.changed) == (0, 3000, False)
    assert own_model.scorer.snapshot is base_model.scorer.snapshot


def test_only_the_new_day_of_a_longer_log_is_learned(own_model, past, today):
    learned = own_model.update(pl.concat([past, today]))
    assert (learned.rows, learned.skipped_rows, views(own_model)) == (500, 3000, 3500)


def test_identical_rows_within_a_file_all_count(own_model, today):
    assert own_model.update(pl.concat([today, today])).rows == 1000
    assert 3990 < views(own_model) <= 4000  # one user moves an item only a few times an hour


def test_late_rows_are_learned_once(own_model, base_model, impressions, past, today):
    late = impressions([2, 5], 30, seed=1)
    log = pl.concat([late, today])
    learned = own_model.update(log)
    assert (learned.rows, learned.late_rows) == (560, 60)
    for again in (log, late, pl.concat([past, log])):
        assert not own_model.update(again).changed
    assert views(own_model) == 3560


def test_late_rows_alone_do_not_turn_the_clock_back(own_model, base_model, impressions, today):
    own_model.update(impressions([1], seed=1))
    assert own_model.score(today)["item.age"].equals(base_model.score(today)["item.age"])


CHANGED = {
    "corrected labels": lambda day, _: day.with_columns(pl.col("seconds") + (ROW < 5)),
    "a row removed": lambda day, _: day.head(-1),
    "a small part": lambda day, _: day.head(20),
    "rows appended": lambda day, more: pl.concat([day, more]),
}


@pytest.mark.parametrize("change", CHANGED)
def test_a_day_delivered_again_with_changes_is_refused(change, own_model, past, impressions):
    version = own_model.version
    with pytest.raises(RefusedError, match=r"2024-01-06 look like.*--redelivered skip"):
        own_model.update(CHANGED[change](past.tail(500), impressions([5], 2000, seed=1)))
    assert own_model.version == version


@pytest.mark.parametrize(("choice", "rows"), [("skip", 500), ("learn", 999)])
def test_there_are_ways_on_from_a_redelivery(own_model, past, today, choice, rows):
    assert own_model.update(pl.concat([past.tail(499), today]), redelivered=choice).rows == rows


def test_new_rows_that_look_like_old_ones_are_not_a_redelivery(impressions):
    config = {"features": {"categorical": ["tab", "author"]}, "tasks": {"y": {"label": "clicked"}}}
    model = hedgerank.fit(config | {"training": {"batch_size": 256}}, impressions([0]))
    assert model.update(impressions([1])).rows == 500


@pytest.mark.parametrize(("hours", "named"), [(8, "8 hours later"), (-5.5, "5.5 hours earlier")])
def test_learned_rows_in_another_time_zone_are_refused(own_model, past, hours, named):
    shifted = past.tail(500).with_columns(pl.col("time") + int(hours * 3600))
    for use in (own_model.update, own_model.evaluate):
        with pytest.raises(RefusedError, match=f"with times {named}, as from another time zone"):
            use(shifted)
