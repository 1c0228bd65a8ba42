import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tea_tasting as tt
from scipy import stats

from benchmarks.ab_false_positives import false_positives, null_log
from hedgerank.experiments import ab
from hedgerank.experiments.looks import share_of_alpha

HILLSTROM = Path(__file__).parents[3] / "shared" / "data" / "hillstrom" / "hillstrom.csv.gz"


def effects(data, metrics, **options):
    report = ab(data, arm="arm", control="a", metrics=metrics, **options)
    return report["effects"].tables["effects"].to_dicts()


def two_arms(a, b, **columns):
    arm = ["a"] * len(a) + ["b"] * len(b)
    return pl.DataFrame({"arm": arm, "y": np.concatenate([a, b]), **columns})


def width(row):
    return row["effect_high"] - row["effect_low"]


@pytest.mark.skipif(not HILLSTROM.exists(), reason="needs the Hillstrom data")
def test_hillstrom_lifts_and_intervals_agree_with_scipy():
    data, metrics = pl.read_csv(HILLSTROM), ["visit", "conversion", "spend"]
    table = ab(HILLSTROM, arm="segment", control="No E-Mail", metrics=metrics)["effects"].tables
    assert table["effects"].height == 6
    for row in table["effects"].to_dicts():
        a, b = (data.filter(segment=s)[row["metric"]].to_numpy() for s in ("No E-Mail", row["arm"]))
        welch = stats.ttest_ind(b, a, equal_var=False)
        assert row["p_value"] == pytest.approx(welch.pvalue, rel=1e-8, abs=0)
        assert (row["effect_low"], row["effect_high"]) == pytest.approx(welch.confidence_interval())
        relative = stats.ttest_ind(b / b.mean(), a / a.mean(), equal_var=False)
        bounds = b.mean() / a.mean() * np.exp([0, *relative.confidence_interval()])
        lifts = [row["lift_pct"], row["lift_low"], row["lift_high"]]
        assert lifts == pytest.approx(100 * (bounds - 1))


def test_means_and_ratios_are_by_unit_and_agree_with_tea_tasting():
    log = null_log(0, users=500)
    users = log.group_by("user", "arm").agg(pl.col("click", "watch").sum(), views=pl.len())
    theirs = tt.Experiment(
        variant="arm", mean=tt.Mean("watch"), ratio=tt.RatioOfMeans("click", "views")
    ).analyze(users)
    ours = effects(log, ["watch", "click/views"], unit="user")
    for row, other in zip(ours, theirs.values(), strict=True):
        assert (row["control"], row["p_value"], row["lift_low"] / 100) == pytest.approx(
            (other.control, other.pvalue, other.rel_effect_size_ci_lower)
        )


def test_a_a_tests_seldom_find_an_effect_even_when_looked_at_daily():
    rates = false_positives(15, users=600, share=0.5)
    assert rates["any verdict, final look"] <= 3 / 15
    assert rates["any range off zero, read every day"] <= 2 / 15
    assert rates["any verdict, read every day"] <= 1 / 15


def test_a_small_arm_with_no_conversions_by_chance_gets_no_verdict():
    (row,) = effects(two_arms(np.arange(9000) < 18, np.zeros(1000, bool)), "y")
    assert row["p_value"] < 0.001  # Welch's test sees no variance in the small arm
    assert row["verdict"] == "unclear"


def test_a_high_ppr_is_no_verdict():
    noise = np.random.default_rng(0).normal(10, 1, 200)
    (row,) = effects(two_arms(noise, noise + 0.12), "y")
    assert row["ppr"] == pytest.approx(1 - row["p_value"] / 2)
    assert row["ppr"] > 0.8
    assert row["verdict"] == "unclear"


@pytest.mark.parametrize(("correction", "factor"), [("holm", 3), ("fdr", 1.5), ("none", 1)])
def test_p_values_are_corrected_for_the_defined_comparisons(correction, factor):
    noise = np.random.default_rng(0).normal(10, 1, 200)
    data = two_arms(noise, noise + 0.25, flat=np.tile(noise, 2), never=np.zeros(400))
    first, *_ = effects(data, ["y", "y * 2", "flat", "never"], correction=correction)
    assert first["p_adjusted"] == pytest.approx(factor * first["p_value"])


