from pathlib import Path

import polars as pl
import pytest

import hedgerank
from hedgerank.simulation import SearchPage


def test_from_a_raw_log_to_a_ranking(command):
    command("init", "log.csv", "--out", "drafts/draft.toml")
    assert "Learned 3,000 rows in 6 periods" in command(
        "fit", "drafts/draft.toml", "--out", "model"
    )
    assert "AUC" in command("evaluate", "model", "today.csv", "--report", "report.html")
    assert "<html" in Path("report.html").read_text()
    command("rank", "model", "today.csv", "--out", "ranked.csv", "--top", 1)
    assert len(pl.read_csv("ranked.csv")) == 100
    assert not {"clicked", "seconds", "rating"} & set(hedgerank.load("model").config.feature_names)


def test_the_commands_give_what_python_does(command, base_model, today, same_state):
    command("fit", "hedgerank.toml", "--out", "model")
    same_state(hedgerank.load("model"), base_model)
    assert command.json("score", "model", "today.csv", "--out", "s.parquet")["out"] == "s.parquet"
    assert pl.read_parquet("s.parquet")["watch"].equals(base_model.score(today)["watch"])
    evaluated = command.json("evaluate", "model", "today.csv")
    assert evaluated == base_model.evaluate(today).to_dict()
    assert command.json("inspect", "model")["model"]["summary"][0]["rows"] == 3000
    assert "2024-01-06" in command("inspect", "model")


def test_update_twice_then_roll_back_and_update_again(command, model_folder, base_model):
    first = command.json("update", model_folder, "today.csv")
    assert (first["rows"], first["changed"]) == (500, True)
    again = command("update", model_folder, "today.csv")
    assert "Skipped 500 rows" in again
    assert f"is unchanged, at version {first['version']}" in again
    assert command.json("rollback", model_folder) == {"version": base_model.version}
    assert command.json("update", model_folder, "today.csv")["version"] == first["version"]


def test_a_refusal_names_the_flag_that_goes_on(command, model_folder, today):
    today.with_columns(clicked=1 - pl.col("clicked")).write_csv("inverted.csv")
    assert "--force" in command.error("update", model_folder, "inverted.csv")
    assert command.json("update", model_folder, "inverted.csv", "--force")["rows"] == 500
    assert "--redelivered skip" in command.error("update", model_folder, "today.csv")
    skipped = command.json("update", model_folder, "today.csv", "--redelivered", "skip")
    assert skipped["skipped_rows"] == 500


@pytest.mark.parametrize("header", ["", "[policy]\n"])
def test_rank_explains_another_policy(command, model_folder, header):
    Path("policy.toml").write_text(header + "value = { click = 2, length = -1 }")
    words = ["today.csv", "--out", "r.parquet", "--policy", "policy.toml", "--explain"]
    command("rank", model_folder, *words)
    ranked = pl.read_parquet("r.parquet")
    assert (ranked["value.click"] == 2 * ranked["click"]).all()
    assert (ranked["score"] == ranked["value.click"] - ranked["length"].cast(float)).all()


def test_inspect_promises_no_learning_curve_to_a_model_without_tasks(command):
    uplift = {"shown": "is_shown", "propensity": "propensity", "reward": "purchased"}
    config = {"features": {"categorical": ["slot"]}, "uplift": uplift}
    hedgerank.fit(config, SearchPage(withheld=0.3).log(1).head(2000)).save("model")
    assert {"uplift", "learning"} & set(command.json("inspect", "model")) == {"uplift"}
