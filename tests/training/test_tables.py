"""User and item tables: when they apply, and which are refused."""

import shutil
import tomllib

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank import DataError, RefusedError


@pytest.fixture(scope="module")
def items(past):
    return past.select("item_id", "author", "length", "topics").unique().sort("item_id")


@pytest.fixture(scope="module")
def original(configure, past, items, tmp_path_factory):
    """A project whose model reads items.csv. No test changes it."""
    folder = tmp_path_factory.mktemp("project")
    items.write_csv(folder / "items.csv")
    config = configure(log={"items": str(folder / "items.csv")}, features={"of_item": None})
    hedgerank.fit(config, bare(past)).save(folder / "model")
    return folder


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def model(project):
    return hedgerank.load(project / "model")


def bare(log):
    return log.drop("author", "length", "topics")


def length_of(model, item):
    policy = {"value": {"length": 1}}
    return model.rank([item], user="u1", context={"tab": 0}, policy=policy)[0]["score"]


def test_a_table_teaches_as_its_columns_would_in_the_log(model, base_model, today):
    assert model.score(bare(today)).equals(base_model.score(bare(today)))


def test_a_copied_project_reads_its_own_table_when_that_changes(model, project, items, past):
    items.reverse().write_csv(project / "items.csv")
    assert not model.update(bare(past)).changed
    items.with_columns(pl.col("length") * 2).write_csv(project / "items.csv")
    assert length_of(model, 3) == 8.5
    assert model.update().notes == ["Read a changed table of items, with 40 rows."]
    assert length_of(model, 3) == 17


def test_an_unchanged_file_does_not_undo_a_table_given_since(model, today):
    model.update(items=pl.DataFrame({"item_id": ["3", "new"], "length": 4}))
    model.update(bare(today))
    assert [length_of(model, item) for item in (3, "new", 4)] == [4, 4, 9.5]


def test_giving_a_table_again_restores_what_the_log_has_replaced(model, items, today):
    model.update(today.with_columns(pl.col("length") + 1))
    assert length_of(model, 3) == 9.5
    model.update(items=items)
    assert length_of(model, 3) == 8.5


def test_a_table_given_to_fit_replaces_the_configs_for_good(configure, original, items, today):
    config = configure(log={"items": str(original / "items.csv")})
    model = hedgerank.fit(config, bare(today), items=items.head(10).with_columns(length=42.0))
    assert model.learned.notes[0].startswith("75% of the log's items are not in")
    assert not model.update().changed
    assert length_of(model, 3) == 42


