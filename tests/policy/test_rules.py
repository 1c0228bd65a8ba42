"""Expressions, `drop` and `pin` with a fitted model, over fields of requests, files and tables."""

import polars as pl
import pytest

import hedgerank
from hedgerank import ConfigError, DataError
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
        (drop("stock > AVG(stock)"), "only its own row"),
        (drop("click.risky"), '"click.risky" is not a signal'),
        (drop("click = 'high'"), 'compares the number "click" with the text'),
        (drop("brand > 1"), 'table of items.*"brand".*"(Acme|acme|Bolt|Cato)"'),
        ({"steps": [{"do": "drop"}]}, "say which candidates"),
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
