"""The catalogue and the traffic, against plain Python."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hedgerank.core.keys import keys_of_values
from hedgerank.core.saved import SavedArrays
from hedgerank.features.catalogue import Catalogue, ids_of
from hedgerank.state.cooccurrence import MOST_NEIGHBOURS
from hedgerank.state.popularity import ALL_TIME, LEADERS
from hedgerank.state.traffic import MOST_A_DAY, WINDOW, Events, Traffic

NONE = np.zeros(0, np.int64)
HOURS = 2 * 3_600_000


def new_traffic(size, saved=None, most_bytes=1 << 24):
    traffic = Traffic(
        timed=True, most_recent=512, most_bytes=most_bytes, saved=saved or SavedArrays()
    )
    traffic.resize_users(size, NONE)
    traffic.resize_items(size, NONE)
    return traffic


def add(traffic, users, items, times):
    users, items, times = (np.array(each, np.int64) for each in (users, items, times))
    done, counted = np.ones(len(users), np.int64), np.ones(len(users), bool)
    traffic.add(Events(users=users, items=items, times=times, done=done, counted=counted))


def neighbours(traffic, item):
    heads, pool, _ = traffic.arrays.neighbours
    return pool[:2, heads[item, 0] :][:, : heads[item, 1]].T.tolist()


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 15)), max_size=80), st.integers(0, 80))
def test_the_state_is_what_plain_python_counts_even_across_a_save(events, cut):
    traffic, latest, pairs = new_traffic(16), defaultdict(list), defaultdict(Counter)
    for number, (user, item) in enumerate(events):
        own = latest[user]
        for other in (own[own.index(item) + 1 :] if item in own else own)[-WINDOW:]:
            pairs[item][other] += 1
            pairs[other][item] += 1
        latest[user] = [*(other for other in own if other != item), item]
        if number == cut:
            traffic = new_traffic(16, traffic.state(16, 16).writable()).copy()
        add(traffic, [user], [item], [HOURS * (1 + number)])
    counts = Counter(item for _, item in events)
    for number in range(1, 16):
        assert traffic.items_of(number).tolist() == latest[number]
        assert dict(found := neighbours(traffic, number)) == pairs[number]
        assert [count for _, count in found] == sorted(pairs[number].values(), reverse=True)
        assert traffic.popularity.items[number, ALL_TIME] == counts[number]


def test_the_leaders_are_the_heaviest_items_over_a_long_run():
    traffic, size = new_traffic(1000), 60_000
    items = 1 + (999 * np.random.default_rng(0).random(size) ** 3).astype(int)
    add(traffic, np.zeros(size), items, 1 + np.arange(size))
    popularity = traffic.popularity
    for rate, leaders in enumerate(popularity.leaders):
        weights = popularity.items[:, rate]
        assert weights[leaders] == pytest.approx(np.sort(weights)[::-1][:LEADERS])
    lately = np.bincount(items, 0.5 ** (np.arange(size)[::-1] / 100))
    assert popularity.items[:1000, 0] / popularity.unit[0] == pytest.approx(lately)


def test_memory_is_capped_and_strong_pairs_survive():
    traffic, rng, size = new_traffic(20_000, most_bytes=1 << 18), np.random.default_rng(0), 60_000
    items = rng.integers(3, 3000, size).reshape(-1, 6)
    items[:, 2], items[::10, 3] = 1, 2
    add(traffic, 1 + np.arange(size) // 6, items.ravel(), HOURS + 1000 * np.arange(size))
    assert len(neighbours(traffic, 1)) <= MOST_NEIGHBOURS
    assert neighbours(traffic, 1)[0][0] == 2
    assert traffic.items_of(size // 6).tolist() == items[-1].tolist()
    assert not len(traffic.items_of(1))


def test_one_user_has_a_limit_for_each_day():
    traffic = new_traffic(2000)
    add(traffic, np.ones(1500), 1 + np.arange(1500), 1000 * np.arange(1500))
    assert traffic.popularity.items[:, ALL_TIME].sum() == MOST_A_DAY
    assert traffic.items_of(1)[-1] == 1500


@pytest.mark.parametrize(
    ("column", "typed", "expected"),
    [
        ([7, -2, 2**63 - 1], True, [7, -2, 2**63 - 1]),
        ([7.0, 8.0], True, [7, 8]),
        (["7", " 8"], False, [7, 8]),
        (["7", "8"], True, ["7", "8"]),
        (["0054890", "1408101", "größe"], False, ["0054890", "1408101", "größe"]),
        (["7", str(2**53 + 1)], False, ["7", str(2**53 + 1)]),
    ],
)
def test_ids_come_back_as_the_log_has_them(column, typed, expected):
    catalogue, keys = Catalogue(100, SavedArrays()), keys_of_values(column)
    catalogue.add(keys, ids_of(pl.Series(column), typed=typed))
    later = Catalogue(100, catalogue.state().writable())
    later.add(new := keys_of_values(["x"]), ids_of(pl.Series(["x"]), typed=True))
    assert later.ids(later.find(np.append(keys, new))) == [*expected, "x"]


def test_a_full_catalogue_evicts_the_items_of_long_ago():
    catalogue = Catalogue(50, SavedArrays())
    for number in range(3):
        ids = pl.Series([f"r{number}-{n}" for n in range(40)] * 1700)
        evicted = catalogue.add(keys := keys_of_values(ids.to_list()), ids_of(ids, typed=True))
        assert bool(len(evicted)) == bool(number)
        assert catalogue.ids(catalogue.find(keys[:40])) == ids[:40].to_list()
    assert len(catalogue) == 50
    assert len(catalogue.state()["text"]) <= 50 * len("r0-00")
