"""Verdicts while a test runs, and at its end."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from benchmarks.ab_false_positives import DAY_MS, FIRST_MS, null_log
from hedgerank.experiments import ab

NOISE = np.random.default_rng(0).normal(10, 1, 700)


def fortnight(shift):
    """A hundred new users on each of 14 days, with the same noise in both arms."""
    return pl.DataFrame(
        {
            "arm": ["a"] * 700 + ["b"] * 700,
            "time": FIRST_MS + np.arange(1400) % 14 * DAY_MS,
            "y": np.r_[NOISE, NOISE + shift],
            "country": "DE",
        }
    )


def result(data, section="effects", **options):
    report = ab(data, arm="arm", control="a", metrics="y", by="country", **options)
    return report[section].tables[section].row(0, named=True)


@pytest.mark.parametrize("section", ["effects", "slices"])
@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"time": "time"}, "unclear"),
        ({"time": "time", "end": "2024-01-14"}, "unclear"),
        ({"time": "time", "final": True}, "higher"),
        ({}, "higher"),
    ],
)
def test_a_marginal_effect_gets_its_verdict_only_at_the_end(section, options, verdict):
    assert result(fortnight(0.14), section, **options)["verdict"] == verdict


def test_a_running_test_spends_the_days_share_of_alpha():
    row, share = result(fortnight(0.3), time="time"), 14 / (27 * 28)
    test = stats.ttest_ind(NOISE + 0.3, NOISE)
    assert row["verdict"] == "higher"
    assert row["p_adjusted"] == pytest.approx(test.pvalue / share)
    interval = test.confidence_interval(1 - 0.05 * share)
    assert (row["effect_low"], row["effect_high"]) == pytest.approx(interval)


def test_the_verdict_on_each_day_is_that_days_row_in_the_daily_table():
    log = null_log(0, users=2000).with_columns(pl.col("watch") * (1 + (pl.col("arm") == "b")))
    options = {"arm": "arm", "control": "a", "metrics": ["watch", "click/views"], "time": "time"}
    daily = ab(log, final=True, **options)["daily"].tables["daily"]
    assert daily.filter(metric="watch")["clear"].n_unique() == 2
    for (day,), rows in daily.group_by("day"):
        then = ab(log, end=day, **options)["effects"].tables["effects"]
        assert (then["verdict"] != "unclear").to_list() == rows["clear"].to_list()
        assert then["lift_low"].to_list() == pytest.approx(rows["lift_low"].to_list())


def test_breakout_can_be_clear_while_the_test_runs():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(400), 20)
    new = rng.random(len(user)) < np.where(user % 2, 0.8, 0.4)
    item = rng.integers(200, size=len(user)) + 200 * ~new
    log = pl.DataFrame({"user": user, "arm": user % 2, "item": item})
    log = log.with_columns(time=FIRST_MS + pl.col("user") % 28 * DAY_MS)
    options = {"item": "item", "new": "item < 200", "breakout_views": 12, "time": "time"}
    report = ab(log, arm="arm", control=0, metrics="breakout", **options)
    assert report["effects"].tables["effects"]["verdict"].item() == "higher"
