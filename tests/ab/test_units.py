"""Which column is the unit, and units that are in several arms."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.ab_false_positives import null_log
from hedgerank.core.errors import DataError
from hedgerank.experiments import ab

LOG = null_log(0, users=400)
USERS = LOG.group_by("user", "arm").agg(pl.sum("watch")).sort("user")


def run(data, **options):
    return ab(data, **{"arm": "arm", "control": "a", "metrics": "watch"} | options)


def effects(data, **options):
    return run(data, **options)["effects"].tables["effects"]


@pytest.mark.parametrize("name", ["user", "user_id", "userId", "User ID", "uid", "customer_id"])
def test_a_user_id_that_repeats_is_the_unit(name):
    report = run(LOG.rename({"user": name}))
    assert_frame_equal(report["effects"].tables["effects"], effects(USERS))
    assert f'"{name}" was taken as the randomised unit' in report["data"].findings[1]


def test_a_user_id_that_repeats_only_across_files_is_the_unit():
    assert effects([USERS, USERS])["units"].item() == 400


def test_the_detected_unit_serves_the_options_that_need_one():
    options = {"metrics": "hlt7", "time": "time", "start": "2024-01-08"}
    assert_frame_equal(effects(LOG, **options), effects(LOG, unit="user", **options))


@pytest.mark.parametrize("name", ["device", "Kunde"])
def test_rows_grouped_by_a_column_of_another_name_are_refused(name, tmp_path):
    log = LOG.rename({"user": name})
    for arm in "ab":
        log.filter(arm=arm).write_csv(tmp_path / f"{arm}.csv")
    for data in (log, tmp_path):
        with pytest.raises(DataError, match=f'--unit "{name}"'):
            run(data)


def test_columns_that_are_no_units_leave_each_row_a_unit():
    rng = np.random.default_rng(0)
    table = USERS.with_columns(
        client=rng.choice(["ios", "android"], 400),
        item=rng.integers(60, size=400),
        price=rng.integers(40, size=400) + np.where(USERS["arm"] == "a", 0.49, 0.99),
        model_version=pl.col("arm") + "1",
        tags=pl.lit(["x"]),
        waited=pl.duration(seconds=1),
    )
    assert_frame_equal(effects(table), effects(USERS))


def test_rows_that_were_randomised_one_by_one_can_be_named_as_the_unit():
    log = LOG.with_columns(arm=np.random.default_rng(0).choice(["a", "b"], len(LOG)))
    with pytest.raises(DataError, match=r"in several arms.*\(row, if each row was\)"):
        run(log)
    assert effects(log, unit="row")["units"].item() == len(log)


def crossed(units):
    """The users, the first of whom also have a row in the other arm."""
    again = USERS.head(units).with_columns(pl.col("arm").replace({"a": "b", "b": "a"}))
    return pl.concat([USERS, again])


def test_a_few_units_in_both_arms_are_left_out_and_counted():
    report = run(crossed(3), unit="user")
    assert_frame_equal(report["effects"].tables["effects"], effects(USERS.slice(3)))
    assert "in several arms: 3 of the units, with 6 rows" in report["data"].findings[1]


def test_many_units_in_both_arms_are_refused():
    with pytest.raises(DataError, match="20 in all are in several arms"):
        run(crossed(20), unit="user")


def test_units_in_both_arms_are_measured_against_the_smaller_arm():
    small = USERS.with_columns(
        arm=pl.when(pl.col("user") < 10).then(pl.lit("b")).otherwise(pl.lit("a"))
    )
    with pytest.raises(DataError, match=r"20\.0% of arm .b"):
        run([small, small.head(2).with_columns(arm=pl.lit("a"))], unit="user")


@pytest.mark.parametrize("spelling", ["A", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_an_arm_in_two_spellings_is_not_taken_for_two_arms(spelling):
    stray = pl.DataFrame({"user": 900, "arm": spelling, "watch": 1.0})
    with pytest.raises(DataError, match=f'has both "a" and "{spelling}"'):
        run([USERS, stray])


def test_a_unit_in_two_arms_is_named_with_its_line(tmp_path):
    (path := tmp_path / "log.csv").write_text("user,arm,watch\n7,a,1\n8,b,2\n7.0,b,3\n")
    with pytest.raises(DataError, match=r'line 4: unit "7.0" is in arm "b" here and in arm "a"'):
        run(path, unit="user")
