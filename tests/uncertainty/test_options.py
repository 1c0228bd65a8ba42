"""Each option of [uncertainty], alone, changes what a model gives."""

import pytest


@pytest.fixture(scope="module")
def later(scored_log):
    return scored_log([6])


@pytest.fixture(scope="module")
def usual(scores_model, later):
    return scores_model.score(later)


@pytest.fixture
def scored_with(fit_scores, scored_log, later):
    return lambda **option: fit_scores(scored_log(range(6)), **option).score(later)


def test_without_deciles_of_the_prediction_the_critic_flags_the_noisiest_labels(scored_with, usual):
    def near_a_half(scored):
        return ((scored["click"] - 0.5).abs() < 0.2).mean()

    flagged = usual.filter("click.risky_error")
    assert near_a_half(flagged) == pytest.approx(near_a_half(usual), abs=0.1)
    assert near_a_half(scored_with(within=["activity"]).filter("click.risky_error")) > 0.95


def test_the_papers_prior_changes_the_prior_and_not_link_sd(scored_with, usual):
    scored = scored_with(prior="paper")
    assert scored["click.link_sd"].equals(usual["click.link_sd"])
    assert scored["click.prior_variance"].mean() > 2 * usual["click.prior_variance"].mean()


def test_only_the_estimators_named_in_risky_raise_it(scored_with, usual):
    assert not usual["click.risky"].equals(usual["click.risky_error"])
    assert scored_with(risky=["error"])["click.risky"].equals(usual["click.risky_error"])
