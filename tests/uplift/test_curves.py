import numpy as np
import polars as pl
import pytest

from hedgerank.signals.uplift.curves import gain_by_group, qini, uplift_by_decile
from hedgerank.signals.uplift.evidence import Evidence
from hedgerank.simulation.trial import trial


def evidence(log, propensity=0.5, **options):
    return Evidence.of(log["is_shown"], log["reward"], propensity, **options)


def test_shuffling_tied_scores_changes_nothing():
    log = trial(5000).with_columns(score=pl.col("x2").round()).sort("reward", "is_shown")
    logs = log, log.sample(fraction=1, shuffle=True, seed=0)
    first, second = (qini(rows["score"], evidence(rows)) for rows in logs)
    assert first.coefficient == pytest.approx(second.coefficient, abs=1e-12)
    np.testing.assert_allclose(first.curve, second.curve, atol=1e-12)
    deciles = [uplift_by_decile(rows["score"], evidence(rows)).drop("note") for rows in logs]
    np.testing.assert_allclose(*deciles, atol=1e-12)
    assert qini(np.zeros(5000), evidence(log)).coefficient == 0


def test_with_no_overall_effect_the_coefficient_is_still_the_area():
    result = qini([1, 1, -1, -1], Evidence.of([1, 0, 1, 0], [1, 0, 0, 1], 0.5), points=2)
    assert result.curve.rows() == [(0, 0, 0), (0.5, 0.5, 0), (1, 0, 0)]
    assert result.coefficient == 0.25


def test_propensities_that_follow_the_reward_do_not_bias_the_curves():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200_000)
    chance = 0.6 + 0.35 * x
    shown = rng.random(len(x)) < chance
    known = Evidence.of(shown, 2 * x + shown * x + rng.normal(size=len(x)), chance)
    result, deciles = qini(x, known), uplift_by_decile(x, known, alpha=0.001)
    share = result.curve["share"].to_numpy()
    np.testing.assert_allclose(result.curve["gain"], share * (1 - share), atol=0.03)
    assert result.coefficient == pytest.approx(1 / 6, abs=0.01)
    assert deciles["rows"].to_list() == [20_000] * 10
    assert deciles["predicted"].is_between(deciles["low"], deciles["high"]).all()


def test_gain_intervals_cover_the_truth_when_users_are_randomised():
    covered = {"users": 0, "rows": 0}
    for seed in range(200):
        log = trial(6000, users=150, seed=seed)
        truth = -np.minimum(log["true_uplift"].to_numpy(), 0).mean()
        for name, units in (("users", log["user_id"]), ("rows", None)):
            row = gain_by_group(log["true_uplift"] < 0, evidence(log, units=units))
            covered[name] += row["low"].item() < truth < row["high"].item()
    assert covered["users"] >= 0.92 * 200
    assert covered["rows"] < 0.85 * 200


def test_each_group_gets_its_share_and_gain_or_a_reason():
    known = Evidence.of([1, 0, 1, 1, 0, 1, 1], [0, 1, 1, 1, 1, 1, 1], [0.5] * 6 + [1], expected=0)
    table = gain_by_group([1, 1, 0, 0, 0, 1, 1], known, groups=list("aaaabcd")).fill_nan(None)
    assert table["share"].to_list() == [0.5, 0, 1, None]
    assert table["gain"].to_list() == [0.5, 0, None, None]
    assert table["unused"].to_list() == [0, 0, 0, 1]
    assert table["note"].is_null().to_list() == [True, True, False, False]


@pytest.mark.parametrize(
    ("propensity", "words"), [(0.5, "either arm has a reward"), ([1, 0], "No row was randomised")]
)
def test_an_undefined_coefficient_is_nan_with_its_reason(propensity, words):
    known = Evidence.of([1, 0], [0, 0], propensity)
    result = qini([1, 2], known)
    assert np.isnan(result.coefficient)
    assert words in result.note
    assert uplift_by_decile([1, 2], known)["observed"].cast(float).is_nan().all()
