"""The signal on a team's own scores, whose true error is known, and on logs that say too little."""

import polars as pl
import pytest

import hedgerank
from hedgerank.core.errors import RefusedError
from hedgerank.signals.uncertainty.priors import RepeatsPrior

SHARED = 0.5**2  # the variance of what the logged score misses about an item


@pytest.fixture(scope="module")
def later(scored_log):
    return scored_log([6], rows=9000)


def item_variance(model, rows):
    return (model.score(rows)["click.item_link_sd"] ** 2).mean()


def concentration(model, rows):
    scored = model.score(rows)
    return (scored["click"] * (1 - scored["click"]) / scored["click.prior_variance"] - 1).median()


def test_evidence_finds_the_items_error_and_none_for_users(scores_model, later):
    scored = scores_model.score(later)
    assert item_variance(scores_model, later) == pytest.approx(SHARED, rel=0.3)
    assert (scored["click.link_sd"] ** 2 - scored["click.item_link_sd"] ** 2).mean() < 0.05


def test_the_audit_observes_the_true_variance_and_the_flags_are_even(scores_model, later):
    tables = scores_model.evaluate(later)["uncertainty"].tables
    observed = dict(tables["audit"].group_by("id").agg(pl.mean("observed")).rows())
    assert observed == pytest.approx({"item": SHARED, "user": 0}, abs=0.07)
    flags = tables["flags"].filter(pl.col("flag").is_in(["risky_error", "risky_prior_variance"]))
    assert flags["share"].is_between(0.03, 0.08).all()
    assert (flags["most_in_a_decile_of_p"] < 2 * flags["share"]).all()


def test_the_beta_head_ends_at_the_true_concentration_from_any_start(
    scores_model, fit_scores, scored_log, later, monkeypatch
):
    monkeypatch.setattr(RepeatsPrior, "start", 7.0)
    usual, other = (
        concentration(m, later) for m in (scores_model, fit_scores(scored_log(range(6))))
    )
    assert other == pytest.approx(usual, rel=0.25)
    assert usual == pytest.approx(1 / SHARED / 0.22, rel=0.4)


def test_duplicates_and_missing_ids_add_no_shared_error(fit_scores, scored_log, later):
    log = scored_log(range(6))
    user = pl.when(pl.col("user_id") > 100).then("user_id")
    off = pl.when(user.is_null()).then(pl.col("theirs") / 9).otherwise("theirs")
    model = fit_scores(pl.concat([log, log]).with_columns(user_id=user, theirs=off))
    curve = model.inspect()["uncertainty"].tables["evidence"].filter(id="user")
    assert curve["c"][0] < 0.05
    seen = model.scorer.snapshot.arrays["network/tables/uncertainty.click.seen/rows"]
    assert seen[0] == 0
    assert seen.max() < 100


def test_rows_without_a_score_or_a_label_are_passed_over(fit_scores, scored_log, later):
    row = pl.int_range(pl.len())
    holes = [pl.when(row % 7 > 0).then("theirs"), pl.when(row % 5 > 0).then("clicked")]
    model = fit_scores(scored_log(range(6)).with_columns(holes), quantile=0.8, risky=["error"])
    assert item_variance(model, later) == pytest.approx(SHARED, rel=0.4)
    assert model.score(later)["click.risky"].mean() == pytest.approx(0.2, abs=0.04)
    tracking = model.evaluate(later.with_columns(holes))["uncertainty"].tables["tracking"]
    assert tracking["pearson"].is_finite().sum() >= 4


def test_a_tiny_update_keeps_the_thresholds_right(scores_model, scored_log, later):
    model = hedgerank.Model(scores_model.scorer.snapshot)
    model.update(scored_log([7], rows=6), threads=1)
    assert 0.03 < model.score(later)["click.risky_error"].mean() < 0.08


def test_a_single_period_gives_no_number_and_refuses_a_policy_until_updated(fit_scores, scored_log):
    model, policy = (
        fit_scores(scored_log([0])),
        {"steps": [{"do": "deboost", "task": "click", "weight": 1}]},
    )
    tomorrow = scored_log([1])
    assert not [name for name in model.score(tomorrow).columns if name.startswith("click.")]
    assert "periods after the first" in model.evaluate(tomorrow)["uncertainty"].findings[0]
    with pytest.raises(RefusedError, match=r"click\.risky.*periods after the first"):
        model.rank(tomorrow, policy=policy)
    model.update(tomorrow, threads=1)
    assert len(model.rank(tomorrow, policy=policy)) == len(tomorrow)


@pytest.mark.parametrize(
    ("roles", "reason"), [(("time", "user", "item"), "0 items had several"), ((), "names no")]
)
def test_without_repeated_ids_only_the_critic_is_given(
    fit_scores, scored_log, later, roles, reason
):
    unique = pl.int_range(pl.len())
    model = fit_scores(scored_log(range(3)).with_columns(user_id=unique, item_id=unique), roles)
    given = [name for name in model.scorer.columns if name.startswith("click.")]
    assert given == ["click.error", "click.risky", "click.risky_error"]
    assert reason in model.scorer.left_out["click.prior_variance"]
    assert reason in " ".join(model.inspect()["uncertainty"].findings)
    assert model.evaluate(later)["uncertainty"].tables["tracking"]["pearson"].is_finite().all()
    step = {"do": "deboost", "task": "click", "weight": 1, "using": ["link_sd"]}
    with pytest.raises(RefusedError, match="risky_link_sd"):
        model.decider({"steps": [step]})


def test_a_log_with_only_items_and_no_time_has_the_items_evidence(fit_scores, scored_log, later):
    model = fit_scores(scored_log(range(6), rows=9000), ("item",), estimators=["link_sd"])
    scored = model.score(later)
    assert scored["click.link_sd"].equals(scored["click.item_link_sd"])
    assert item_variance(model, later) == pytest.approx(SHARED, rel=0.3)
