"""Impressions that were served and are not learned yet."""

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.state import pending as module
from hedgerank.state.pending import PendingImpressions

MINUTE = 60_000
NOW = (19_723 + 6) * 86_400  # in seconds: the day after the model's last
EXPLORE = {"steps": [{"do": "explore", "task": "click", "weight": 1}]}


def keys(*values):
    return np.array(values, np.uint64)


@pytest.fixture(autouse=True)
def machine_clock(monkeypatch):
    """Stands still, unless a test moves it."""
    seconds = [0.0]
    monkeypatch.setattr(module, "monotonic", lambda: seconds[0])
    return seconds


@pytest.mark.parametrize("seed", range(3))
def test_counts_follow_the_rules_through_any_sequence_of_events(seed):
    rng, pending, now = np.random.default_rng(seed), PendingImpressions(wait_minutes=30), 0
    deadlines = {}
    for _ in range(400):
        pair = user, item = rng.integers(1, 5, 2).tolist()
        pair, action = tuple(pair), rng.choice(["add", "add", "keep", "end"])
        if action == "add":
            now += int(rng.integers(5)) * MINUTE
            deadlines = {each: time for each, time in deadlines.items() if time > now}
            deadlines.setdefault(pair, now + 30 * MINUTE)
            pending.add(keys(user), keys(item), now)
        else:
            getattr(pending, action)(keys(user), keys(item))
            if deadlines.pop(pair, None) and action == "keep":
                deadlines[pair] = np.inf
        later = now + int(rng.integers(40)) * MINUTE
        live = [item for (_, item), time in deadlines.items() if time > later]
        assert pending.counts(keys(1, 2, 3, 4), later).tolist() == [*map(live.count, range(1, 5))]


def test_a_count_with_no_time_ends_by_the_machines_clock(machine_clock):
    pending = PendingImpressions(wait_minutes=1)
    pending.add(keys(1), keys(7))
    for machine_clock[0], count in ((59, 1), (61, 0)):
        assert pending.counts(keys(7)) == count


def test_at_the_cap_the_oldest_go_but_answered_ones_still_count():
    pending, users = PendingImpressions(wait_minutes=1, most=3), keys(1, 2, 3, 4, 5)
    pending.add(users, keys(7, 7, 8, 8, 8))
    assert pending.counts(keys(7, 8)).tolist() == [0, 3]
    for user in range(6, 26):
        for step in (pending.add, pending.keep):
            step(keys(user), keys(9))
    assert pending.counts(keys(9)) == 20


@pytest.fixture
def model(scores_model):
    return hedgerank.Model(scores_model.scorer.snapshot)


def explained(model, item=5, **options):
    candidates = [{"item_id": item, "theirs": 0.5}]
    (entry,) = model.rank(candidates, user=1, policy=EXPLORE, explain=True, **options)
    return entry


def shown(users, **more):
    return [{"user_id": user, "item_id": 5, "time": NOW} | more for user in users]


def test_unlabelled_rows_shrink_the_bonus_and_change_no_column(model):
    before, other = explained(model), explained(model, item=6)
    model.observe(shown(range(100, 140)) * 2)
    after = explained(model)
    bonus = 1 / np.sqrt(before["signals"]["click.item_link_sd"] ** -2 + 40 * 0.25)
    assert after["score"] == pytest.approx(1 / (1 + np.exp(-bonus)))
    assert after["signals"] == before["signals"]
    assert explained(model, item=6) == other
    frame = pl.DataFrame({"user_id": 1, "item_id": 5, "theirs": 0.5})
    ranked = model.rank(frame, policy=EXPLORE)
    assert ranked["score"][0] == pytest.approx(after["score"])
    assert ranked.columns == [*model.score(frame).columns, "score", "rank"]


def test_a_count_ends_with_its_label_or_its_wait_or_an_update(model, scored_log):
    def bonus_is_whole(**options):
        entry = explained(model, **options)
        whole = 1 / (1 + np.exp(-entry["signals"]["click.item_link_sd"]))
        return entry["score"] == pytest.approx(whole)

    model.observe(shown(range(9)))
    assert not bonus_is_whole(time=NOW + 59 * 60)
    assert bonus_is_whole(time=NOW + 61 * 60)
    assert not bonus_is_whole()
    model.observe(shown(range(9), clicked=0))
    assert bonus_is_whole()
    model.observe(shown(range(9)))
    model.update(scored_log([6], rows=50), threads=1)
    assert bonus_is_whole()
