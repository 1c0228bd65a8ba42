"""`recommend`, for models of events and of impressions."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.core.errors import ConfigError, DataError, RefusedError
from hedgerank.scoring.recommending import Recommender


def items(page):
    return [each["item"] for each in page]


def test_a_visitor_gets_what_follows_their_last_item(shop):
    page = shop.recommend(recent=[11, 12], top=5)
    assert items(page)[0] == 13
    assert all(10 <= item < 20 for item in items(page))
    assert [each["score"] for each in page] == sorted((e["score"] for e in page), reverse=True)
    assert shop.recommend(recent=["11", "12"], top=5) == page


def test_recent_items_count_as_observed_ones_do_but_for_one_call(shop):
    before, told = shop.recommend("new"), shop.recommend("new", recent=[22], top=3)
    assert shop.recommend("new") == before
    shop.observe([{"session": "new", "item": 22, "type": "view"}])
    assert items(shop.recommend("new", top=3))[0] == items(told)[0] == 23


def test_an_unknown_user_gets_what_is_popular_now(shop, visits):
    def from_last_shelf():
        return sum(item >= 390 for item in items(shop.recommend("stranger", top=20)))

    assert from_last_shelf() == 0
    shop.observe(visits(20, first=864).with_columns(item=390 + pl.col("item") % 10).drop("shelf"))
    assert from_last_shelf() >= 5


def test_popularity_fades_though_observed_events_have_no_time(shop):
    for item, sessions in ((391, range(3000)), (392, range(3000, 6000)), (393, range(6000, 6500))):
        shop.observe(pl.DataFrame({"session": sessions, "item": item}))
    retriever = shop.scorer.retriever
    assert retriever.catalogue.ids(retriever.traffic.popularity.leaders[0, :3]) == [393, 392, 391]


def test_an_item_is_retrievable_from_its_first_event(shop):
    shop.observe([{"session": "a", "item": item, "type": "view"} for item in (390, "new-1", 9001)])
    assert {"new-1", 9001} <= set(items(shop.recommend(recent=[390], top=80)))


def test_each_task_has_its_own_order(shop):
    assert items(shop.recommend(recent=[3], policy={"value": {"buy": 1}}, top=1)) == [7]
    assert items(shop.recommend(recent=[3], policy={"value": {"view": 1}}, top=1)) == [4]


def test_rank_and_score_agree_with_recommend(shop):
    page = shop.recommend("s860", top=30)
    ranked = shop.rank(items(page)[::-1], user="s860")
    assert [e["score"] for e in ranked] == pytest.approx([e["score"] for e in page], rel=1e-4)
    rows = pl.DataFrame({"session": ["s860", "s3"] * 30, "item": np.repeat(items(page), 2)})
    assert shop.score(rows)["view"][::2].to_list() == pytest.approx(
        [each["score"] for each in page], rel=1e-4
    )


def test_a_model_whose_log_ended_years_ago_still_reacts(shop):
    assert items(shop.recommend(recent=[11, 12], time="2031-05-01T12:00:00", top=1)) == [13]


def test_debiasing_takes_popularity_out_of_the_score(shop, visits):
    recommender, pages = Recommender(shop.decider()), []
    for event in visits(15, first=864).iter_rows(named=True):
        answer = recommender.answer(event["session"], time=1000 * event["time"])
        pages.append(pl.DataFrame(answer.scored.columns))
        shop.observe([event])
    signals = pl.concat(pages)
    plain, fair = (
        signals.select(pl.corr("item.views", name, method="spearman")).item()
        for name in ("view", "fair.z")
    )
    assert abs(fair) < min(0.15, abs(plain))
    assert abs(signals["fair.z"].mean()) < 0.5


def test_excluded_and_dropped_items_are_replaced_from_further_down(shop):
    page = shop.recommend(recent=[12], exclude=[13, 14, "unknown"], top=20)
    assert len(page) == 20
    assert not {13, 14} & set(items(page))
    unseen = {"steps": [{"do": "drop", "where": "seen"}]}
    assert not {11, 12} & set(items(shop.recommend(recent=[11, 12], policy=unseen)))
    everything = items(shop.recommend(top=1000))
    assert len(set(everything)) == len(everything) == len(shop.scorer.retriever.catalogue) > 320
    last = everything[-1]
    only = {"steps": [{"do": "drop", "where": f"item <> {last}"}]}
    assert items(shop.recommend(policy=only)) == [last]
    assert shop.recommend(exclude=everything) == []


def test_a_retired_item_stays_out_through_events_saving_and_updates(shop, visits, tmp_path):
    shop.observe([{"session": "a", "item": 12, "type": "view"}])
    version = shop.version
    assert shop.retire([13, "soon"]) == ["soon"]
    assert shop.version != version
    assert items(shop.recommend("a", top=1))[0] in range(10, 20)  # what was observed is kept
    shop.observe([{"session": "a", "item": item, "type": "view"} for item in ("soon", 13, 12)])
    assert not {13, "soon"} & set(items(shop.recommend("a", top=1000)))
    shop.update(visits(144, first=864), threads=1)
    shop.save(tmp_path)
    loaded = hedgerank.load(tmp_path)
    assert 13 not in items(loaded.recommend(recent=[12], top=1000))
    assert items(loaded.rank([13])) == [13]
    loaded.retire([13], undo=True)
    assert items(loaded.recommend(recent=[12], top=1)) == [13]


def test_many_users_from_the_command_line(shop, command):
    shop.save("model")
    pl.DataFrame({"session": ["s860", "nobody"], "score": ["a", "b"]}).write_csv("users.csv")
    assert "not probabilities" in command(
        "recommend", "model", "users.csv", "--top", 3, "--out", "o.csv"
    )
    pages = pl.read_csv("o.csv")
    assert pages.columns == ["session", "input.score", "item", "score", "rank"]
    assert pages["rank"].to_list() == [1, 2, 3] * 2
    best = items(shop.recommend("s860", top=3)) + items(shop.recommend(top=3))
    assert pages["item"].to_list() == best
    assert command.json("retire", "model", best[0], "typo")["unknown"] == ["typo"]
    assert best[0] not in items(hedgerank.load("model").recommend("s860"))


def test_a_request_gives_the_policy_its_own_fields_and_not_the_items(fit_events, visits, tmp_path):
    pl.DataFrame({"item": range(400), "stock": [0, 1] * 200}).write_csv(tmp_path / "items.csv")
    policy = {"steps": [{"do": "drop", "where": "stock < wanted"}]}
    model = fit_events(visits(30), {"items": str(tmp_path / "items.csv")}, policy=policy)
    pages = model.recommend_for(pl.DataFrame({"session": ["s1"], "wanted": 1, "stock": 5}))
    assert set(pages["item"] % 2) == {1}
    with pytest.raises(DataError, match='"stock" describes the item'):
        model.recommend("s1", context={"wanted": 1, "stock": 5})
    with pytest.raises(DataError, match=r"wanted.*the policy reads"):
        model.recommend_for(pl.DataFrame({"session": ["s1"]}))
    with pytest.raises(RefusedError, match='reads "wanted" from each request'):
        model.evaluate(visits(2, first=200))


def test_a_frame_of_users_may_be_empty_but_must_name_them(shop):
    users = pl.DataFrame(schema={"session": pl.String})
    assert shop.recommend_for(users).columns == ["session", "item", "score", "rank"]
    with pytest.raises(DataError, match="session"):
        shop.recommend_for(pl.DataFrame({"customer": [1]}))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"top": 0}, ConfigError, "top must be"),
        ({"top": 1001}, ConfigError, "from 1 to 1,000"),
        ({"recent": "12"}, DataError, '"recent" must be a list'),
        ({"recent": [[1]]}, DataError, '"recent"'),
        ({"exclude": range(10_001)}, DataError, "may have 10,000"),
        ({"context": {"shelf": "a"}}, DataError, "describes the item"),
    ],
)
def test_bad_requests_are_named(shop, arguments, error, message):
    with pytest.raises(error, match=message):
        shop.recommend(**arguments)


def test_what_has_no_meaning_for_events_is_refused(shop, visits, tmp_path):
    later = visits(5, first=900)
    with pytest.raises(RefusedError, match="export would freeze"):
        shop.export(tmp_path / "export")
    with pytest.raises(RefusedError, match="pages that were shown"):
        shop.evaluate(later, policies=[{"value": {"buy": 1}}])
    with pytest.raises(RefusedError, match="items that were shown"):
        shop.evaluate(later, baseline="item")
    assert "not probabilities" in " ".join(shop.inspect()["model"].findings)


def test_a_model_of_impressions_recommends_as_it_ranks(own_model):
    context = {"tab": 1}
    ranked = own_model.rank(list(range(40)), user="u1", context=context)
    assert items(own_model.recommend("u1", context=context, top=50)) == items(ranked)
    own_model.observe([{"user_id": "u1", "item_id": 77}])  # shown, with no outcome yet
    assert 77 in items(own_model.recommend("u1", context=context, top=50))
    with pytest.raises(DataError, match=r'no "tab".*of_item'):
        own_model.recommend("u1")


def test_a_model_of_the_first_release_needs_a_new_fit():
    model = hedgerank.load(Path(__file__).parents[1] / "store" / "released" / "format-1" / "model")
    with pytest.raises(RefusedError, match="needs a new `fit`"):
        model.recommend(1)
