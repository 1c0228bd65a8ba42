"""The signal on a team's own scores, whose true error is known, and on logs that say too little."""

import polars as pl
import pytest

import hedgerank
from hedgerank.core.errors import RefusedError
from hedgerank.signals.uncertainty.priors import RepeatsPrior

SHARED = 0.5**2  # the variance of what the logged score misses about an item
FROM_POSTERIORS = {"link_sd", "user_link_sd", "item_link_sd", "low", "high"}


@pytest.fixture(scope="module")
def later(scored_log):
    return scored_log([6], rows=9000)


def item_variance(model, rows):
    return (model.score(rows)["click.item_link_sd"] ** 2).mean()


def given_by(model):
    return {n.removeprefix("click.") for n in model.scorer.columns if n.startswith("click.")}


def concentration(model, rows):
    scored = model.score(rows)
    return (scored["click"] * (1 - scored["click"]) / scored["click.prior_variance"] - 1).median()


def test_the_variance_is_the_logged_scores_own_and_not_the_posteriors(scores_model, later):
    """The posteriors know these items well by now, but the logged score never improves."""
    assert item_variance(scores_model, later) == pytest.approx(SHARED, rel=0.3)
    assert (scores_model.score(later)["click.user_link_sd"] ** 2).mean() < 0.05


def test_the_interval_holds_the_truth_and_errs_wide_where_no_pairs_recur(scores_model, later):
    scored = scores_model.score(later)
    assert scored["click"].is_between(scored["click.low"], scored["click.high"]).all()
    assert scored["truth"].is_between(scored["click.low"], scored["click.high"]).mean() > 0.9
    assert (scored["click.link_sd"] ** 2).mean() < 3 * SHARED


def test_the_audit_warns_when_the_scores_get_worse(scores_model, scored_log, later):
    assert not scores_model.evaluate(later)["uncertainty"].warnings
    odd = pl.when(pl.col("item_id") % 2 == 0).then(pl.col("theirs") ** 4).otherwise("theirs")
    worse = scored_log([6], rows=30_000).with_columns(theirs=odd)
    (warning,) = scores_model.evaluate(worse)["uncertainty"].warnings
    assert "90% interval" in warning


def test_a_live_model_is_not_fooled_by_rows_that_learned_from_each_other(scored_log):
    config = {
        "log": {"time": "time", "user": "user_id", "item": "item_id"},
        "tasks": {"click": {"label": "clicked"}},
        "uncertainty": {"estimators": ["link_sd"]},
        "live": {},
    }
    renamed = pl.col("item_id") + 300 * (pl.col("time") // 86_400)  # each day's items are new
    log = scored_log(range(4), rows=12_000).with_columns(item_id=renamed)
    model = hedgerank.fit(config, log[:36_000], threads=1)
    assert item_variance(model, log[36_000:]) == pytest.approx(SHARED, rel=0.5)
    coverage = model.evaluate(log[36_000:])["uncertainty"].tables["coverage"]
    assert coverage.filter(id="item")["coverage"][0] == pytest.approx(0.9, abs=0.08)


def test_the_audit_observes_the_true_variance_and_the_flags_are_even(scores_model, later):
    tables = scores_model.evaluate(later)["uncertainty"].tables
    audit = tables["audit"].filter(pl.col("id").is_in(["user", "item"]))
    observed = dict(audit.group_by("id").agg(pl.mean("observed")).rows())
    assert tables["coverage"].filter(id="item")["coverage"][0] == pytest.approx(0.9, abs=0.06)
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
    parts = model.inspect()["uncertainty"].tables["variance"]
    assert parts.filter(part="user")["when_known"][0] < 0.05
    assert parts.filter(part="interaction")["when_known"][0] < 0.2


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


def test_a_single_period_gives_the_interval_but_no_flags_until_updated(fit_scores, scored_log):
    model, policy = (
        fit_scores(scored_log([0])),
        {"steps": [{"do": "deboost", "task": "click", "weight": 1}]},
    )
    tomorrow = scored_log([1])
    assert given_by(model) == FROM_POSTERIORS
    assert model.score(tomorrow)["click.link_sd"].is_between(0.1, 1.5).all()
    assert "periods after the first" in model.evaluate(tomorrow)["uncertainty"].findings[0]
    with pytest.raises(RefusedError, match=r"click\.risky.*after the first period"):
        model.rank(tomorrow, policy=policy)
    model.update(tomorrow, threads=1)
    assert len(model.rank(tomorrow, policy=policy)) == len(tomorrow)


@pytest.mark.parametrize(
    ("roles", "reason"), [(("time", "user", "item"), "0 items had several"), ((), "names no")]
)
def test_without_repeated_ids_only_the_prior_head_is_left_out(
    fit_scores, scored_log, later, roles, reason
):
    unique = pl.int_range(pl.len())
    model = fit_scores(scored_log(range(3)).with_columns(user_id=unique, item_id=unique), roles)
    assert set(model.scorer.left_out) == {"click.prior_variance", "click.risky_prior_variance"}
    assert reason in model.scorer.left_out["click.prior_variance"]
    assert reason in " ".join(model.inspect()["uncertainty"].findings)
    tracking = model.evaluate(later)["uncertainty"].tables["tracking"]
    assert tracking.filter(estimate="error")["pearson"].is_finite().all()
    step = {"do": "deboost", "task": "click", "weight": 1, "using": ["prior_variance"]}
    with pytest.raises(RefusedError, match="risky_prior_variance"):
        model.decider({"steps": [step]})


def test_a_log_with_only_items_and_no_time_has_the_items_evidence(fit_scores, scored_log, later):
    model = fit_scores(scored_log(range(6), rows=9000), ("item",), estimators=["link_sd"])
    assert given_by(model) >= FROM_POSTERIORS - {"user_link_sd"}
    assert item_variance(model, later) == pytest.approx(SHARED, rel=0.3)
