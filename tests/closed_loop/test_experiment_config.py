import re

import pytest

import hedgerank
from hedgerank.core.errors import ConfigError
from hedgerank.simulation.experiment import Experiment, shipped

ARMS = {"old": {}, "new": {"policy": {"value": {"like": 1.0}}}}
SWEEP = {"arm": "new", "setting": "watch", "values": [0, 0.5]}
TINY = {"options": {"users": 50, "items": 50}, "warm_up": 1, "arms": ARMS}


@pytest.mark.parametrize("name", shipped())
def test_each_shipped_experiment_has_arms_that_differ(name):
    arms = Experiment.read(name).ready_arms().values()
    distinct = {(arm.config.model_dump_json(), arm.policy.model_dump_json()) for arm in arms}
    assert len(distinct) == len(arms) > 1


def test_the_command_lists_experiments_and_prints_one_that_runs_from_anywhere(command, tmp_path):
    assert list(command.json("simulate")) == list(shipped())
    (tmp_path / "mine.toml").write_text(command("simulate", "length", "--show"))
    assert Experiment.read("mine.toml") == Experiment.read("length")
    assert 'Did you mean "length"?' in command.error("simulate", "lenght")


def test_an_arm_changes_only_the_keys_that_it_names():
    arms = Experiment.read("suppression").ready_arms()
    average, zero = (arms[name].config.uplift for name in ("average reward", "zero threshold"))
    assert average.model_copy(update={"rule": "zero", "cap": None}) == zero


def test_a_base_is_found_beside_the_experiment_and_its_log_is_the_worlds(tmp_path, write_toml):
    base = {"log": {"path": "absent.csv"}, "tasks": {"like": {"label": "is_share"}}}
    write_toml(tmp_path / "base.toml", base)
    path = write_toml(tmp_path / "experiment.toml", {"base": "base.toml", "arms": ARMS})
    config = Experiment.read(path).ready_arms()["old"].config
    assert (list(config.tasks), config.log.path, config.log.item) == (["like"], [], "video_id")


def test_premises_are_for_the_video_world_and_a_table_world_needs_its_table(command):
    assert Experiment.read("deboost", premises=True).options["boredom"] == 2
    assert "only the video world" in command.error("simulate", "unified", "--premises")
    assert "--table" in command.error("simulate", "jester")


def test_a_sweep_sets_a_weight_or_a_key_of_a_step():
    arms = Experiment.read(TINY | {"sweep": SWEEP}).ready_arms()
    assert list(arms) == ["old", "watch = 0", "watch = 0.5"]
    assert arms["watch = 0.5"].policy.value == {"like": 1, "watch": 0.5}
    _, *swept = Experiment.read("explore-sweep").ready_arms().values()
    assert [arm.policy.steps[0].weight for arm in swept] == [0.5, 1, 2, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dayz": 3}, 'Did you mean "days"?'),
        ({"seeds": 0}, "seeds: input should be greater than 0"),
        ({"options": {"user": 5}}, 'options: unknown key "user". Did you mean "users"?'),
        ({"options": {"users": "many"}}, "users: input should be a valid integer"),
        ({"options": {"users": 0}}, "users must be from 1"),
        ({"arms": {"old": {}}}, "at least one arm"),
        ({"arms": ARMS | {"x": {"policy": {"value": {"clik": 1}}}}}, 'Arm "x": policy: "clik"'),
        ({"arms": ARMS | {"x": {"model": {"rankr": {}}}}}, 'arm "x": unknown key "rankr"'),
        ({"model": {"log": {"period": "hour"}}}, "remove `log`"),
        ({"base": "absent.toml"}, "cannot read the config"),
        ({"sweep": SWEEP | {"arm": "old"}}, "no arm after the control"),
        ({"sweep": SWEEP | {"step": 2}}, "sweep.step is 2"),
        ({"sweep": SWEEP | {"setting": "wach"}}, 'Did you mean "watch"?'),
        ({"measures": ["watchtime"]}, 'Did you mean "watch_time"?'),
        ({"measures": ["nope + 1"]}, "measures: "),
        ({"measures": ["search_abandonment"]}, 'this world has no "search_abandonment"'),
    ],
)
def test_a_fault_is_named_before_any_model_is_fitted(change, message, monkeypatch):
    monkeypatch.setattr("hedgerank.simulation.closed_loop.fit", None)
    with pytest.raises(ConfigError, match=re.escape(message)):
        hedgerank.simulate(TINY | change)
