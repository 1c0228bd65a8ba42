import numpy as np
import polars as pl
import pytest

from benchmarks.datasets import EXAMPLES
from hedgerank.config import Config
from hedgerank.config.uplift import Uplift
from hedgerank.core.errors import ConfigError

ITEMS = {"log": {"item": "widget"}}


@pytest.fixture(scope="module")
def usual(fit, log, later):
    return fit(log, rule="zero").score(later)


@pytest.mark.parametrize(
    "option",
    [
        {"kinds": {"sold": "binary"}},
        {"learner": "two-model"},
        {"features": ["x"]},
        {"models": 2},
        {"hidden": [8, 8]},
        {"dimension": 2},
        {"learning_rate": 0.02},
        {"window_rows": 3000},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_option_changes_the_estimates_and_keeps_them_useful(fit, log, later, usual, option):
    estimate = fit(log, rule="zero", **option).score(later)["uplift"]
    assert not estimate.equals(usual["uplift"])
    assert np.corrcoef(estimate, later["truth"])[0, 1] > 0.6


@pytest.mark.parametrize("rule", ["posterior", "certified"])
def test_a_stricter_alpha_needs_more_evidence(fit, log, later, rule):
    assert not fit(log, alpha=1e-200, rule=rule).score(later)["uplift.suppress"].any()


def test_a_config_that_shapes_the_networks_gets_a_rule_that_has_them():
    design = {"shown": "is_shown", "propensity": 0.5, "reward": "sold"}
    assert Uplift(**design).rule == "posterior"
    assert Uplift(**design, learner="two-model").rule == "certified"


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({"rule": "zero"}, 0.5),
        ({"rule": "coco-1-beta", "alpha": 0.2}, 0.2),
        ({"rule": "coco-1-beta", "alpha": 0.2, "mirror": True}, 0.8),
        ({"rule": "coco-m-beta", "alpha": 0.2, "by": "slot"}, 0.2),
        ({"rule": "coco-f-beta", "alpha": 0.2, "models": 3, "prediction": "median"}, 0.2),
        ({"rule": "coco-f-beta", "alpha": 0.2, "models": 2, "by": "slot"}, 0.2),
    ],
)
def test_each_rule_suppresses_its_share(fit, log, later, options, share):
    scored = fit(log, **options).score(later)
    assert scored["uplift.suppress"].mean() == pytest.approx(share, abs=0.1)
    assert scored["uplift.suppress"].equals(scored["uplift"] < scored["uplift.threshold"])


def test_centring_on_the_models_brings_the_threshold_near_zero(fit, log, later):
    options = {"rule": "coco-f-beta", "models": 3, "prediction": "main", "centre": "models"}
    assert fit(log, **options).score(later)["uplift.suppress"].mean() > 0.3


@pytest.mark.parametrize(
    "options",
    [{"rule": "coco-1-alpha"}, {"rule": "coco-m-alpha"}, {"rule": "coco-f-alpha"}],
)
def test_alpha_variants_spare_what_helps(fit, log, later, options):
    some = log.with_columns(pl.when(pl.col("user") % 2 == 0).then("paired"))
    scored = fit(some, observed="paired", by="slot", alpha=0.2, **options).score(later)
    assert scored.filter(pl.col("truth") > 0)["uplift.suppress"].mean() < 0.05
    assert scored.filter(pl.col("truth") < 0)["uplift.suppress"].mean() > 0.1


def test_the_average_rule_judges_the_reward_if_shown_and_obeys_its_cap(fit, log, later):
    free = fit(log, ITEMS, rule="average").score(later)
    assert free["uplift.suppress"].equals(free["uplift.if_shown"] < free["uplift.threshold"])
    assert free["uplift.suppress"].mean() > 0.4
    capped = fit(log, ITEMS, rule="average", cap=0.05).score(later)
    shares = capped.group_by("widget").agg(pl.mean("uplift.suppress"))["uplift.suppress"]
    assert shares.is_between(0.02, 0.09).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propensity": 95}, "For 95%, write 0.95"),
        ({"propensity": 1}, "strictly between"),
        ({"reward": {"sold": 0}}, "every weight"),
        ({"reward": "x"}, "made only of features"),
        ({"kinds": {"sould": "binary"}}, 'Did you mean "sold"'),
        ({"rule": "coco-1-alpha"}, "a logged row has none"),
        ({"rule": "coco-m-beta"}, "needs `by`"),
        ({"rule": "coco-f-beta", "models": 1}, "2 or more"),
        ({"mirror": True}, "means nothing"),
        ({"rule": "posterior", "hidden": [8]}, "means nothing"),
        ({"rule": "zero", "gate": False}, "means nothing"),
        ({"features": ["y"]}, "is not a feature"),
        ({"by": "is_shown"}, "not known when ranking"),
        ({"by": "slot", "unit": "slot"}, "only one arm"),
        ({"features": ["slot"], "unit": "slot"}, "no feature to learn from"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_the_cause(fit, log, options, message):
    with pytest.raises(ConfigError, match=message):
        fit(log, **options)


@pytest.mark.parametrize("name", ["hillstrom", "search", "paper"])
def test_the_examples_are_valid(name):
    assert "uplift.suppress" in Config.read(EXAMPLES / "uplift" / f"{name}.toml").columns
