"""The compiled posteriors against the formulas written out, and the containers that hold state."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hedgerank.core.keys import keys_of_values, mix
from hedgerank.core.saved import SavedArrays
from hedgerank.state.filtering import NOWHERE
from hedgerank.state.floods import MOST_AN_HOUR, FloodGuard
from hedgerank.state.key_set import KeySet
from hedgerank.state.outcomes import Outcomes, Schedule
from hedgerank.state.posterior_fields import Group, KeyField
from hedgerank.state.posteriors import PosteriorLayout, Posteriors
from hedgerank.state.waiting import WaitingOutcomes

HOUR = 3_600_000
FIELDS = [
    KeyField(("user",), Group.USER, 0.3),
    KeyField(("item",), Group.ITEM, 0.2),
    KeyField(("user", "item"), Group.REPEAT, 0.1),
    KeyField(("user",), Group.MOOD, 0.4, memory=HOUR),
]
MEAN = 0.25


def posteriors(most_bytes=1 << 20):
    layout = PosteriorLayout(
        fields=FIELDS,
        kinds=["binary"],
        user="user",
        keyed=[("user",), ("item",)],
        tags=[],
        lengths=[],
        outputs=1,
        effects=np.full((len(FIELDS), 1), NOWHERE),
        explained=np.full(len(FIELDS), NOWHERE),
    )
    made = Posteriors(layout, most_bytes, SavedArrays())
    made.scale_by(np.array([[1e9], [MEAN * 1e9], [MEAN * 1e9]]))
    return made


def outcomes(users, items, times, labels):
    size, labels = len(users), np.array(labels, np.float32)[:, None]
    return Outcomes(
        keys=np.column_stack([keys_of_values(list(users)), keys_of_values(list(items))]),
        slots=np.zeros((size, 2), np.int64),
        tags=np.zeros((size, 0, 1), np.uint64),
        lengths=np.zeros((size, 0), np.float32),
        time=np.array(times, np.int64),
        labels=labels,
        learned=np.full_like(labels, np.nan),
        weight=np.ones(size, np.float32),
        seen=np.ones(size, bool),
        counted=np.ones(size, bool),
    )


def prequential(state, rows):
    """Each row's logit, read just before its own outcome is learned."""
    order, links = np.arange(len(rows)), np.empty((len(rows), 1), np.float32)
    state.replay(rows, Schedule(order, rows.time, order), rows, np.zeros(len(rows), bool), links)
    return links[:, 0] + state.levels[0]


def by_the_formulas(events):
    state = defaultdict(lambda: (0.0, 0.0, 0))
    for user, item, time, label in events:
        read = []
        for field in FIELDS:
            key = (field.name, *({"user": user, "item": item}[name] for name in field.columns))
            mean, explained, last = state[key]
            kept = math.exp(-(time - last) / field.memory) if field.memory else 1
            read.append((key, kept * mean, field.prior * (1 - kept**2 * explained), field.prior))
        variance = sum(each[2] for each in read)
        logit = math.log(MEAN / (1 - MEAN)) + sum(each[1] for each in read)
        logit /= math.sqrt(1 + math.pi * variance / 8)
        yield logit
        chance = 1 / (1 + math.exp(-logit))
        curvature = chance * (1 - chance)
        for key, mean, own, prior in read:
            share = own / (1 + curvature * variance)
            left = own * (1 - share * curvature)
            state[key] = mean + share * (label - chance), 1 - left / prior, time


steps = st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 2 * HOUR), st.booleans())


@given(st.lists(steps, min_size=1, max_size=40))
def test_reads_and_updates_follow_the_formulas(steps):
    users, items, gaps, labels = zip(*steps, strict=True)
    events = (users, items, np.cumsum(gaps).tolist(), labels)
    expected = list(by_the_formulas(zip(*events, strict=True)))
    assert prequential(posteriors(), outcomes(*events)) == pytest.approx(expected, abs=1e-4)


def test_at_its_cap_the_table_keeps_the_keys_with_evidence():
    state, rng, size = posteriors(most_bytes=1024), np.random.default_rng(0), 20_000
    users = np.where(np.arange(size) % 20, np.arange(size) + 2, 1)
    rows = outcomes(users.tolist(), rng.integers(50, size=size).tolist(), range(size), users == 1)
    links = prequential(state, rows)
    assert state.table.is_at_cap
    assert len(state.table.entries) == 4096
    assert links[users == 1][100:].min() > 1 > links[users != 1].max()


def test_an_outcome_from_the_past_does_not_turn_the_clock_back():
    late = outcomes([1, 1, 1], [1, 2, 3], [9 * HOUR, 1, 9 * HOUR], [1, 1, 1])
    in_order = replace(late, time=np.full(3, 9 * HOUR))
    assert prequential(posteriors(), late).tolist() == prequential(posteriors(), in_order).tolist()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 2), st.integers(0, 2)), max_size=80))
def test_only_the_first_few_outcomes_of_a_pair_in_an_hour_are_no_excess(events):
    users, items, hours = np.array(events, np.uint64).reshape(-1, 3).T
    excess = FloodGuard().excess(users * mix(users), mix(items), hours.astype(np.int64) * HOUR)
    assert excess.tolist() == [
        event[0] != 0 and events[:at].count(event) >= MOST_AN_HOUR
        for at, event in enumerate(events)
    ]


@given(st.lists(st.lists(st.integers(1, 300), max_size=12), min_size=1, max_size=30))
def test_a_key_set_holds_its_newest_keys_and_no_others_within_its_capacity(batches):
    small, large, every = KeySet(64), KeySet(10_000), np.arange(301, dtype=np.uint64)
    for batch in batches:
        for keys in (small, large):
            keys.add(np.array(batch, np.uint64))
    added = {key for batch in batches for key in batch}
    assert set(every[KeySet(10_000, large.state()).has(every)].tolist()) == added
    assert set(batches[-1]) <= (held := set(every[small.has(every)].tolist())) <= added
    assert len(held) <= 64


@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.integers(0, 40), min_size=2, max_size=9))))
def test_waiting_outcomes_come_once_and_in_order_as_soon_as_they_are_known(steps):
    waiting, held, now = WaitingOutcomes(), [], 0
    for elapsed, times in steps:
        now, held = now + elapsed, sorted(held + times)
        known, waiting = waiting.split(now, outcomes(times, times, times, times))
        assert known.labels[:, 0].tolist() == [time for time in held if time <= now]
        held = held[len(known) :]
