import json
import math

import cyclopts
import numpy as np
import polars as pl
import pytest

from benchmarks.ab_false_positives import null_log
from hedgerank.cli.ab import ab as command
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.experiments import ab

TABLE = pl.DataFrame(
    {"user": range(400), "arm": ["a", "b"] * 200, "y": np.random.default_rng(0).gamma(2, size=400)}
)


def run(data=TABLE, **options):
    return ab(data, **{"arm": "arm", "control": "a", "metrics": "y"} | options)


def first(report):
    return report["effects"].tables["effects"].row(0, named=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"control": "c"}, DataError, 'control "c" is not in column "arm". Choose from: a, b'),
        ({"shares": {"a": 1, "b": 1, "c": 1}}, DataError, 'Arm "c" is empty'),
        ({"data": TABLE.filter(arm="a")}, DataError, "Every row has the control"),
        ({"data": TABLE.clear()}, DataError, "no rows"),
        ({"arm": "user"}, DataError, "over 200 values"),
        ({"unit": "users"}, DataError, 'Did you mean "user"'),
        ({"metrics": "hlt"}, DataError, 'Did you mean "hlt7"'),
        ({"by": "user"}, DataError, "too many to slice by"),
        ({"metrics": "hlt7"}, ConfigError, "needs unit and time"),
        ({"metrics": []}, ConfigError, "at least one metric"),
        ({"shares": {"a": 1}}, ConfigError, 'Arm "b" has no share'),
        ({"shares": {"a": 1, "b": 0}}, ConfigError, "above zero"),
        ({"covariates": {"z": "y"}}, ConfigError, 'no metric "z"'),
        ({"cap": 99}, ConfigError, "cap is a quantile"),
        ({"by": "activity"}, DataError, "include their rows and give --start"),
        ({"alpha": 5}, ConfigError, "between 0 and 1"),
        ({"start": "May"}, ConfigError, "start must be a day"),
        ({"timezone": "Asia/Tokio"}, ConfigError, "Asia/Tokyo"),
        ({"timezone": "PST"}, ConfigError, "America/New_York"),
        ({"metrics": ["views,sessions"]}, ConfigError, "no commas"),
        ({"share": {}}, ConfigError, 'Did you mean "shares"'),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        run(**options)


@pytest.mark.parametrize("metric", ["y", "y/user", "y/views"])
@pytest.mark.parametrize("hole", [None, math.nan, math.inf])
def test_missing_values_are_counted_and_left_out(metric, hole):
    kept = pl.col("user") >= 200
    report = run(TABLE.with_columns(y=pl.when(kept).then("y").otherwise(hole)), metrics=metric)
    assert first(report) == pytest.approx(first(run(TABLE.filter(kept), metrics=metric)))
    assert report["data"].tables["missing"]["rows"].to_list() == [100, 100]


def test_rows_with_no_unit_or_arm_are_counted_and_left_out():
    strays = pl.DataFrame({"user": [None, 900, 901], "arm": ["a", "NA", None], "y": 1e9})
    report = run([TABLE, strays], unit="user")
    assert first(report) == first(run(unit="user"))
    assert "no unit: 1 rows. Left out for having no arm: 2" in " ".join(report["data"].findings)


@pytest.mark.parametrize(
    ("metric", "reason"),
    [
        ("y * 0", "Zero throughout both arms"),
        ("y/y", "does not vary"),
        ("y/(y * 0)", 'denominator is zero in arm "a"'),
        ("CASE WHEN arm = 'a' THEN y END", 'Arm "b" has fewer than two units'),
    ],
)
def test_an_undefined_statistic_is_nan_with_its_reason(metric, reason):
    row = first(run(metrics=metric))
    assert math.isnan(row["p_value"])
    assert row["verdict"] == "undefined"
    assert reason in row["note"]


@pytest.mark.parametrize(
    ("labels", "control"),
    [([0, 1], "0"), ([0.0, 1.0], 0), ([False, True], False), (["None", "b"], "None")],
)
def test_the_control_is_found_however_it_is_typed(labels, control):
    report = run(TABLE.with_columns(arm=pl.Series(labels * 200)).to_pandas(), control=control)
    assert first(report)["lift_pct"] == pytest.approx(first(run())["lift_pct"])


def test_a_sample_ratio_mismatch_comes_first_and_withholds_verdicts():
    uneven = TABLE.filter((pl.col("arm") == "a") | (pl.col("user") < 100))
    assert run(uneven)["effects"].findings[0].startswith("Sample ratio mismatch")
    assert first(run(uneven, shares={"a": 1, "b": 1}))["verdict"] == "invalid"
    assert "agree with the planned" in run(uneven, shares={"a": 80, "b": 20})["data"].findings[0]


def test_the_command_prints_json_or_tables_and_writes_a_page(tmp_path, capsys):
    null_log(0, users=200).write_csv(log := tmp_path / "log.csv")
    app = cyclopts.App(default_command=command, result_action="return_value")
    flags = f"{log} --arm arm --control a --unit user --metric watch --metric click/views".split()
    app([*flags, "--share", "a=1", "b=1", "--time", "time", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert [row["metric"] for row in printed["effects"]["effects"]] == ["watch", "click/views"]
    assert printed["daily"]["daily"][0]["day"] == "2024-01-01"
    app([*flags, "--time", "time", "--final", "--cap", "0.99", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert "one look at the planned end" in printed["effects"]["findings"][-1]
    assert "capped at the 0.99 quantile" in printed["data"]["findings"][-1]
    app([*flags, "--report", str(page := tmp_path / "report.html")])
    assert "lift_pct" in capsys.readouterr().out
    assert "Lift over the control" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("metric", ["100*y/n", "y/n*100", "y/NULLIF(n,0)", "COALESCE(y/n,0)"])
def test_a_division_that_may_be_a_ratio_of_sums_or_a_sum_of_ratios_is_refused(metric):
    with pytest.raises(ConfigError, match="can be read in two ways"):
        run(TABLE.with_columns(n=2), unit="user", metrics=metric)


@pytest.mark.parametrize(
    ("metric", "factor"), [("(100*y)/n", 50), ("(y/n)", 1), ("y / 2", 1), ("y / (2*2)", 0.5)]
)
def test_brackets_say_which_division_is_meant(metric, factor):
    twice = pl.concat([TABLE, TABLE]).with_columns(n=2)
    found = first(run(twice, unit="user", metrics=metric))["control"]
    assert found == pytest.approx(factor * first(run())["control"])


def test_a_row_dated_long_after_the_others_does_not_prolong_the_test():
    log = pl.concat([TABLE.with_columns(time=pl.lit(f"2024-05-0{day}")) for day in (1, 2, 3)])
    options = {"unit": "user", "time": "time", "metrics": "hlt7"}
    report = run(pl.concat([log, TABLE.head(1).with_columns(time=pl.lit("2025-05-01"))]), **options)
    assert first(report)["control"] == 3
    assert "ends on 2024-05-03: 1 rows" in report["data"].findings[1]
    assert first(run(log, **options, end="2024-05-02"))["control"] == 2
