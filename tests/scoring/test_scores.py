"""A row's score depends on nothing but the row."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hedgerank
from hedgerank import DataError

TASKS = ["click", "watch", "stars"]
DESCRIBED = ["author", "length", "topics"]


@pytest.fixture(scope="module")
def scored(base_model, today):
    return base_model.score(today)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7, 17, 33, 499])
def test_a_score_is_the_same_to_the_bit_in_any_batch(base_model, today, scored, size):
    rows = today.head(3 * size + 1)
    parts = [base_model.score(part) for part in rows.iter_slices(size)]
    assert pl.concat(parts).equals(scored.head(len(rows)))


def test_one_thread_and_two_give_the_same_rows_in_the_same_order(base_model, today, scored):
    rows = pl.concat([today.select("user_id", "item_id", "tab")] * 270)  # more than one chunk
    expected = pl.concat([scored.select("user_id", "item_id", *TASKS)] * 270)
    for threads in (1, 2):
        assert base_model.score(rows, threads=threads).select(expected.columns).equals(expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_file_scores_as_a_frame(base_model, today, scored, tmp_path, suffix):
    rows, kind = today.select(reversed(today.columns)), suffix.replace("jsonl", "ndjson")
    getattr(rows, f"write_{kind}")(tmp_path / f"in.{suffix}")
    base_model.score(tmp_path / f"in.{suffix}", out=tmp_path / f"out.{suffix}")
    written = getattr(pl, f"read_{kind}")(tmp_path / f"out.{suffix}")
    assert written.select(TASKS).cast(pl.Float32).equals(scored.select(TASKS))


REQUESTS = {
    "ids": lambda rows: rows["item_id"].to_list(),
    "ids as text": lambda rows: rows["item_id"].cast(str).to_list(),
    "an array of floats": lambda rows: rows["item_id"].to_numpy().astype(float),
    "dicts": lambda rows: rows.to_dicts(),
    "dicts of text": lambda rows: rows.cast(pl.String).to_dicts(),
    "tags as lists": lambda rows: rows.with_columns(pl.col("topics").str.split("|")).to_dicts(),
    "a mixture": lambda rows: [
        [row["item_id"], row, {"item_id": row["item_id"], "length": row["length"]}][n % 3]
        for n, row in enumerate(rows.to_dicts())
    ],
}


@pytest.mark.parametrize("form", REQUESTS)
def test_a_request_scores_as_a_frame(base_model, today, form):
    rows = today.unique("item_id", maintain_order=True).select("item_id", *DESCRIBED)
    frame = base_model.score(rows.with_columns(user_id=pl.lit("u3"), tab=2))
    expected = {row["item_id"]: row for row in frame.to_dicts()}
    ranked = base_model.rank(REQUESTS[form](rows), user="u3", context={"tab": 2}, explain=True)
    assert len(ranked) == len(rows)
    for entry in ranked:
        assert entry["signals"].items() <= expected[int(entry["item"])].items()


def test_a_loaded_model_scores_as_the_fitted_one(base_folder, today, scored):
    assert hedgerank.load(base_folder).score(today).equals(scored)


def test_the_graph_computes_what_training_did(own_model, today, scored):
    own_model.update(today)
    honest = own_model.inspect()["learning"].tables["latest"]
    assert honest["mean_prediction"].to_list() == pytest.approx(
        scored.select(TASKS).mean().row(0), rel=1e-5
    )


def test_a_frame_comes_back_in_its_own_kind(base_model, today, scored):
    from_pandas = base_model.score(today.to_pandas().set_axis(range(1000, 500, -1)))
    assert isinstance(from_pandas, pd.DataFrame)
    assert from_pandas.index[0] == 1000
    assert pl.from_pandas(from_pandas).equals(scored)
    from_arrow = base_model.score(today.to_arrow())
    assert isinstance(from_arrow, pa.Table)
    assert pl.DataFrame(from_arrow).equals(scored)
    assert base_model.score(today.lazy()).collect().equals(scored)
    assert pl.from_pandas(base_model.rank(today.to_pandas())).equals(base_model.rank(today))


def test_threads_can_share_a_model(base_model):
    def answer(user):
        return base_model.rank(list(range(40)), user=f"u{user}", context={"tab": user % 3})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(60))) == list(map(answer, range(60)))


def test_what_describes_an_item_is_looked_up_but_null_means_unknown(base_model, today, scored):
    assert base_model.score(today.drop(DESCRIBED))["click"].equals(scored["click"])
    assert (
        base_model.score(today.with_columns(length=None))["click"] != scored["click"]
    ).mean() > 0.9


def test_any_other_feature_must_be_given(base_model, today):
    with pytest.raises(DataError, match='has no column "tab"'):
        base_model.score(today.drop("tab"))
    with pytest.raises(DataError, match=r'candidates\[1\] has no "tab"'):
        base_model.rank([{"item_id": 1, "tab": 0}, 2], user="u1")


@pytest.mark.parametrize("length", [None, np.nan, np.inf, -np.inf, 1e308, -1e-308, 10**30])
@pytest.mark.filterwarnings("error")
def test_unseen_ids_and_wild_numbers_give_finite_scores(base_model, length):
    candidate = {"item_id": "?", "author": "?", "topics": ["?"] * 100, "length": length}
    for user in ("stranger", None):
        (entry,) = base_model.rank([candidate], user=user, context={"tab": None}, explain=True)
        assert np.isfinite([entry["signals"][task] for task in TASKS]).all()
        assert 0 <= entry["signals"]["click"] <= 1


def test_lookalike_ids_stay_apart_and_come_back_unchanged(tmp_path):
    ids = ["7", "007", "9007199254740992", "9007199254740993"]
    log = pl.DataFrame({"item": np.repeat(ids, [1, 2, 3, 4]), "y": [0, 1] * 5})
    log.write_csv(tmp_path / "log.csv")
    config = {"log": {"item": "item"}, "tasks": {"click": {"label": "y"}}}
    model = hedgerank.fit(config | {"policy": {"value": {"item.views": 1}}}, tmp_path / "log.csv")
    ranked = model.rank([7.0, "007", 2**53, 2**53 + 1])
    assert [tuple(e.values()) for e in ranked] == [(2**53 + 1, 4), (2**53, 3), ("007", 2), (7, 1)]
    model.score(tmp_path / "log.csv", out=tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv", infer_schema=False)["item"].equals(log["item"])


def test_an_input_column_with_an_output_name_is_kept(base_model, today, scored):
    twice = base_model.score(base_model.score(today.with_columns(click=-1)))
    assert twice["click"].equals(scored["click"])
    assert set(twice["input.click"]) == {-1}
    assert twice["input.input.click"].to_list() == scored["click"].to_list()


def test_no_rows_give_no_rows_with_the_usual_columns(base_model, today, scored):
    assert base_model.score(today.clear()).columns == scored.columns
    assert base_model.rank(today.clear()).columns == base_model.rank(today).columns
    assert base_model.rank([], user="u1") == []


@pytest.mark.parametrize(
    "candidates", [None, {"item_id": 1}, [[1], 2], [{"item_id": 1, "length": "x"}]]
)
def test_what_is_no_list_of_candidates_is_refused(base_model, candidates):
    with pytest.raises(DataError):
        base_model.rank(candidates, user="u1", context={"tab": 0})


def test_a_teams_own_score_passes_through_unchanged(configure, base_model, past, today):
    tasks = {"theirs": {"prediction": "chance", "label": "clicked"}}
    model = hedgerank.fit(configure(tasks=tasks, policy={"value": {"theirs": 1}}), past)
    assert model.score(today)["theirs"].to_list() == today["chance"].to_list()
    candidates = [{"item_id": n, "chance": p} for n, p in enumerate([0.1, 1, 0])]
    ranked = model.rank(candidates, context={"tab": 0})
    assert [tuple(entry.values()) for entry in ranked] == [(1, 1), (0, 0.1), (2, 0)]
    with pytest.raises(DataError, match='has no "chance"'):
        model.rank([1], context={"tab": 0})
    with pytest.raises(DataError, match=r"row 1: .* from 0 to 1 .*set `scale`"):
        model.score(today.with_columns(chance=2.5))


def test_own_scores_need_no_label_or_feature_and_may_be_on_the_link_scale():
    tasks = {
        "click": {"prediction": "s", "scale": "logit"},
        "watch": {"prediction": "s", "scale": "log", "kind": "amount"},
        "raw": {"prediction": "s", "kind": "real"},
    }
    rows = pl.DataFrame({"s": np.log([0.25, 1, 3])})
    scored = hedgerank.fit({"tasks": tasks}, rows).score(rows)
    assert scored["click"].to_list() == pytest.approx([0.2, 0.5, 0.75])
    assert scored["watch"].to_list() == pytest.approx([0.25, 1, 3])
    assert scored["raw"].to_list() == rows["s"].to_list()