BROKEN = {
    "a lost column": (lambda t: t.rename({"length": "duration"}), 'no longer has the column "len'),
    "blank values": (lambda t: t.with_columns(length=None), '"length" known for 0 items, down'),
    "another unit": (lambda t: t.with_columns(pl.col("length") * 1000), '"length" by about 1000'),
    "ids sorted apart": (lambda t: t.with_columns(pl.col("item_id").shuffle(0)), "misaligned"),
    "ids off by one": (lambda t: t.with_columns(pl.col("item_id") + 1), "misaligned"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_table_is_refused_with_its_cause(fault, model, project, items):
    damage, cause = BROKEN[fault]
    damage(items).write_csv(project / "items.csv")
    with pytest.raises(RefusedError, match=cause):
        model.update()
    assert length_of(model, 3) == 8.5


def test_force_takes_a_table_that_looks_broken(model, items):
    model.update(items=items.with_columns(pl.col("length") * 1000), force=True)
    assert length_of(model, 3) == 8500


def test_one_column_may_be_drawn_anew(model, items):
    assert model.update(items=items.with_columns(pl.col("length").shuffle(0))).changed


def test_an_update_tells_of_a_table_that_is_of_no_use(model, project, items):
    respelt = items.with_columns(pl.col("item_id").cast(pl.String).str.zfill(8))
    assert "have not been in the log" in model.update(items=respelt).notes[1]
    misspelt = model.update(items=pl.DataFrame({"item_id": [1], "lenght": 3}))
    assert "No feature comes from the table of items" in misspelt.notes[0]
    (project / "items.csv").unlink()
    assert "is gone" in model.update().notes[0]


@pytest.mark.parametrize(
    ("change", "features", "cause"),
    [
        (lambda t: t.rename({"length": "lenght"}), {}, 'Neither .* Did you mean "lenght"'),
        (lambda t: t, {"max_ids": 30}, "more than 30 ids"),
        (lambda t: t.with_columns(pl.col("item_id") + 100), {}, "none of the log's ids in column"),
    ],
)
def test_fit_refuses_a_table_that_cannot_serve(configure, today, items, change, features, cause):
    with pytest.raises(DataError, match=cause):
        hedgerank.fit(configure(features=features), bare(today), items=change(items))


def clicks_and_items(day, seed=0):
    """A log in which most items are rare, and a table with honest and leaking columns."""
    rng = np.random.default_rng([day, seed])
    quality = np.random.default_rng(seed).beta(2, 5, 1000)
    item = (1000 * rng.random(5000) ** 1.5).astype(int)
    log = pl.DataFrame({"item": item, "clicked": (rng.random(5000) < quality[item]).astype(int)})
    log = log.with_columns(time=(19_723 + day) * 86_400 + pl.int_range(5000))
    rates = log.group_by("item").agg(rate=pl.mean("clicked"), total=pl.sum("clicked"))
    table = pl.DataFrame({"item": range(1000), "quality": quality})
    return log, table.join(rates, on="item", how="left")


def numeric(*names, **features):
    return {
        "log": {"time": "time", "item": "item"},
        "features": {"numeric": list(names), **features},
        "tasks": {"click": {"label": "clicked"}},
        "training": {"batch_size": 512},
    }


@pytest.mark.parametrize("seed", range(3))
def test_fit_names_the_leaking_columns_and_spares_even_the_true_rate(seed):
    log, table = clicks_and_items(0, seed)
    leaks = r'learned: "rate" \(task "click"\), "total" \(task "click"\)\. '
    with pytest.raises(RefusedError, match=leaks):
        hedgerank.fit(numeric("quality", "rate", "total"), log, items=table)
    joined = list(log.join(table, on="item").iter_slices(1000))
    with pytest.raises(RefusedError, match=r'learned: "rate" \(task "click"\)\. '):
        hedgerank.fit(numeric("quality", "rate", of_item=["quality", "rate"]), joined)


def test_a_leak_that_the_user_insists_on_stays_accepted():
    (log, table), (later, newer) = clicks_and_items(0), clicks_and_items(1)
    model = hedgerank.fit(numeric("quality", "rate"), log, items=table, force=True)
    assert model.learned.notes[0].endswith("They are used, as asked.")
    assert model.update(later, items=newer).rows == len(later)


def test_a_running_total_and_yesterdays_rate_are_honest_and_todays_rate_is_not():
    (_, yesterday), (log, _), (later, today) = (clicks_and_items(day) for day in range(3))
    so_far = (pl.col("clicked").cum_sum() - pl.col("clicked")).over("item")
    config = numeric("quality", "rate", "so_far", of_item=["so_far"])
    model = hedgerank.fit(config, log.with_columns(so_far=so_far), items=yesterday)
    with pytest.raises(RefusedError, match='computed from the very rows to be learned: "rate"'):
        model.update(later, items=today)


def test_init_leaves_out_the_leaking_columns_whatever_their_names(tmp_path):
    log, table = clicks_and_items(0)
    log.rename({"item": "item_id"}).write_csv(tmp_path / "log.csv")
    names = {"item": "item_id", "quality": "ctr", "rate": "width"}
    table.rename(names).write_csv(tmp_path / "items.csv")
    text = hedgerank.draft_config(
        tmp_path / "log.csv", items=tmp_path / "items.csv", relative_to=tmp_path
    )
    assert tomllib.loads(text)["features"]["numeric"] == ["ctr"]


def test_in_a_log_of_events_a_count_of_them_leaks_and_their_true_rate_does_not(tmp_path):
    rng = np.random.default_rng(0)
    appeal = rng.lognormal(1, 1, 2000)
    counts = rng.poisson(appeal)
    item = rng.permutation(np.arange(2000).repeat(counts))
    log = pl.DataFrame({"user_id": rng.integers(500, size=len(item)), "item_id": item})
    total = counts + rng.poisson(appeal / 4)  # it goes on beyond the log
    table = pl.DataFrame({"item_id": range(2000), "appeal": appeal, "size": np.log1p(total)})
    config = {"log": {"kind": "events", "user": "user_id", "item": "item_id"}}
    with pytest.raises(RefusedError, match=r'learned: "size" \(the number of events\)\. '):
        hedgerank.fit(config | {"features": {"numeric": ["appeal", "size"]}}, log, items=table)
    log.write_csv(tmp_path / "log.csv")
    table.write_csv(tmp_path / "items.csv")
    files = {"log": tmp_path / "log.csv", "items": tmp_path / "items.csv"}
    text = hedgerank.draft_config(**files, relative_to=tmp_path)
    assert tomllib.loads(text)["features"]["numeric"] == ["appeal"]
