import numpy as np
import pandas as pd
import polars as pl
import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.signals.uplift.arguments import Groups
from hedgerank.signals.uplift.baselines import average_reward, zero_threshold


def test_the_zero_threshold_suppresses_only_negative_estimates():
    assert zero_threshold().suppress([-0.1, 0, 0.1]).tolist() == [True, False, False]


def test_rows_below_their_groups_mean_shown_reward_are_suppressed():
    groups = ["a", "a", "a", "b", "withheld"]
    rule = average_reward([0] * 5, reward=[1, 3, 99, 10, 5], shown=[1, 1, 0, 1, 0], groups=groups)
    assert rule.by_group == {"a": 2, "b": 10, "withheld": -np.inf}
    suppressed = rule.suppress([1.9, 2, 9, 0, 0], groups=["a", "a", "b", "withheld", "new"])
    assert suppressed.tolist() == [True, False, True, False, False]


def test_the_cap_takes_at_most_its_share_of_an_item_lowest_first():
    items = np.repeat(["poor", "tied", "rare", "good"], [100, 100, 19, 100])
    scores = np.r_[np.linspace(0, 0.4, 100), np.zeros(119), np.ones(100)]
    assert average_reward(scores, reward=0.5).suppress(scores).sum() == 219
    rule = average_reward(scores, reward=0.5, items=items, cap=0.05)
    assert np.flatnonzero(rule.suppress(scores, items=items)).tolist() == [0, 1, 2, 3, 4]
    assert not rule.suppress([-1], items=["new"]).any()


def test_without_items_the_cap_holds_for_each_group():
    scores, groups = np.arange(200.0), np.repeat([0, 1], 100)
    rule = average_reward(scores, reward=999, groups=groups, cap=0.02)
    assert np.flatnonzero(rule.suppress(scores, groups=groups)).tolist() == [0, 1, 100, 101]


def test_a_threshold_set_without_groups_holds_for_every_group():
    assert zero_threshold().suppress([-1], groups=["a"]).all()
    assert average_reward([0], reward=[1]).suppress([0], groups=["a"]).all()
    assert not average_reward([0], reward=[1], groups=[None]).suppress([0], groups=["a"]).any()


def test_grouped_thresholds_refuse_rows_without_groups():
    with pytest.raises(ConfigError, match="groups="):
        average_reward([0], reward=[1], groups=["a"]).suppress([0])


@pytest.mark.parametrize(
    "values",
    [
        [2, 0, 2],
        [-1, 10**12, -1],
        [True, False, True],
        [None, "b", "a", None],
        np.array([None, "b", "b"], object),
        np.array(["b", "", "長い", "b"]),
        np.array([], str),
        np.arange(4000).astype(str)[::-2],
        np.random.default_rng(0).integers(10**9, size=3000).astype(str).repeat(2),
        pd.Series(["b", "a", "b"], dtype="category"),
        pl.Series(["b", "a", None], dtype=pl.Categorical),
    ],
)
def test_groups_give_each_row_its_own_label(values):
    groups = Groups.of(values, len(values))
    assert [groups.labels[code] for code in groups.codes] == list(values)
    assert len(groups.labels) == len(set(values))
    for label, rows in groups.members().items():
        assert {groups.labels[code] for code in groups.codes[rows]} == {label}
