"""Learning on from a model: what is skipped, what is late, and what is refused."""

import subprocess
import sys

import polars as pl
import pytest

import hedgerank
from hedgerank import DataError, RefusedError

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
    assert views(own_model) == 4000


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


BROKEN = {
    "inverted clicks": (1 - pl.col("clicked").alias("clicked"), 'task "click" has an AUC'),
    "shuffled clicks": (pl.col("clicked").shuffle(0), 'task "click" has an AUC'),
    "no clicks": (pl.col("clicked") * 0, 'task "click" has a mean label of 0'),
    "milliseconds": (pl.col("seconds") * 1000, 'task "watch" has a mean label'),
    "another scale": (pl.col("rating") + 500, 'task "stars" has a mean label'),
    "no labels": (pl.col("clicked", "seconds", "rating") * None, "no impression has a label"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_feed_is_refused_and_the_sound_day_can_follow(
    fault, own_model, base_model, impressions
):
    day, (damage, message) = impressions([6], 2000), BROKEN[fault]
    with pytest.raises(RefusedError, match=message):
        own_model.update(day.with_columns(damage.name.keep()))
    assert own_model.score(day).equals(base_model.score(day))
    assert own_model.update(day).rows == 2000


def test_a_broken_day_after_a_sound_one_leaves_no_trace_of_either(own_model, impressions, today):
    broken = impressions([7]).with_columns(clicked=1 - pl.col("clicked"))
    with pytest.raises(RefusedError, match="on 2024-01-08"):
        own_model.update([today, broken])
    assert views(own_model) == 3000
    assert own_model.update([today, broken], force=True).rows == 1000


def test_ordinary_days_of_any_size_are_never_refused(own_model, impressions):
    for day, rows in enumerate([1, 3, 10, 30, 100, 1000, 2, 50], 6):
        assert own_model.update(impressions([day], rows)).rows == rows


@pytest.fixture
def items(past):
    return past.select("item_id", "author", "length", "topics").unique(maintain_order=True)


@pytest.fixture
def by_length(configure):
    return configure(features={"of_item": None}, policy={"value": {"length": 1}})


def bare(log):
    return log.drop("author", "length", "topics")


def length_of(model, item):
    return model.rank([item], context={"tab": 0})[0]["score"]


def test_a_table_teaches_as_its_columns_would_in_the_log(configure, base_model, past, items, today):
    model = hedgerank.fit(configure(features={"of_item": None}), bare(past), items=items)
    assert model.score(bare(today)).equals(base_model.score(bare(today)))


def test_a_changed_table_applies_from_the_update_that_reads_it(by_length, past, items, tmp_path):
    by_length["log"]["items"] = tmp_path / "items.csv"
    items.write_csv(tmp_path / "items.csv")
    model = hedgerank.fit(by_length, bare(past))
    items.reverse().write_csv(tmp_path / "items.csv")
    assert not model.update(bare(past)).changed
    items.with_columns(pl.col("length") * 2).write_csv(tmp_path / "items.csv")
    assert length_of(model, 3) == 8.5
    assert model.update(bare(past)).changed
    assert length_of(model, 3) == 17
    (tmp_path / "items.csv").unlink()
    model.update(items=pl.DataFrame({"item_id": ["new"], "length": 4}))
    assert (length_of(model, 3), length_of(model, "new")) == (17, 4)


def test_a_table_whose_ids_do_not_match_the_log_is_not_used_silently(by_length, past, items):
    padded = items.with_columns(pl.col("item_id").cast(str).str.zfill(5))
    with pytest.raises(DataError, match='none of the log\'s ids in column "item_id"'):
        hedgerank.fit(by_length, bare(past), items=padded)
    (note,) = hedgerank.fit(by_length, bare(past), items=items.head(10)).learned.notes
    assert note.startswith("75% of the log's items are not in")


def test_a_table_with_no_feature_changes_nothing_and_says_so(own_model):
    learned = own_model.update(items=pl.DataFrame({"item_id": [1], "lenght": 3}))
    assert not learned.changed
    assert "No feature comes from the table of items" in learned.notes[0]


def test_a_misspelt_feature_is_sought_in_the_tables_too(by_length, past, items):
    with pytest.raises(DataError, match=r'Neither .* "length" .* Did you mean "lenght"'):
        hedgerank.fit(by_length, bare(past), items=items.rename({"length": "lenght"}))


def test_a_table_over_the_cap_is_refused(by_length, past, items):
    by_length["features"]["max_ids"] = 30
    with pytest.raises(DataError, match="more than 30 ids"):
        hedgerank.fit(by_length, bare(past), items=items)


def test_a_day_far_in_the_future_is_refused_unless_forced(own_model, impressions):
    misdated = impressions([40_000])
    with pytest.raises(RefusedError, match="more than a year into the future"):
        own_model.update(misdated)
    assert own_model.update(misdated, force=True).rows == len(misdated)
