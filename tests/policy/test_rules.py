"""Expressions, `drop` and `pin` with a fitted model, over fields of requests, files and tables."""

from pathlib import Path

import polars as pl
import pytest

import hedgerank
from hedgerank import ConfigError, DataError, RefusedError
from hedgerank.policy.policy import Policy

ASKED = {"user": "u1", "context": {"tab": 0}}
ITEMS = pl.DataFrame(
    {
        "item_id": range(6),
        "price": [10.0, 2.5, None, 1250.0, 4.0, 8.0],
        "stock": [0, 3, None, 1, 0, 9],
        "promoted": ["no", "no", "no", "no", "yes", "yes"],
        "brand": ["Acme", "acme", "Bolt", None, "Bolt", "Cato"],
        "labels": [["sale"], ["sale", "adult"], [], None, ["new"], ["adult"]],
        "expires": [f"2024-01-0{day}" for day in range(1, 7)],
        "margin-pct": [1, 2, 3, 4, 5, 6],
    }
)
USERS = pl.DataFrame(
    {
        "user_id": [f"u{number}" for number in range(80)],
        "age": range(16, 96),
        "email": [f"person{number}@example.org" for number in range(80)],
    }
)


def drop(where):
    return {"steps": [{"do": "drop", "where": where}]}


def items_of(ranked):
    return [entry["item"] for entry in ranked]


def dropped(model, where, candidates=range(6), **asked):
    kept = model.rank(list(candidates), policy=drop(where), **ASKED | asked)
    return sorted(set(range(6)) - set(items_of(kept)))


@pytest.fixture(scope="module")
def shop(configure, past, tmp_path_factory):
    """Fitted with no policy and with none of the tables' columns as features, then saved."""
    folder = tmp_path_factory.mktemp("shop") / "model"
    hedgerank.fit(configure(), past, items=ITEMS, users=USERS, threads=1).save(folder)
    return hedgerank.load(folder)


CONDITIONS = [
    ("stock = 0", [0, 4]),
    ("NOT stock = 0", [1, 3, 5]),
    ("stock IS NULL OR stock < 1", [0, 2, 4]),
    ("stock = 0 OR brand = 'Bolt'", [0, 2, 4]),
    ("promoted", [4, 5]),
    ("brand = 'ACME'", [0, 1]),
    ("brand <> 'Bolt'", [0, 1, 5]),
    ("brand LIKE 'A%' AND click > 0", [0]),
    ("labels = 'adult'", [1, 5]),
    ("expires < '2024-01-03'", [0, 1]),
    ('"margin-pct" > 5', [5]),
    ("age < 18 AND price > 9", [0, 3]),
    ("author IN ('a1', 'a2') OR item = 5", [1, 2, 5]),
    ("item % 2 = 1", [1, 3, 5]),
    ("topics = 't9'", [0, 5]),
    ("length > 9", [4, 5]),
    ("activity = 'low' OR activity = 'high'", [0, 1, 2, 3, 4, 5]),
]


@pytest.mark.parametrize(("where", "expected"), CONDITIONS)
def test_a_rule_reads_tables_requests_and_frames_alike(shop, base_model, where, expected):
    assert dropped(shop, where) == expected
    context = {"tab": 0, "age": 17}
    assert dropped(base_model, where, ITEMS.to_dicts(), context=context) == expected
    for model, frame in ((shop, ITEMS.select("item_id")), (base_model, ITEMS)):
        kept = model.rank(frame, policy=drop(where), user="u1", context=context)["item_id"]
        assert sorted(set(range(6)) - set(kept)) == expected


def test_a_value_multiplies_a_signal_by_a_field_and_a_null_adds_nothing(shop):
    policy = {"value": {"click * price": 2, "margin-pct": 1}}
    ranked = shop.rank([0, 2, 3, 999], policy=policy, explain=True, **ASKED)
    price, margin = {0: 10, 2: 0, 3: 1250, 999: 0}, {0: 1, 2: 3, 3: 4, 999: 0}
    for entry in ranked:
        expected = 2 * entry["signals"]["click"] * price[entry["item"]], margin[entry["item"]]
        assert tuple(entry["parts"].values()) == pytest.approx(expected)
        assert entry["score"] == pytest.approx(sum(expected))


def test_a_candidate_overrides_the_context_which_overrides_the_table(shop):
    candidates = [{"item_id": 0, "stock": 5}, {"item_id": 1, "stock": 0}, 2, 3, 4, 5]
    assert dropped(shop, "stock = 0", candidates) == [1, 4]
    assert dropped(shop, "stock = 0", candidates, context={"tab": 0, "stock": None}) == [1]
    candidates = [{"item_id": 0, "brand": ["x", "Bolt"]}, 1, 2, 3, 4, 5]
    assert dropped(shop, "brand = 'Bolt'", candidates) == [0, 2, 4]
    assert dropped(shop, "stock = 0") == [0, 4]


