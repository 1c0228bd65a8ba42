"""The value model, `when`, `drop`, `pin` and `limit`, on plain arrays."""

from collections import Counter
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hedgerank.core.keys import keys_of_values
from hedgerank.policy.policy import Policy
from hedgerank.policy.step import Step
from hedgerank.policy.withholding import Flips


class Lift(Step):
    do: Literal["lift"] = "lift"

    def change(self, candidates):
        return np.full(len(candidates), 10.0)


def ranked(steps, p, request=None, value=None, **columns):
    columns = {"p": np.array(p, float)} | columns
    request = np.zeros(len(p), np.int64) if request is None else np.array(request)
    return Policy(value=value or {"p": 1}, steps=steps).rank(columns, request, {"p": "binary"})


def limit(at_most, top, by="author", **more):
    return {"do": "limit", "by": by, "at_most": at_most, "top": top} | more


def drop(**condition):
    return {"do": "drop"} | condition


def pin(letters, at):
    return {"do": "pin", "when": {"author": list(letters)}, "at": at}


def authors(letters):
    return keys_of_values([None if letter == "-" else letter for letter in letters])


def test_the_score_is_a_weighted_sum_in_which_a_missing_number_is_zero():
    ranking = ranked([], [0.1, 0.2, 0.3], value={"p": 10, "x": -1}, x=np.array([-2, np.nan, 2]))
    assert ranking.score.tolist() == pytest.approx([3, 2, 1])


WHENS = [
    ({"activity": "low"}, [1, 0, 1]),
    ({"tab": 7}, [1, 1, 0]),
    ({"tab": ["007", "x"]}, [0, 0, 1]),
    ({"tags": "b"}, [1, 0, 1]),
    ({"risky": True}, [0, 1, 0]),
    ({"x": 2}, [0, 1, 0]),
    ({"x": {"above": 1}}, [0, 1, 0]),
    ({"x": {"above": 0, "below": 2}}, [1, 0, 0]),
    ({"tab": 7, "activity": "low"}, [1, 0, 0]),
]


@pytest.mark.parametrize(("when", "expected"), WHENS)
def test_when_picks_the_candidates_that_a_step_touches(when, expected):
    columns = {
        "activity": np.array(["low", "high", "low"]),
        "tab": keys_of_values(["7", 7.0, "007"]),
        "tags": authors("abc-b-").reshape(3, 2),
        "risky": np.array([False, True, False]),
        "x": np.array([1, 2, np.nan]),
    }
    assert (ranked([Lift(when=when)], [0, 0, 0], **columns).score / 10).tolist() == expected
    kept = ranked([drop(when=when)], [0, 0, 0], **columns).order
    assert kept.tolist() == [n for n, touched in enumerate(expected) if not touched]


LIMITS = [
    ("aaabac", [limit(2, 4)], [0, 1, 3, 5, 2, 4]),
    ("aabb", [limit(1, 2)], [0, 2, 1, 3]),
    ("aaab", [limit(1, 3)], [0, 3, 1, 2]),
    ("--aa-", [limit(1, 5)], [0, 1, 2, 4, 3]),
    ("aaabbc", [limit(1, 2), limit(2, 5)], [0, 3, 1, 4, 5, 2]),
    ("aabbc", [limit(1, 5, when={"author": "b"})], [0, 1, 2, 4, 3]),
]


@pytest.mark.parametrize(("letters", "steps", "expected"), LIMITS)
def test_a_limit_moves_the_excess_down(letters, steps, expected):
    ranking = ranked(steps, -np.arange(len(letters)), author=authors(letters))
    assert ranking.order.tolist() == expected


PINS = [
    ("aabc", [pin("c", 1)], [3, 0, 1, 2]),
    ("abbc", [pin("a", 3)], [1, 2, 0, 3]),
    ("abcc", [pin("c", 1)], [2, 0, 1, 3]),
    ("abc", [pin("a", 9)], [1, 2, 0]),
    ("abc", [pin("x", 1)], [0, 1, 2]),
    ("abcc", [pin("c", 1), pin("c", 3)], [2, 0, 3, 1]),
    ("abcd", [pin("d", 1), pin("c", 1)], [3, 2, 0, 1]),
    ("abcd", [pin("a", 4), pin("b", 4)], [2, 3, 1, 0]),
    ("abc", [pin("c", 1), drop(when={"author": "c"})], [0, 1]),
    ("abcd", [pin("d", 2), drop(when={"author": "a"})], [1, 3, 2]),
    ("aabc", [limit(1, 3), pin("a", 3)], [2, 3, 0, 1]),
    ("aabc", [limit(1, 2), pin("a", 3)], [1, 2, 0, 3]),
]


