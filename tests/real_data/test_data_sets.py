"""A new user's first steps on each real data set."""

import shutil
import tomllib
from pathlib import Path

import pytest

import hedgerank
from hedgerank.io.files import find_files

EXAMPLES = Path(__file__).parents[2] / "examples"
OFFICIAL = [
    "log_standard_4_08_to_4_21_pure.csv",
    "log_standard_4_22_to_5_08_pure.csv",
    "log_random_4_22_to_5_08_pure.csv",
    "user_features_pure.csv",
    "video_features_basic_pure.csv",
    "video_features_statistic_pure.csv",
]
EXCERPT = [
    "log_0425_0502.csv.gz",
    "log_0503_0505.csv.gz",
    "user_features_pure.csv.gz",
    "video_features_basic_pure.csv.gz",
]
DRAFTS = {  # what `init` is told, and the outcomes that must not become features
    "kuairand": (
        "log_0503_0505.csv.gz --users user_features_pure.csv.gz "
        "--items video_features_basic_pure.csv.gz",
        {"is_click", "is_like", "long_view", "play_time_ms", "profile_stay_time"},
    ),
    "movietweetings": (
        "ratings.dat --separator :: --columns user,film,rating,time --items movies.dat",
        {"rating"},
    ),
    "hillstrom": ("hillstrom.csv.gz", {"visit", "conversion", "spend"}),
    "open_bandit": ("bts_men.csv.gz --items item_context.csv", {"click", "propensity_score"}),
}


@pytest.mark.parametrize("names", [OFFICIAL, EXCERPT])
def test_the_kuairand_example_finds_exactly_its_files(names, tmp_path):
    for name in names:
        (tmp_path / name).touch()
    log = tomllib.loads((EXAMPLES / "kuairand" / "hedgerank.toml").read_text())["log"]
    found = [
        file.name for k in ("path", "users", "items") for file in find_files(tmp_path / log[k])
    ]
    assert found == [names[0], *(n for n in names if n.startswith(("user", "video_features_b")))]


@pytest.mark.parametrize("name", DRAFTS)
def test_a_drafted_config_fits_as_it_is(name, command, shared_data):
    words, outcomes = DRAFTS[name]
    shutil.copytree(shared_data / name, ".", dirs_exist_ok=True)
    command("init", *words.split())
    assert command.json("fit", "hedgerank.toml", "--out", "model")["rows"] >= 10_000
    model = hedgerank.load("model")
    assert not outcomes & set(model.config.feature_names)
    if name != "open_bandit":  # which has too few clicks to tell
        assert model.inspect()["learning"].tables["latest"]["auc"].drop_nans().max() > 0.58


def test_the_kuairand_example_learns_its_overlapping_files_once(command, shared_data):
    shutil.copytree(shared_data / "kuairand", ".", dirs_exist_ok=True)
    shutil.copy(EXAMPLES / "kuairand" / "hedgerank.toml", ".")
    command("fit", "hedgerank.toml", "--out", "model")
    assert "already learned" in command.error("evaluate", "model", EXCERPT[0])
    rows = command.json("evaluate", "model", EXCERPT[1])["tasks"]["metrics"]
    overall = {row["task"]: row for row in rows if row["slice"] == "all"}
    assert overall["click"]["auc"] > 0.72
    assert overall["like"]["auc"] > 0.8
    for task in ("click", "watch"):
        assert overall[task]["mean_prediction"] == pytest.approx(overall[task]["mean_label"], 0.05)
    learned = command.json("update", "model", EXCERPT[1])
    assert learned["rows"] == overall["click"]["rows"]
    assert learned["late_rows"] > 0
    assert not command.json("update", "model", *EXCERPT[:2])["changed"]
