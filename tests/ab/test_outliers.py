"""Units that decide a comparison alone, and capping them."""

import math

import numpy as np
import polars as pl
import pytest

from hedgerank.core.outliers import outlier_limit
from hedgerank.experiments import ab

SPEND = np.random.default_rng(0).gamma(2, 5, 500)
PEOPLE = pl.DataFrame(
    {
        "user": [f"u{number}" for number in range(1000)],
        "arm": ["a"] * 500 + ["b"] * 500,
        "spend": np.r_[SPEND, 1.2 * SPEND],
        "shown": 10.0,
    }
)


def with_bots(*arms, spend=1e4, shown=10.0):
    users = [f"bot{number}" for number in range(len(arms))]
    bots = pl.DataFrame({"user": users, "arm": arms, "spend": spend, "shown": shown})
    return pl.concat([PEOPLE, bots])


def effects(data, **options):
    options = {"arm": "arm", "control": "a", "unit": "user", "metrics": "spend"} | options
    return ab(data, **options)["effects"]


def test_a_bot_comes_first_with_the_lift_without_it():
    section = effects(with_bots("a"))
    assert section.tables["effects"]["lift_pct"].item() < -50
    assert section.findings[0].startswith('One unit dominates spend: user "bot0". Without it')
    assert "is +20% instead of -" in section.findings[0]


@pytest.mark.parametrize("arms", ["aaa", "ab"])
def test_bots_neither_hide_nor_cancel_each_other(arms):
    first = effects(with_bots(*arms)).findings[0]
    assert first.startswith(f"{len(arms)} units dominate spend")
    assert "is +20% instead" in first


def test_a_crawler_is_found_in_the_denominator():
    first = effects(with_bots("b", spend=0.0, shown=1e5), metrics="spend/shown").findings[0]
    assert '"bot0"' in first
    assert "is +20% instead" in first


def test_a_row_that_is_a_unit_is_named_by_its_line(tmp_path):
    with_bots("a").write_csv(path := tmp_path / "users.csv")
    assert "users.csv, line 1002" in effects(path, unit=None).findings[0]


def test_an_outlier_that_changes_little_is_not_reported():
    assert effects(with_bots("a", spend=170.0)).findings[0].startswith('"b" raises spend')


def test_a_cap_winsorises_at_a_quantile_of_the_non_zero_totals():
    data = with_bots("a").with_columns(pl.col("spend") * (pl.col("spend") > 25))
    limit = data["spend"].filter(data["spend"] > 0).quantile(0.9, "lower")
    capped = effects(data, cap=0.9).tables["effects"].row(0, named=True)
    by_hand = effects(data.with_columns(pl.col("spend").clip(0, limit))).tables["effects"]
    assert capped == pytest.approx(by_hand.row(0, named=True))


def test_a_cap_limits_a_units_weight_in_a_ratio():
    section = effects(with_bots("b", spend=0.0, shown=1e5), metrics="spend/shown", cap=0.99)
    assert section.tables["effects"]["lift_pct"].item() == pytest.approx(20, abs=1)
    assert section.findings[0].startswith('"b" raises')


@pytest.mark.parametrize(
    ("count", "ordinary"), [(1, math.inf), (5, 4), (100, 90), (1000, 981), (10_000, 9900)]
)
def test_the_outlier_limit_is_five_times_a_large_ordinary_magnitude(count, ordinary):
    values = np.r_[-np.arange(1.0, count + 1), np.zeros(500), np.nan]
    assert outlier_limit(values) == 5 * ordinary