def test_a_list_in_the_context_can_block_authors(base_model):
    context = {"tab": 0, "blocked": ["a1", "A4"]}
    assert dropped(base_model, "author = blocked", context=context) == [1, 4]
    with pytest.raises(DataError, match="at most 256 values"):
        dropped(base_model, "author = blocked", context=context | {"blocked": ["a"] * 257})


def test_a_text_in_the_context_can_be_searched_for_unless_it_is_too_long(shop):
    assert dropped(shop, "STRPOS(brand, query) > 0", context={"tab": 0, "query": "olt"}) == [2, 4]
    with pytest.raises(DataError, match=r'"query".*at most 4,096 characters'):
        dropped(shop, "STRPOS(brand, query) > 0", context={"tab": 0, "query": "x" * 4097})


def test_rules_hold_for_recommendations_too(shop):
    policy = drop("item % 2 = 1 OR stock = 0 OR seen")
    recommended = set(items_of(shop.recommend(user="u30", context={"tab": 0}, policy=policy)))
    allowed = shop.rank(list(range(40)), user="u30", context={"tab": 0}, policy=policy)
    assert set() < recommended <= set(items_of(allowed))


def test_a_lacking_field_is_an_error_that_names_it(base_model, today):
    with pytest.raises(DataError, match='The request has no "stock"'):
        dropped(base_model, "stock = 0")
    with pytest.raises(DataError, match=r'candidates\[1\] has no "stock"'):
        dropped(base_model, "stock = 0", [{"item_id": 0, "stock": 1}, {"item_id": 1}])
    with pytest.raises(DataError, match='no column "stock"'):
        base_model.rank(today, policy=drop("stock = 0"))


def test_a_value_in_a_request_is_never_an_expression(base_model):
    with pytest.raises(DataError, match=r'"1 - 1" is not a number'):
        dropped(base_model, "stock = 0", context={"tab": 0, "stock": "1 - 1"})
    context = {"tab": 0, "stock": 1, "stock = 0": True, "where stock = 0": True}
    assert dropped(base_model, "stock = 0", context=context) == []


def test_files_are_ranked_by_the_same_rules(shop, tmp_path):
    pin = {"do": "pin", "where": "promoted", "at": 1}
    policy = {"value": {"click * price": 1}, "steps": [*drop("stock = 0")["steps"], pin]}
    rows = pl.DataFrame({"user_id": ["u1"] * 6 + ["u2"], "item_id": [*range(6), 0], "tab": 0})
    rows.write_csv(tmp_path / "in.csv")
    shop.rank(tmp_path / "in.csv", policy=policy, out=tmp_path / "out.csv")
    ranked = pl.read_csv(tmp_path / "out.csv")
    assert ranked["item_id"].to_list() == [5, 3, 1, 2]
    assert items_of(shop.rank(list(range(6)), policy=policy, **ASKED)) == [5, 3, 1, 2]


def test_an_update_changes_the_values_that_it_brings_and_no_others(shop):
    model = hedgerank.Model(shop.scorer.snapshot)
    restocked = pl.DataFrame({"item_id": [0, 1, 1], "Stock": [7, 2, 0]})
    assert dropped(model, "stock = 0") == [0, 4]
    assert model.update(items=restocked).changed
    assert dropped(model, "stock = 0") == [1, 4]
    assert dropped(model, "price > 9") == [0, 3]
    assert not model.update(items=restocked).changed
    assert dropped(shop, "stock = 0") == [0, 4]


def test_a_configured_table_keeps_its_decimal_commas_and_counts_when_it_changes(
    configure, past, tmp_path
):
    table = tmp_path / "items.csv"
    table.write_text("item_id;price\n0;2,5\n1;1.250,00\n2;1,250\n")
    config = configure(log={"items": str(table)}, policy=drop("price > 2"))
    model = hedgerank.fit(config, past.head(500), threads=1)
    assert items_of(model.rank([0, 1, 2], **ASKED)) == [2]
    model.update(items=pl.DataFrame({"item_id": [0], "price": [0.5]}))
    assert not model.update().changed
    assert dropped(model, "price > 2") == [1]
    table.write_text("item_id;price\n0;2,5\n1;1,5\n")
    model.update()
    assert dropped(model, "price > 2") == [0]


