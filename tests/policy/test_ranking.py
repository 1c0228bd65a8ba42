"""`rank` with a fitted model."""

import polars as pl
import pytest

from hedgerank import ConfigError, DataError

ROW = pl.int_range(pl.len())
POLICY = {
    "value": {"click": 2, "watch": 0.01, "length": -0.001},
    "steps": [{"do": "limit", "by": "author", "at_most": 1, "top": 4}],
}


def best_first(scored, by):
    groups = scored.with_row_index("row").with_columns(pl.col("row").min().over(by))
    return groups.sort("row", "click", descending=[False, True], maintain_order=True).drop("row")


@pytest.mark.parametrize(("dropped", "by"), [([], "request_id"), (["request_id"], "user_id")])
def test_rank_groups_by_request_or_else_by_user(base_model, today, dropped, by):
    rows = today.drop(dropped).sample(fraction=1, shuffle=True, seed=0)
    ranked = base_model.rank(rows)
    assert ranked.drop("score", "rank").equals(best_first(base_model.score(rows), by))
    assert ranked.select((pl.col("rank") == 1 + ROW.over(by)).all()).item()
    assert base_model.rank(rows, top=2).equals(ranked.filter(pl.col("rank") <= 2))


def test_candidates_with_no_request_id_are_grouped_by_user(base_model, today):
    ranked = base_model.rank(today.with_columns(request_id=None), top=1)
    assert sorted(ranked["user_id"]) == sorted(set(today["user_id"]))


def test_a_frame_takes_the_user_and_context_but_its_own_columns_win(base_model):
    expected = base_model.rank([1, 2, 3], user="u1", context={"tab": 2})
    items = pl.DataFrame({"item_id": [1, 2, 3]})
    for frame, tab in ((items, 2), (items.with_columns(Tab=2), 0)):
        ranked = base_model.rank(frame, user="u1", context={"tab": tab})
        assert ranked.select(item="item_id", score="score").to_dicts() == expected


def test_another_policy_needs_no_retraining_and_its_parts_add_up(base_model):
    asked = {"user": "u1", "context": {"tab": 0}}
    usual = base_model.rank(list(range(40)), **asked)
    ranked = base_model.rank(list(range(40)), policy=POLICY, explain=True, **asked)
    assert len({entry["item"] % 6 for entry in ranked[:4]}) == 4
    for entry in ranked:
        assert entry["parts"] == {
            "value.click": 2 * entry["signals"]["click"],
            "value.watch": 0.01 * entry["signals"]["watch"],
            "value.length": -0.001 * (5.5 + entry["item"]),
            "step1.limit": 0,
        }
        assert entry["score"] == pytest.approx(sum(entry["parts"].values()))
    assert base_model.rank(list(range(40)), **asked) == usual


def test_a_limit_can_use_a_column_that_is_no_feature(base_model, today):
    policy = {"steps": [{"do": "limit", "by": "shop", "at_most": 1, "top": 2}]}
    ranked = base_model.rank(today.with_columns(shop=ROW % 5 == 0), policy=policy, top=2)
    assert ranked["shop"].sum() == today["request_id"].n_unique()
    with pytest.raises(DataError, match='no column "shop"'):
        base_model.rank(today, policy=policy)
    with pytest.raises(DataError, match='has no "shop"'):
        base_model.rank([1], context={"tab": 0}, policy=policy)


def test_a_policy_or_a_top_that_does_not_fit_is_refused(base_model, today):
    with pytest.raises(ConfigError, match='Did you mean "watch"'):
        base_model.rank(today, policy={"value": {"wach": 1}})
    with pytest.raises(ConfigError, match="top must be at least 1"):
        base_model.rank(today, top=0)


def test_request_ids_may_start_again_for_each_user(base_model):
    rows = pl.DataFrame({"request_id": 1, "user_id": list("aabb"), "item_id": range(4), "tab": 0})
    assert base_model.rank(rows, top=1)["user_id"].to_list() == ["a", "b"]


def test_a_request_column_under_another_name_is_not_passed_over(base_model, today):
    with pytest.raises(DataError, match='"Request", but the model knows requests as "request_id"'):
        base_model.rank(today.rename({"request_id": "Request"}))


def test_a_list_of_file_names_is_read_and_fills_one_set_of_columns(base_model, today, tmp_path):
    files = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    today.head(250).write_csv(files[0])
    today.tail(250).rename({"user_id": "User ID"}).write_csv(files[1])
    for result in (base_model.rank(files), base_model.score(files)):
        assert "User ID" not in result.columns
        assert result["user_id"].sort().equals(today["user_id"].sort())
    with pytest.raises(ConfigError, match="also an input"):
        base_model.rank(files, top=1, out=files[0])


def test_a_field_that_is_nearly_a_features_name_is_refused(base_model):
    with pytest.raises(DataError, match='"Length": spell it "length"'):
        base_model.rank([{"item_id": 1, "Length": 9}], user="u1", context={"tab": 0})
