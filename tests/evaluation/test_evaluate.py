import json

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import hedgerank
from hedgerank import RefusedError
from hedgerank.evaluation import sampling

ROW = pl.int_range(pl.len())


def measured(report, task="click", part="all"):
    return report["tasks"].tables["metrics"].filter(task=task, slice=part).row(0, named=True)


def test_every_slice_is_measured_on_its_own_rows(base_model, past, today):
    log = today.with_columns(
        item_id=pl.col("item_id") + 100 * (ROW % 4 == 0),
        user_id=pl.when(ROW < 100).then(pl.col("user_id") + "x").otherwise("user_id"),
    )
    report, scored = base_model.evaluate(log), base_model.score(log)
    slices = {
        "all": scored,
        "low activity": scored.filter(activity="low"),
        "high activity": scored.filter(activity="high"),
        "new users": scored.join(past, on="user_id", how="anti"),
        "new items": scored.filter(pl.col("item_id") >= 100),
    }
    for name, rows in slices.items():
        click, watch = measured(report, "click", name), measured(report, "watch", name)
        assert click["rows"] == len(rows)
        assert [click["auc"], click["log_loss"], watch["mae"], watch["rmse"]] == pytest.approx(
            [
                metrics.roc_auc_score(rows["clicked"], rows["click"]),
                metrics.log_loss(rows["clicked"], rows["click"]),
                metrics.mean_absolute_error(rows["seconds"], rows["watch"]),
                metrics.root_mean_squared_error(rows["seconds"], rows["watch"]),
            ],
            rel=1e-5,
        )
    lists = [r for r in scored.partition_by("request_id") if r["clicked"].sum()]
    ndcg = np.mean([metrics.ndcg_score([r["clicked"]], [r["click"]]) for r in lists])
    assert measured(report)["ndcg"] == pytest.approx(ndcg)


def test_own_scores_are_measured_with_weights_where_they_were_logged(past, today):
    config = {
        "log": {"time": "time", "weight": "seconds"},
        "tasks": {"click": {"label": "clicked", "prediction": "chance"}},
    }
    log = today.with_columns(pl.when(ROW >= 100).then("chance"))
    row, rest = measured(hedgerank.fit(config, past).evaluate(log)), today.tail(400)
    expected = metrics.roc_auc_score(rest["clicked"], rest["chance"], sample_weight=rest["seconds"])
    assert (row["rows"], row["auc"]) == pytest.approx((400, expected))


@pytest.mark.filterwarnings("error")
def test_with_one_positive_in_a_thousand_users_are_skipped_and_counted(base_model, impressions):
    log = impressions([6], 1000).with_columns(clicked=ROW == 3)
    row = measured(base_model.evaluate(log))
    assert row["users_skipped"] == log["user_id"].n_unique() - 1
    assert row["lists_skipped"] == 199
    assert 0 <= row["user_auc"] <= 1


@pytest.mark.filterwarnings("error")
def test_an_undefined_metric_is_nan_with_its_reason(base_model, today):
    report = base_model.evaluate(today.with_columns(clicked=0, seconds=None))
    assert np.isnan(measured(report)["auc"])
    assert "AUC needs both classes" in measured(report)["note"]
    assert "watch has no labels here, so it is not measured." in report["tasks"].findings
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert plain["tasks"]["metrics"][0]["auc"] is None


LEARNED = {
    "all": lambda past, today: past,
    "a sample": lambda past, today: past.sample(60, seed=0),
    "one row": lambda past, today: past.tail(1),
    "among new rows": lambda past, today: pl.concat([today, past.tail(50)]),
    "with other labels": lambda past, today: past.with_columns(clicked=1 - pl.col("clicked")),
}


@pytest.mark.parametrize("rows", LEARNED)
def test_learned_rows_are_no_test(base_model, past, today, rows):
    with pytest.raises(RefusedError, match="already learned"):
        base_model.evaluate(LEARNED[rows](past, today))


def test_learned_rows_are_recognised_without_a_time(configure, past, today):
    model = hedgerank.fit(configure(log={"time": None}), past)
    with pytest.raises(RefusedError, match="already learned"):
        model.evaluate(past.head(1000))
    assert measured(model.evaluate(today))["rows"] == 500


def test_unlearned_rows_of_a_learned_day_are_measured_with_a_warning(
    base_model, impressions, today
):
    report = base_model.evaluate([today, impressions([5], 50, seed=1)])
    assert report["tasks"].findings[-1].startswith("50 of 550 rows lie in or before periods")


def test_a_huge_log_is_sampled_by_whole_users(base_model, today, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 300)
    report = base_model.evaluate(today.with_columns(user_id=ROW // 10))
    rows = measured(report)["rows"]
    assert 100 < rows <= 300
    assert rows % 10 == 0
    assert f"{rows} of 500 rows" in report["tasks"].findings[-1]


def test_inspect_tells_what_was_learned(base_model, past):
    report = base_model.inspect()
    summary = report["model"].tables["summary"].row(0, named=True)
    assert (summary["rows"], summary["periods"], summary["last_period"]) == (3000, 6, "2024-01-06")
    values = dict(report["features"].tables["features"].select("feature", "values").rows())
    assert (values["user_id"], values["author"]) == (past["user_id"].n_unique(), 6)
    assert report["learning"].tables["curve"]["period"].min() == "2024-01-02"
