import numpy as np
import polars as pl
import pytest

from hedgerank.core.errors import DataError
from hedgerank.simulation import ResponseTable

USERS, ITEMS = 200, 20


@pytest.fixture(scope="module")
def table():
    user, item = np.divmod(np.arange(USERS * ITEMS), ITEMS)
    rating = np.random.default_rng(0).uniform(-10, 10, len(user)).round(2)
    return pl.DataFrame({"user": user, "item": [f"joke {n}" for n in item], "rating": rating})


def test_the_log_holds_the_tables_responses_once_each(table, tmp_path):
    table.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "table.csv")
    world = ResponseTable(tmp_path / "table.csv", like_above=5, top=2)
    log = world.log(40).join(world.users().select("user_id", user="name"), on="user_id")
    log = log.join(world.items().select("item_id", item="name"), on="item_id")
    both = log.join(table.cast({"user": pl.String}), on=["user", "item"])
    assert len(both) == len(log) > USERS * ITEMS / 2
    assert (both["response"] == both["rating"]).all()
    assert (both["is_like"] == (both["rating"] > 5)).all()
    assert log.select("user", "item").is_unique().all()


def test_items_arrive_evenly_and_regulars_come_more_often(table):
    world, counts, logs = ResponseTable(table, first_items=0.5, arrival_days=5), [], []
    for _ in range(10):
        counts.append(world.requests()["item_id"].n_unique())
        logs.append(world.log(1))
    assert counts == [10, 10, 10, 10, 12, 14, 16, 18, 20, 20]
    regular = pl.concat(logs).join(world.users(), on="user_id")["is_regular"]
    visits = np.array([regular.sum(), (~regular).sum()]) / (10 * USERS / 2)
    assert visits == pytest.approx([0.8, 0.15], abs=0.04)


def test_an_item_that_the_user_has_had_is_refused(table):
    world = ResponseTable(table)
    had = world.log(1).select("user_id", "item_id")
    again = world.requests().drop("item_id").unique().join(had, on="user_id")
    with pytest.raises(DataError, match="is no candidate"):
        world.respond(again)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t[1:], 'user "0" has 19 of 20'),
        (lambda t: pl.concat([t, t[3]]), 'two responses to item "joke 3"'),
        (lambda t: t.with_columns(pl.col("rating").shift()), "needs a user, item and response"),
        (lambda t: t.drop("item"), '"item"'),
        (lambda t: t.clear(), "no rows"),
    ],
)
def test_a_table_that_is_not_complete_is_refused(table, spoil, message):
    with pytest.raises(DataError, match=message):
        ResponseTable(spoil(table))
