import numpy as np
import pytest

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError
from hedgerank.policy.estimators import pending_of
from hedgerank.policy.policy import Policy

COLUMNS = {
    "t": np.array([0.5, 0.2, 0.2]),
    "activity": np.array(["low", "low", "high"]),
    "t.risky": np.array([True, False, True]),
    "t.risky_error": np.array([False, True, False]),
    "t.risky_random": np.array([False, True, True]),
    "t.item_link_sd": np.array([2.0, 0.0, 1.0]),
    "t.error": np.array([0.1, 0.2, 0.3]),
    "t.prior_variance": np.array([0.4, 0.1, 0.1]),
}


def change(kind="binary", **step):
    policy = Policy.read({"value": {"t": 2.0}, "steps": [{"task": "t", "weight": 0.5} | step]})
    needed = {name: COLUMNS[name] for name in policy.columns()}
    return policy.rank(needed, np.zeros(3, int), {"t": kind}).score - 2 * COLUMNS["t"]


def test_deboost_takes_its_weight_off_risky_rows_once():
    assert change(do="deboost") == pytest.approx([-0.5, 0, -0.5])
    assert change(do="deboost", when={"activity": "low"}) == pytest.approx([-0.5, 0, 0])
    assert change(do="deboost", using=["error", "random"]) == pytest.approx([0, -0.5, -0.5])


@pytest.mark.parametrize(
    ("kind", "bound"), [("binary", 1 / (1 + np.exp(-1))), ("amount", 0.5 * np.e), ("real", 1.5)]
)
def test_explore_counts_the_upper_bound_in_the_value_model(kind, bound):
    assert change(kind, do="explore")[:2] == pytest.approx([2 * (bound - 0.5), 0])


@pytest.mark.parametrize(("using", "others"), [("item_link_sd", 0), ("link_sd", 5)])
def test_pending_impressions_shrink_only_the_items_part_of_the_bound(using, others):
    step = {"do": "explore", "task": "t", "weight": 1, "using": [using]}
    policy, pending = Policy.read({"value": {"t": 1}, "steps": [step]}), np.array([0, 0.75, 1e9])
    columns = {"t": np.zeros(3), "t.item_link_sd": np.full(3, 2), "t.link_sd": np.full(3, 3)}
    ranking = policy.rank(columns | {pending_of("t"): pending}, np.zeros(3, int), {"t": "real"})
    assert ranking.score**2 == pytest.approx(others + 1 / (1 / 4 + pending))


def test_link_sd_needs_the_posteriors(configure):
    with pytest.raises(ConfigError, match="read from the posteriors"):
        Config.read(configure(uncertainty={}, state={"posteriors": False}))


def test_explore_with_the_papers_scores_adds_the_larger():
    assert change(do="explore", using=["error", "prior_variance"]) == pytest.approx(
        [0.2, 0.1, 0.15]
    )


@pytest.mark.parametrize(
    ("uncertainty", "step", "message"),
    [
        ({"tasks": ["clik"]}, None, 'Did you mean "click"'),
        ({"tasks": ["click", "click"]}, None, "twice"),
        ({"estimators": ["critic"]}, None, "'error'"),
        ({"risky": ["dropout"]}, None, "add it to `estimators`"),
        ({"prior": "paper"}, None, 'no prior for task "stars"'),
        ({"quantile": 95}, None, "less than 1"),
        ({}, {"do": "deboost", "using": ["dropout"]}, "click.risky_dropout"),
        ({}, {"do": "explore", "using": ["link_sd", "error"]}, "cannot be compared"),
        ({}, {"do": "explore", "task": "watch"}, "positive weight"),
        ({}, {"do": "deboost", "weight": -1}, "greater than or equal to 0"),
    ],
)
def test_a_bad_config_says_what_is_wrong(configure, uncertainty, step, message):
    steps = [{"task": "click", "weight": 1} | step] if step else []
    with pytest.raises(ConfigError, match=message):
        Config.read(configure(uncertainty=uncertainty, policy={"steps": steps}))


@pytest.mark.parametrize(
    ("task", "message"),
    [({"prediction": "p"}, "a `label`"), ({"prediction": "p", "label": "y"}, "built-in ranker")],
)
def test_a_logged_score_needs_a_label_and_has_no_layers_to_drop(task, message):
    with pytest.raises(ConfigError, match=message):
        Config.read({"tasks": {"click": task}, "uncertainty": {"estimators": ["dropout"]}})