@pytest.mark.parametrize(("letters", "steps", "expected"), PINS)
def test_a_pin_gives_its_place_to_the_best_match(letters, steps, expected):
    ranking = ranked(steps, -np.arange(len(letters)), author=authors(letters))
    assert ranking.order.tolist() == expected


def test_a_drop_may_empty_a_request():
    steps = [drop(when={"author": "a"}), pin("a", 1), limit(1, 2)]
    ranking = ranked(steps, [3, 2, 1], [0, 1, 1], author=authors("aab"))
    assert (ranking.order.tolist(), ranking.rank.tolist()) == ([2], [1])
    assert ranked(steps, [1], author=authors("a")).order.tolist() == []


def test_no_flip_or_shuffle_brings_back_a_dropped_candidate_or_moves_a_pinned_one():
    class Withhold(Step):
        withholds = True
        do: Literal["withhold"] = "withhold"

        def drops(self, candidates, applies):
            return candidates["p"] % 2 == 1

    steps = [Withhold(when={"author": ["a", "b"]}), drop(when={"author": "a"}), pin("c", 2)]
    policy, rng = Policy(value={"p": 1}, steps=steps), np.random.default_rng(0)
    columns, orders = {"p": np.arange(7.0), "author": authors("caabbdd")}, set()
    for _ in range(50):
        flips = Flips(chance=0.4, top=None, rng=rng)
        ranking = policy.rank(columns, np.zeros(7, np.int64), {}, flips)
        assert np.isnan(ranking.propensity[[1, 2]]).all()
        orders.add(tuple(ranking.shuffled(rng).order.tolist()))
    assert {order[1] for order in orders} == {0}
    assert set().union(*orders) == {0, 3, 4, 5, 6}
    assert {order[0] for order in orders} == {3, 4, 5, 6}


def test_a_limit_on_tags_counts_each_tag():
    ranking = ranked([limit(1, 2, "tags")], [3, 2, 1], tags=authors("abb-c-").reshape(3, 2))
    assert ranking.order.tolist() == [0, 2, 1]


candidates = st.lists(
    st.tuples(st.integers(0, 2), st.integers(-3, 3), st.sampled_from("abcd-")), min_size=1
)


@given(candidates, st.integers(1, 3), st.integers(1, 6))
def test_requests_are_ranked_apart_within_their_limits(candidates, at_most, top):
    request, p, letters = (np.array(column) for column in zip(*candidates, strict=True))
    steps = [limit(at_most, top), Lift(when={"author": "b"}), drop(when={"author": "d"})]
    ranking = ranked(steps, p, request, author=authors(letters))
    assert sorted(ranking.order) == np.flatnonzero(letters != "d").tolist()
    assert (sum(ranking.parts.values()) == ranking.score).all()
    assert (np.diff(request[ranking.order]) >= 0).all()
    for number in set(request):
        own, placed = np.flatnonzero(request == number), request[ranking.order] == number
        order = ranking.order[placed]
        alone = ranked(steps, p[own], author=authors(letters[own]))
        assert order.tolist() == own[alone.order].tolist()
        assert ranking.rank[placed].tolist() == list(range(1, len(order) + 1))
        counts = Counter(letters[order].tolist())
        room = sum(n if letter == "-" else min(n, at_most) for letter, n in counts.items())
        first = Counter(letters[order[: min(top, room)]].tolist())
        assert all(n <= at_most for letter, n in first.items() if letter != "-")
        for letter in counts:  # of one author, the better comes first, and a tie keeps its order
            rows = order[letters[order] == letter].tolist()
            assert rows == sorted(rows, key=lambda row: (-p[row], row))
