"""`tune`: its pick against the platform's truth, its file, and when it keeps today's policy."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hedgerank.config.serving import Serving
from hedgerank.core.errors import ConfigError, RefusedError
from hedgerank.evaluation.tuning.objective import Guardrail
from hedgerank.evaluation.tuning.policy_file import policy_file
from hedgerank.evaluation.tuning.space import SearchSpace
from hedgerank.policy.policy import Policy
from hedgerank.server.deployment import Deployment

TODAY = {"click": 1.0}


def tune(video, log=None, **options):
    usual = {"maximize": "watch", "keep": "click >= -5%", "candidates": video.candidates}
    return video.model.tune(video.log if log is None else log, threads=1, **usual | options)


def shown(video, policy=None):
    """What a policy would show, with the truth about it."""
    ranked = video.model.rank(video.candidates, policy=policy, top=4, threads=1)
    return video.world.truth(ranked.with_columns(position=pl.col("rank") - 1))


def true_lift(video, policy, column):
    return 100 * (shown(video, policy)[column].sum() / shown(video)[column].sum() - 1)


@pytest.fixture(scope="module")
def tuning(video):
    return tune(video)


def test_the_pick_truly_gains_and_keeps_the_guardrail(video, tuning):
    assert tuning.changed
    assert tuning.policy.value.keys() == {"click", "watch"}
    lifts = tuning.report["pick"].tables["lifts"].rows_by_key("metric", named=True, unique=True)
    gain = true_lift(video, tuning.policy, "true_watch")
    assert gain > 5
    width = lifts["watch"]["high"] - lifts["watch"]["low"]  # about three standard errors
    assert lifts["watch"]["lift_pct"] == pytest.approx(gain, abs=width)
    assert true_lift(video, tuning.policy, "true_click") > -5
    assert lifts["click"]["low"] >= -5
    assert "keeps click >= -5%" in tuning.report.verdict.summary


def test_the_walk_ends_at_the_first_policy_that_the_log_cannot_vouch_for(tuning):
    curve = tuning.report["curve"].tables["curve"]
    assert curve["passed"].to_list() == (curve["low"] >= -5).cum_min().to_list()
    assert 1 < curve["passed"].sum() < len(curve)
    assert curve.filter("picked")["passed"].to_list() == [True]


def test_evaluate_finds_the_same_lift_for_the_pick(video, tuning):
    report = video.model.evaluate(video.log, policies=[tuning.policy], candidates=video.candidates)
    expected = tuning.report["pick"].tables["lifts"]["lift_pct"]
    assert report["policy.lift"].tables["lifts"]["lift_pct"].to_list() == pytest.approx(expected)


def test_exposure_can_be_pushed_beyond_todays_at_a_cost_in_the_goal(video):
    short = pl.col("duration_ms") < 15_000
    level = round(shown(video).select(short.mean()).item() + 0.05, 2)
    tuning = tune(video, maximize="click", keep=[f"(duration_ms < 15000) >= {level}"])
    assert level <= shown(video, tuning.policy).select(short.mean()).item() < level + 0.05


def test_a_steps_settings_are_tuned_and_rules_and_fixed_terms_stay(video):
    steps = [
        {"do": "boost", "signal": "duration_ms", "above": 30_000.0, "weight": 1e-5},
        {"do": "drop", "where": "duration_ms < 4000", "when": {"source": "fresh"}},
    ]
    today = Policy.read({"value": TODAY, "steps": steps})
    tuning = tune(video, maximize="click", keep=(), policy=today, fixed="click")
    assert tuning.policy.value == TODAY
    assert tuning.policy.steps[0].weight < 1e-5
    assert tuning.policy.steps[1] == today.steps[1]
    written = tomllib.loads(tuning.toml)
    assert Policy.read(written) == tuning.policy
    assert Policy.read(written["serving"]["arms"]["today"]) == today


def test_an_explored_task_keeps_its_weight():
    today = Policy.read(
        {"value": TODAY, "steps": [{"do": "explore", "task": "click", "weight": 1}]}
    )
    columns = dict(zip(["click", "watch"], np.random.default_rng(0).random((2, 40)), strict=True))
    space = SearchSpace(today, [("watch", 1), ("click", 1)], (), columns, np.arange(40) // 4)
    boldest = space.policy(np.ones(len(space)))
    assert (boldest.value["click"], boldest.steps) == (1, today.steps)
    assert boldest.value["watch"] > 1


def test_a_test_that_is_running_stays_when_nothing_changes(video):
    running = {"serving": {"arms": {"old": {}, "new": {"policy": {"value": {"watch": 1.0}}}}}}
    written = tomllib.loads(tune(video, video.log.head(40), policy=running).toml)
    assert Serving.parse(written["serving"], "") == Serving.parse(running["serving"], "")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda v: {"log": v.log.head(400)}, "effective sample size"),
        (lambda v: {"log": v.log.with_columns(propensity=1)}, "as `shuffle` in [serving] does"),
        (lambda v: {"log": v.log.with_columns(is_click=None)}, 'no labels for "click"'),
        (lambda v: {"keep": "click >= +5%"}, 'cannot vouch for "click >= +5%"'),
        (lambda v: {"maximize": "click"}, "no other weights do better"),
    ],
)
def test_a_log_that_supports_no_change_keeps_todays_policy_and_says_why(video, change, reason):
    tuning = tune(video, **change(video))
    assert (tuning.changed, tuning.pick, tuning.policy.value) == (False, None, TODAY)
    assert reason in tuning.report.verdict.summary
    assert tomllib.loads(tuning.toml) == {"policy": {"value": TODAY}}


def test_a_gain_that_only_the_model_believes_in_is_not_taken(video):
    noise = video.log["play_time_ms"].shuffle(seed=0)
    tuning = tune(video, video.log.with_columns(noise))
    assert not tuning.changed
    assert "is clearly better" in tuning.report.verdict.summary


def test_without_propensities_the_pick_is_only_put_on_trial(video):
    tuning = tune(video, candidates=None)
    assert (tuning.changed, tuning.policy.value) == (False, TODAY)
    arms = Deployment(video.model.scorer, tomllib.loads(tuning.toml)).serving.arms
    assert (arms["tuned"].share, arms["tuned"].policy) == (0.1, tuning.pick)
    assert arms["today"].policy.value == TODAY
    assert "`shuffle = 0.02`" in tuning.report.verdict.warnings[0]


def test_the_command_writes_a_file_that_keeps_the_servers_settings(video, tuning, command):
    video.model.save("model")
    video.log.write_parquet("log.parquet")
    video.candidates.write_parquet("candidates.parquet")
    Path("live.toml").write_text("[serving]\nshuffle = 0.02\n")
    words = ["tune", "model", "log.parquet", "--candidates", "candidates.parquet"]
    words += ["--maximize", "watch", "--keep", "click >= -5%", "--policy", "live.toml"]
    assert "live.toml exists" in command.error(*words, "--out", "live.toml")
    assert command.json(*words, "--out", "new.toml")["changed"]
    assert "serve model --policy 'my pick.toml'" in command(*words, "--out", "my pick.toml")
    serving = Deployment(video.model.scorer, tomllib.loads(Path("new.toml").read_text())).serving
    assert serving.shuffle == 0.02
    assert serving.arms["tuned"].policy == Policy.read("new.toml") == tuning.policy
    assert serving.arms["today"].policy.value == TODAY


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("click>=-1%", ("click", 1, -1, True)),
        (" click ≥ \N{MINUS SIGN}0.5 % ", ("click", 1, -0.5, True)),
        ("duration_ms <= 0%", ("duration_ms", -1, 0, True)),
        ("item.age <= 3 >= .1", ("item.age <= 3", 1, 0.1, False)),
    ],
)
def test_a_guardrail_is_read_from_its_last_comparison(text, parsed):
    guardrail = Guardrail.parse(text)
    assert tuple(vars(guardrail).values()) == parsed
    assert Guardrail.parse(str(guardrail)) == guardrail


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"maximize": None}, "Name one goal"),
        ({"maximize": "wacth"}, 'mean "watch"'),
        ({"maximize": "is_click"}, 'Name its task, such as "click"'),
        ({"maximize": "click * duration_ms"}, "the model's own belief"),
        ({"keep": "click"}, "is no guardrail"),
        (
            {"keep": "ad <= 0.1", "policy": {"steps": [{"do": "limit", "by": "ad", "at_most": 2}]}},
            'step 1 .limit.: "ad" must be a categorical',
        ),
        ({"keep": "click >= 1%"}, "needs a sign"),
        ({"keep": "click >= -1"}, "a change in percent"),
        ({"fixed": "step1"}, "is no term or step"),
        ({"policy": {"polcy": {"value": TODAY}, "serving": {}}}, 'unknown key "polcy"'),
    ],
)
def test_an_objective_that_makes_no_sense_is_named(video, options, message):
    with pytest.raises(ConfigError, match=message):
        tune(video, **options)


def test_learned_rows_are_refused(base_model, past):
    with pytest.raises(RefusedError, match="already learned"):
        base_model.tune(past, maximize="watch")


def test_any_name_survives_the_file_and_the_server_refuses_one_that_it_cannot_read(video):
    name = 'a"b\\c\n[serving]'
    pin = {"do": "pin", "where": "source = 'it''s'", "at": 1}
    today, pick = (Policy.read({"value": {"click": w}, "steps": [pin]}) for w in (1, 2))
    written = tomllib.loads(policy_file(today, pick, Serving(also_log=[name]), vouched=True))
    assert (Policy.read(written), written["serving"]["also_log"]) == (pick, [name])
    with pytest.raises(ConfigError, match="cannot read the field"):
        Deployment(video.model.scorer, written)
