import numpy as np
import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.policy.policy import Policy


def rank(step, score, signal, request=None):
    policy = Policy.read({"value": {"base": 1.0}, "steps": [{"signal": "b.z"} | step]})
    signal = np.array(signal, np.float32)
    columns = {"base": np.array(score, float), "b.z": signal, "b.ratio": signal}
    return policy.rank(columns, np.array(request or [0] * len(score)), {})


def test_boost_adds_only_what_is_above_the_threshold():
    ranking = rank({"do": "boost", "weight": 2.0}, [1, 1, 1], [0, 1.5, 2.5])
    assert ranking.score.tolist() == [1, 1, 3]


def test_filter_drops_what_is_below_and_leaves_scores_alone():
    ranking = rank({"do": "filter"}, [-1, -2, -3, -4], [-1.5, -1, np.nan, 2])
    assert ranking.order.tolist() == [1, 2, 3]
    assert ranking.score.tolist() == [-1, -2, -3, -4]


def test_filter_takes_at_most_its_share_of_each_request_lowest_first():
    ranking = rank({"do": "filter"}, [0] * 7, [-2, -5, -3, -4, -9, 0, -9], [0, 0, 0, 0, 1, 1, 2])
    assert ranking.order.tolist() == [0, 2, 5, 6]


def test_filter_never_empties_a_list():
    assert rank({"do": "filter", "max_share": 1.0}, [0] * 3, [-4, -2, -3]).order.tolist() == [1]


def test_filter_spends_its_share_only_where_it_applies():
    step = {"do": "filter", "when": {"base": {"above": 0.0}}}
    assert rank(step, [0, 0, 1, 1], [-5, -5, -2, -2]).order.tolist() == [0, 1]


def test_reweight_multiplies_by_a_power_of_the_ratio():
    step = {"do": "reweight", "signal": "b.ratio", "power": 0.5}
    assert rank(step, [3, 3, -3, 0], [4, 0.25, 4, 4]).score == pytest.approx([6, 1.5, -1.5, 0])


def test_reweight_multiplies_by_the_sigmoid_of_z():
    assert rank({"do": "reweight"}, [2, 2], [0, np.log(3)]).score == pytest.approx([1, 1.5])


@pytest.mark.parametrize("score", [5, -5])
@pytest.mark.parametrize("signal", ["b.z", "b.ratio"])
def test_reweight_prefers_the_higher_signal_whatever_the_sign(score, signal):
    ranking = rank({"do": "reweight", "signal": signal}, [score] * 4, [0, 0.5, 2, 1e30])
    assert ranking.order.tolist() == [3, 2, 1, 0]
    assert np.isfinite(ranking.score).all()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"do": "boost", "signal": "b.percentile", "weight": 1.0}, "runs from 0 to 1"),
        ({"do": "filter", "signal": "b.percentile"}, "runs from 0 to 1"),
        ({"do": "reweight", "form": "ratio"}, 'use "b.ratio"'),
    ],
)
def test_a_step_in_the_wrong_units_is_refused(step, message):
    with pytest.raises(ConfigError, match=message):
        rank(step, [0], [0])
