"""Properties of the vocabulary, which gives ids their slots, and of the spool."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hedgerank.core.keys import UNKNOWN, keys_of_values
from hedgerank.core.rows import Rows
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.io.spool import Spool

IDS = keys_of_values(list(range(40)))
chunks = st.tuples(st.integers(0, 1), st.lists(st.integers(0, 39), min_size=1, max_size=25))
periods = st.lists(st.lists(chunks, min_size=1, max_size=3), min_size=1, max_size=6)


def slots_of(vocabulary):
    return vocabulary.find(IDS + vocabulary.salts[:, None])


@given(periods, st.integers(1, 45))
def test_ids_keep_their_slots_until_evicted_and_the_cap_holds(periods, cap):
    vocabulary, seen = Vocabulary(["a", "b"], cap), np.zeros((2, 40), int)
    for period, chunks in enumerate(periods, 1):
        for field, ids in chunks:
            before = slots_of(vocabulary)
            given = vocabulary.admit(field, IDS[ids], period)
            after, evicted = slots_of(vocabulary), vocabulary.evicted()
            seen[field, ids] = period
            gone, known = np.isin(before, evicted), after != UNKNOWN
            assert (given == after[field, ids]).all()
            assert (after == before)[(before != UNKNOWN) & ~gone].all()
            assert len(set(after[known])) == known.sum()
            assert (known.sum(1) == vocabulary.counts).all()
            assert vocabulary.size <= 1 + 2 * cap
            assert vocabulary.counts.max() <= cap
            assert (given != UNKNOWN).all() or vocabulary.counts[field] == cap
            if gone.any():  # the longest idle go first, and none from this period
                assert seen[gone].max() < period
                assert seen[gone].max() <= seen[field][known[field]].min()


@given(periods, st.integers(1, 45))
def test_a_restored_vocabulary_goes_on_as_the_original(periods, cap):
    original, restored = Vocabulary(["a", "b"], cap), Vocabulary(["a", "b"], cap)
    for period, chunks in enumerate(periods, 1):
        for field, ids in chunks:
            expected = original.admit(field, IDS[ids], period)
            assert (restored.admit(field, IDS[ids], period) == expected).all()
        restored = Vocabulary(["a", "b"], cap, {n: a.copy() for n, a in restored.state().items()})


def test_many_ids_are_all_found_again():
    vocabulary, keys = Vocabulary(["id"], 10**6), keys_of_values(list(range(60_000)))
    slots = np.concatenate([vocabulary.admit(0, part, 1) for part in np.split(keys[:50_000], 10)])
    found = vocabulary.find(keys + vocabulary.salts[0])
    assert len(set(slots)) == 50_000
    assert (found[:50_000] == slots).all()
    assert (found[50_000:] == UNKNOWN).all()


@given(
    st.lists(st.tuples(st.integers(1, 3000), st.integers(1, 3)), min_size=1, max_size=4),
    st.sets(st.integers(-2, 2), min_size=1),
    st.integers(100, 5000),
)
def test_the_spool_gives_back_each_kept_row_once_and_whole(sources, wanted, size):
    rng, kept = np.random.default_rng(0), []
    with Spool() as spool:
        for source, (rows, width) in enumerate(sources):
            numbers, parts = source * 10_000 + np.arange(rows), rng.integers(-2, 3, rows)
            tags = np.tile(numbers[:, None], width).astype(np.uint64)
            spool.add(
                Rows(features={"n": numbers, "half": numbers / 2, "tags": tags}), parts, source
            )
            kept += numbers[np.isin(parts, list(wanted)) & ((source > 0) | (parts != 1))].tolist()
        spool.discard(range(1, 2), 0)
        chunks = [chunk.features for chunk in spool.shuffled(wanted, size, rng)]
        assert sum(spool.sizes().get(part, 0) for part in wanted) == len(kept)
    assert sorted(number for chunk in chunks for number in chunk["n"].tolist()) == kept
    for chunk in chunks:
        assert (chunk["half"] * 2 == chunk["n"]).all()
        assert (chunk["tags"][:, 0] == chunk["n"]).all()
        assert len(chunk["n"]) <= 1.5 * size + 1024


def test_the_spool_shuffles_a_sorted_log():
    with Spool() as spool:
        spool.add(Rows(features={"n": np.arange(40_000)}), np.zeros(40_000, int), 0)
        first = next(spool.shuffled([0], 20_000, np.random.default_rng(0))).features["n"]
    assert np.ptp(first[:200]) > 30_000


@given(st.lists(st.lists(st.integers(-5, 30), min_size=1), min_size=1), st.integers(1, 20))
def test_the_spool_sorts_stably_and_keeps_each_key_whole(additions, size):
    keys, added = np.concatenate(additions), 0
    with Spool(lambda rows: rows.time, block=3) as spool:
        for times in additions:
            numbers = np.arange(added, added := added + len(times))
            spool.add(Rows(features={"n": numbers}, time=np.array(times)))
        chunks = list(spool.ordered([0], size))
    found = np.concatenate([chunk.features["n"] for chunk in chunks])
    np.testing.assert_array_equal(found, np.argsort(keys, kind="stable"))
    assert sum(len(set(chunk.time)) for chunk in chunks) == len(set(keys))