def test_a_model_does_not_keep_what_names_its_users(shop):
    with pytest.raises(DataError, match='has no "email"'):
        dropped(shop, "email LIKE 'person%'")


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (drop("stock ="), "valid SQL expression"),
        (drop("stock > AVG(stock)"), "operations on one row"),
        (drop("click.risky"), '"click.risky" is not a signal'),
        (drop("click = 'high'"), 'compares the number "click" with the text'),
        (drop("brand > 1"), 'table of items.*"brand".*"(Acme|acme|Bolt|Cato)"'),
        (drop("topics IN ('t9', 'NA')"), "reads 'NA' in .topics. as null"),
        ({"steps": [{"do": "drop", "when": {"brand": "NA"}}]}, 'cannot tell "NA" from a null'),
        ({"steps": [{"do": "drop"}]}, "say which candidates"),
        ({"policy": {"value": {"click": 1}}} | drop("stock = 0"), '"steps" is outside'),
        ({"steps": [{"do": "pin", "where": "promoted", "at": 0}]}, "greater than 0"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_before_any_request(shop, policy, message):
    with pytest.raises(ConfigError, match=message):
        shop.decider(policy)


def test_a_policy_with_rules_survives_being_written_out():
    pin = {"do": "pin", "where": "promoted", "at": 2, "when": {"stock": {"above": 0}}}
    policy = Policy.read({"value": {"click * price": 1}, "steps": [pin]})
    assert Policy.read(policy.model_dump(mode="json", exclude_none=True)) == policy


def test_rules_read_what_the_user_has_seen_and_done(own_model, past):
    own = past.filter(user_id="u30")
    seen, clicked = set(own["item_id"]), set(own.filter(clicked=1)["item_id"])
    assert set() < clicked < seen < set(range(40))

    def matches(where, user="u30"):
        asked = {"policy": drop(where), "user": user, "context": {"tab": 0}}
        kept = items_of(own_model.rank(list(range(41)), **asked))
        frame = pl.DataFrame({"item_id": range(41), "user_id": user})
        assert own_model.rank(frame, **asked)["item_id"].to_list() == kept
        return set(range(41)) - set(kept)

    assert matches("seen") == seen
    assert matches("seen AND NOT done.click") == seen - clicked
    assert matches("seen", user="stranger") == matches("seen", user=None) == set()
    own_model.observe([{"user_id": "u30", "item_id": 40, "clicked": 1}])
    assert matches("done.click") == clicked | {40}


def test_a_released_model_refuses_a_rule_that_needs_to_know_who_has_seen_what():
    released = hedgerank.load(Path(__file__).parents[1] / "store/released/format-1/model")
    with pytest.raises(RefusedError, match=r'"seen" needs to know.*Run `fit` again'):
        released.decider(drop("seen"))
    as_released = {"steps": [{"do": "filter", "signal": "click", "when": {"seen": True}}]}
    assert [field.name for field in released.decider(as_released).fields] == ["seen"]


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [("author", "A1", []), ("genre", "INTEREST", []), ("seller_id", "ab", [0])],
)
def test_letter_case_tells_ids_apart_but_not_categories(base_model, name, value, kept):
    candidates = [
        {"item_id": 0, "author": "A1", "genre": "Interest", "seller_id": "Ab"},
        {"item_id": 1, "author": "a1", "genre": "interest", "seller_id": "ab"},
    ]
    for condition in ({"when": {name: value}}, {"where": f"{name} = '{value}'"}):
        asked = ASKED | {"policy": {"steps": [{"do": "drop", **condition}]}}
        assert items_of(base_model.rank(candidates, **asked)) == kept
        assert base_model.rank(pl.DataFrame(candidates), **asked)["item_id"].to_list() == kept


def test_a_nested_field_gives_what_a_struct_column_gives(configure, past):
    nested = past.head(1000).with_columns(props=pl.struct("length", "author"))
    features = {"categorical": ["props.author"], "numeric": ["props.length"], "tags": None}
    model = hedgerank.fit(configure(features=features | {"of_item": None}), nested, threads=1)
    candidates = [
        {"item_id": 1, "props": {"length": 9.5, "author": "a1", "price": 3}},
        {"item_id": 2, "props": {"length": None, "author": "A2", "price": 50}},
        {"item_id": 3, "props": {"length": 30.0, "author": None, "price": 7}},
        {"item_id": 4, "props": None},
    ]
    asked = {"user": "u1", "policy": {"value": {"click * COALESCE(props.price, 1)": 1}}}
    frame = model.rank(pl.DataFrame(candidates), **asked)
    assert model.rank(candidates, **asked) == frame.select(item="item_id", score="score").to_dicts()


def test_a_live_model_ranks_as_of_a_time_however_it_is_given(configure, past):
    model = hedgerank.fit(configure(live={}), past.head(1500), threads=1)
    newest = past["time"][1499]
    model.observe([{"user_id": "u1", "item_id": 1, "tab": 0, "clicked": 1, "time": newest}] * 5)
    frame = pl.DataFrame({"user_id": "u1", "item_id": [1], "tab": 0})
    scores = []
    for time in (None, newest, newest + 86_400):
        dated = frame.with_columns(time=time) if time else frame
        scores.append(model.rank([1], time=time, **ASKED)[0]["score"])
        assert model.rank(frame, time=time)["score"][0] == scores[-1]
        assert model.rank(dated)["score"][0] == model.score(dated)["click"][0] == scores[-1]
    assert scores[0] == scores[1] != scores[2]