def test_a_covariate_narrows_the_interval():
    rng = np.random.default_rng(0)
    past = rng.normal(10, 3, 2000)
    y = past + rng.normal(0, 1, 2000)
    data = two_arms(y[:1000], y[1000:] + 0.3, past=np.where(np.arange(2000) % 99, past, np.nan))
    (plain,), (cuped,) = effects(data, "y"), effects(data, "y", covariates={"y": "past"})
    assert width(cuped) < 0.4 * width(plain)
    x = data["past"].fill_nan(None).fill_null(strategy="mean").to_numpy()
    rest = data["y"].to_numpy() - stats.linregress(x, data["y"]).slope * x
    welch = stats.ttest_ind(rest[1000:], rest[:1000], equal_var=False)
    assert (cuped["effect_low"], cuped["effect_high"]) == pytest.approx(welch.confidence_interval())


def test_a_covariate_that_the_arms_changed_is_not_used():
    y = np.random.default_rng(0).normal(10, 1, 500)
    data = two_arms(y, y + 1).with_columns(later=pl.col("y").round())
    (row,) = effects(data, "y", covariates={"y": "later"})
    assert row["effect"] == pytest.approx(1)
    assert "No CUPED" in row["note"]


def test_a_covariate_that_gives_the_metric_away_is_not_used():
    y = np.random.default_rng(0).normal(10, 1, 500)
    (row,) = effects(two_arms(y, y + 1, past=np.tile(y, 2)), "y", covariates={"y": "past"})
    assert "gives the metric away" in row["note"]


def test_rows_before_the_start_are_covariates_and_not_results():
    log = null_log(0, users=2000)
    early = pl.col("time") < 1_704_672_000_000
    log = log.with_columns(arm=pl.when(~early).then("arm"))
    options = {"metrics": ["watch", "watch/views"], "unit": "user", "time": "time"}
    plain = effects(log.filter(~early), **options)
    cuped = effects(log, start="2024-01-08", **options)
    assert all(width(new) < width(old) for new, old in zip(cuped, plain, strict=True))
    joined = log.with_columns(past=pl.col("watch").filter(early).sum().over("user")).filter(~early)
    assert cuped[0] == pytest.approx(effects(joined, covariates={"watch": "past"}, **options)[0])


def test_the_daily_band_finds_a_real_effect_and_never_rewrites_the_past():
    log = null_log(0, users=2000).with_columns(pl.col("watch") * (1 + (pl.col("arm") == "b")))
    options = {"arm": "arm", "control": "a", "metrics": "watch", "unit": "user", "time": "time"}
    whole = ab(log, final=True, **options)
    early = ab(log.filter(pl.col("time") < 1_704_672_000_000), **options)
    daily, (final,) = whole["daily"].tables["daily"], whole["effects"].tables["effects"].to_dicts()
    assert early["daily"].tables["daily"]["lift_low"].to_list() == pytest.approx(
        daily["lift_low"][:7].to_list()
    )
    assert daily["lift_pct"][-1] == pytest.approx(final["lift_pct"])
    assert 0 < daily["lift_low"][-1] < final["lift_low"]
    assert "first clearly higher" in whole["daily"].findings[0]


def test_the_band_never_spends_more_than_alpha():
    assert 0.99 < sum(map(share_of_alpha, range(1, 10_000))) < 1


@pytest.mark.parametrize("centre", [0, 1e-9, -5])
def test_a_mean_near_or_below_zero_has_an_effect_but_no_lift_interval(centre):
    noise = np.tile([-1.0, 1.0], 100) + centre
    (row,) = effects(two_arms(noise, noise + 1), "y")
    assert (row["effect"], row["verdict"]) == (pytest.approx(1), "higher")
    assert math.isnan(row["lift_low"])
    assert "read the effect" in row["note"]
