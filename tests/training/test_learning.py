"""What a fitted model has learned."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hedgerank

ROW = pl.int_range(pl.len())
TASKS = ["click", "watch", "stars"]


def only(task):
    return {"log": {"item": "item_id"}, "tasks": {"y": task}}


def periods(model):
    return [(each["period"], each["rows"]) for each in model.scorer.snapshot.manifest["periods"]]


def test_default_settings_come_near_the_truth_on_a_small_log(configure, past, impressions):
    later = impressions([6], 4000)
    scored = hedgerank.fit(configure(training={"batch_size": None}), past).score(later)
    best = roc_auc_score(later["clicked"], later["chance"])
    assert roc_auc_score(later["clicked"], scored["click"]) > best - 0.04
    for task in TASKS:
        assert np.corrcoef(scored[task], later["chance"])[0, 1] > 0.8


@pytest.mark.parametrize("kind", ["binary", "amount", "real"])
def test_each_kind_predicts_the_mean_of_a_skewed_label(kind):
    rng = np.random.default_rng(0)
    item = rng.integers(2, size=30_000)
    means = {"binary": [0.1, 0.4], "amount": [20, 80], "real": [-20, -80]}[kind]
    mean = np.take(means, item)
    skewed = mean * rng.lognormal(-0.5, 1, len(item))  # its median is 61% of its mean
    label = rng.random(len(item)) < mean if kind == "binary" else skewed
    log = pl.DataFrame({"item_id": item, "label": label})
    model = hedgerank.fit(only({"label": "label", "kind": kind}), log)
    scored = model.score(pl.DataFrame({"item_id": [0, 1]}))
    assert scored["y"].to_list() == pytest.approx(means, abs=0.15 * abs(means[1]))


def test_a_weight_counts_a_row_that_many_times():
    log = pl.DataFrame({"item_id": 1, "y": np.arange(8000) % 2}).with_columns(
        w=100 + 300 * pl.col("y")
    )
    config = only({"label": "y"}) | {"log": {"item": "item_id", "weight": "w"}}
    assert hedgerank.fit(config, log).rank([1])[0]["score"] == pytest.approx(0.8, abs=0.05)


def test_a_missing_label_masks_its_task_and_is_not_a_zero(configure, past, today):
    log = past.with_columns(seconds=pl.when(ROW % 2 == 0).then("seconds"))
    scored = hedgerank.fit(configure(), log).score(today)
    assert scored["watch"].mean() == pytest.approx(past["seconds"].mean(), rel=0.25)


def test_position_is_not_mistaken_for_quality():
    rng = np.random.default_rng(0)
    item = rng.integers(2, size=40_000)  # equally good, but item 0 is mostly shown first
    place = np.where(rng.random(len(item)) < 0.8, item, 1 - item)
    clicked = rng.random(len(item)) < np.take([0.6, 0.2], place)
    log = pl.DataFrame({"item_id": item, "place": place, "y": clicked})
    config = only({"label": "y"}) | {"log": {"item": "item_id", "position": "place"}}
    first, second = hedgerank.fit(config, log).score(pl.DataFrame({"item_id": [0, 1]}))["y"]
    assert abs(first - second) < 0.12  # their click rates are 0.24 apart
    assert (first + second) / 2 == pytest.approx(0.4, abs=0.06)


def test_labels_change_no_prediction_for_their_period_or_an_earlier_one(
    configure, past, monkeypatch
):
    from hedgerank.training import loop

    def prequential(log):
        made, measure = [], loop.measure

        def spy(config, sample, links):
            made.append(links.copy())
            return measure(config, sample, links)

        with monkeypatch.context() as patch:
            patch.setattr(loop, "measure", spy)
            hedgerank.fit(configure(features={"history": ["author", ["user", "tab"]]}), log)
        return made

    labels = pl.col("clicked", "seconds", "rating")
    changed = past.with_columns(pl.when(ROW // 500 == 3).then(labels.reverse()).otherwise(labels))
    same = [
        np.array_equal(a, b) for a, b in zip(prequential(past), prequential(changed), strict=True)
    ]
    assert same == [True, True, True, False, False]  # from the second day; the fourth was changed


def test_a_rows_own_label_cannot_be_read_from_its_history(configure, impressions):
    noise = np.random.default_rng(0).integers(2, size=6000)
    log = impressions(range(3), 2000).with_columns(clicked=noise, item_id=ROW // 2)
    curve = hedgerank.fit(configure(), log).inspect()["learning"].tables["curve"]
    assert curve.filter(task="click")["auc"].to_list() == pytest.approx([0.5, 0.5], abs=0.05)


def test_the_same_seed_gives_the_same_model_on_one_thread_and_two(
    configure, base_model, past, same_state
):
    import torch

    torch.manual_seed(123)
    before = torch.get_rng_state()
    again = hedgerank.fit(configure(), past, threads=2)
    same_state(again, base_model)
    assert again.version == base_model.version
    assert torch.equal(torch.get_rng_state(), before)


FORMS = {
    "log.csv": lambda log, path: log.write_csv(path),
    "log.parquet": lambda log, path: log.write_parquet(path),
    "log.jsonl": lambda log, path: log.write_ndjson(path),
    "log.csv.gz": lambda log, path: log.to_pandas().to_csv(path),
    "pandas": lambda log, _: log.to_pandas(),
    "arrow": lambda log, _: log.to_arrow(),
    "reordered": lambda log, _: log.select(reversed(log.columns)),
    "float ids": lambda log, _: log.cast({"item_id": pl.Float64, "clicked": pl.Boolean}),
    "milliseconds": lambda log, _: log.with_columns(pl.col("time") * 1000),
    "iso": lambda log, _: log.with_columns(pl.from_epoch("time").dt.to_string("%FT%TZ")),
    "lists": lambda log, _: log.with_columns(pl.col("topics").str.split("|")),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_gives_the_same_model_in_any_form(
    form, configure, base_model, past, same_state, tmp_path
):
    frame = FORMS[form](past, tmp_path / form)
    same_state(hedgerank.fit(configure(), tmp_path / form if frame is None else frame), base_model)


def test_the_machines_time_zone_does_not_matter(configure, base_model, past, same_state):
    import time

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        model = hedgerank.fit(configure(), past.with_columns(pl.from_epoch("time").cast(str)))
    time.tzset()
    same_state(model, base_model)
    assert periods(model) == [(f"2024-01-0{day}", 500) for day in range(1, 7)]


def test_times_one_second_apart_keep_their_order(configure, past):
    log = past.head(2).with_columns(
        item_id=1, time=pl.Series([978300761, 978300760]), length=pl.Series([2.0, 1.0])
    )
    log = log.with_columns(clicked=ROW)
    model = hedgerank.fit(configure(policy={"value": {"length": 1}}), log)
    assert model.rank([1], context={"tab": 0})[0]["score"] == 2


@pytest.mark.parametrize(("time", "cause"), [("time", "same time"), (None, "no time")])
def test_a_log_without_an_order_is_cut_into_stated_stable_folds(configure, past, time, cause):
    log = past.head(1000).with_columns(time=1_700_000_000)
    first, second = (hedgerank.fit(configure(log={"time": time}), log) for _ in range(2))
    assert cause in first.learned.notes[0]
    assert [name for name, _ in periods(first)] == [f"fold {n}" for n in range(1, 6)]
    assert first.version == second.version
    assert ("activity" in first.score(log)) == bool(time)


def test_tiny_periods_are_merged_and_no_row_is_lost(configure, impressions):
    found = periods(hedgerank.fit(configure(), impressions(range(100), 5)))
    assert len(found) <= 10
    assert sum(rows for _, rows in found) == 500


def test_one_row_from_the_far_future_does_not_move_the_clock(configure, base_model, past, today):
    stray = today.head(1).with_columns(pl.col("time") + 86_400 * 4000)
    scored = hedgerank.fit(configure(), pl.concat([past, stray])).score(today)
    assert scored["item.age"].to_list() == base_model.score(today)["item.age"].to_list()


ODD_LOGS = {
    "two rows": lambda log: log.unique("clicked", maintain_order=True),
    "one more row than a batch": lambda log: log.head(65).with_columns(time=1_700_000_000),
    "one positive in 1,000": lambda log: log.with_columns(clicked=ROW == 700),
    "blank columns": lambda log: log.with_columns(length=None, author=None, topics=None),
    "no user ids": lambda log: log.with_columns(user_id=None),
    "constant feature": lambda log: log.with_columns(length=3),
    "near 1e9": lambda log: log.with_columns(pl.col("length") + 1e9),
    "infinite": lambda log: log.with_columns(pl.col("length") / (ROW % 3) * (1 - ROW % 2 * 2)),
    "mostly zero amounts": lambda log: log.with_columns(seconds=(ROW == 900) * 1e6),
}


@pytest.mark.parametrize("odd", ODD_LOGS)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_odd_log_trains_and_gives_finite_scores(odd, configure, past, today):
    log = ODD_LOGS[odd](past.head(1000))
    model = hedgerank.fit(configure(), log)
    assert np.isfinite(model.score([log, today]).select(TASKS).to_numpy()).all()


def test_a_number_is_learned_whatever_its_offset_and_outliers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    log = pl.DataFrame({"x": np.where(rng.random(4000) < 0.01, 1e15, 1e9 + x), "label": x > 0})
    model = hedgerank.fit({"features": {"numeric": "x"}, "tasks": {"y": {"label": "label"}}}, log)
    assert roc_auc_score(log["label"], model.score(log)["y"]) > 0.95


def test_missing_is_a_value_of_its_own():
    log = pl.DataFrame({"x": [None, -1, 0, 1] * 1000}).with_columns(label=pl.col("x").is_null())
    model = hedgerank.fit({"features": {"numeric": "x"}, "tasks": {"y": {"label": "label"}}}, log)
    missing, *present = model.score(log.head(4))["y"]
    assert missing > 0.7 > 0.3 > max(present)


@pytest.mark.parametrize("row", [7, 1700])
def test_one_absurd_label_does_not_ruin_a_task(row, configure, past, today):
    labels = pl.col("seconds", "rating")
    log = past.with_columns(pl.when(row == ROW).then(2.0**31).otherwise(labels).name.keep())
    scored = hedgerank.fit(configure(), log).score(today)
    assert scored["watch"].median() == pytest.approx(past["seconds"].mean(), rel=0.6)
    assert scored["stars"].median() == pytest.approx(past["rating"].mean(), abs=40)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_training_that_diverges_gives_no_model(configure, past, monkeypatch):
    monkeypatch.setattr("hedgerank.ranker.targets.Targets.loss_gradient", lambda _, x, *rest: x / 0)
    with pytest.raises(hedgerank.RefusedError, match="diverged"):
        hedgerank.fit(configure(), past)
