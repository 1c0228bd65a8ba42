import re

import pytest

from hedgerank import ConfigError
from hedgerank.config import Config
from hedgerank.config.sections import AttributeFile

NO_IDS = {"user": None, "item": None}


def limit(**keys):
    return {"policy": {"steps": [{"do": "limit", "by": "author", "at_most": 1} | keys]}}


FAULTS = [
    ({"feature": {}}, 'unknown key "feature". Did you mean "features"?'),
    ({"log": {"usr": "u"}}, 'log: unknown key "usr". Did you mean "user"?'),
    ({"tasks": {"x": {"lable": "y"}}}, 'tasks.x: unknown key "lable"'),
    ({"tasks": {"x": {}}}, "needs a `label`, a `prediction`, or both"),
    ({"tasks": {"x": {"label": "y", "kind": "count"}}}, "but found 'count'"),
    ({"tasks": {"x": {"label": "y", "scale": "logit"}}}, "needs `prediction`"),
    ({"tasks": {"x": {"prediction": "y", "scale": "log"}}}, 'does not suit kind "binary"'),
    ({"tasks": {"score": {"label": "y"}}}, '"score" is reserved'),
    ({"tasks": {"a.b": {"label": "y"}}}, "cannot be a name"),
    ({"tasks": {"tab": {"label": "y"}}}, "both a feature and a column"),
    ({"tasks": dict.fromkeys(["click", "watch", "stars"])}, "nothing to learn"),
    ({"log": {"timezone": "Mars/Olympus"}}, "no IANA time zone"),
    ({"log": {"timezone": "localtime"}}, "no IANA time zone"),
    ({"log": {"period": "month"}}, "log.period"),
    ({"log": {"item": "user_id"}}, "the same column"),
    ({"log": {"user": "@user"}}, 'cannot begin with "@"'),
    ({"log": {"user": None, "users": "users.csv"}}, "`users` needs `user`"),
    ({"log": {"time": None, "item_created": "born"}}, "`item_created` needs `time`"),
    ({"log": {"position": "tab"}}, "not known when ranking"),
    ({"log": NO_IDS}, "`of_item` needs [log] to name `item`"),
    ({"features": {"numeric": ["length", "tab"]}}, '"tab" is listed twice'),
    ({"features": {"numeric": ["length", "user_id"]}}, "must be categorical"),
    ({"features": {"of_user": ["age"]}}, '"age" needs a type'),
    ({"features": {"of_user": ["author"]}}, "in both `of_user` and `of_item`"),
    ({"features": {"history": ["autor"]}}, 'Did you mean "author"?'),
    ({"activity": {"days": 9, "window": 8}}, "cannot exceed `window`"),
    ({"ranker": {"dimension": "8"}}, "ranker.dimension: input should be a valid integer"),
    ({"ranker": {"hidden": []}}, "ranker.hidden"),
    ({"training": {"learning_rate": float("nan")}}, "training.learning_rate"),
    ({"policy": {"value": {"clik": 1}}}, 'Did you mean "click"?'),
    ({"policy": {"value": {"author": 1}}}, "not a signal or a numeric feature"),
    ({"log": {"time": None}, "policy": {"value": {"item.age": 1}}}, "only when [log] names"),
    ({"log": {"time": None}} | limit(when={"activity": "low"}), "only when [log] names"),
    (limit(do="limt"), 'Did you mean "limit"?'),
    (limit(at_most=0), "policy.steps[0].at_most"),
    (limit(by="length"), "must be a categorical or tag column"),
    (limit(when={"activity": "medium"}), 'either "low" or "high"'),
    (limit(when={"length": "long"}), 'compares the number "length" with text'),
    (limit(when={"length": {}}), "needs `above`, `below` or both"),
    (limit(when={"length": {"above": 9, "below": 2}}), "no number is above 9 and below 2"),
    (limit(when={"tab": {"above": 1}}), "not a signal or a numeric feature"),
    ({"features": {"text": "title"}} | limit(when={"title": "x"}), "the text feature"),
]


@pytest.mark.parametrize(("changes", "message"), FAULTS)
def test_a_fault_in_a_config_is_named(configure, changes, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Config.read(configure(**changes))


def test_paths_are_relative_to_the_config_file(configure, write_toml, tmp_path):
    values = configure(log={"path": ["a.csv", "/b.csv"], "items": "tables/items.csv"})
    log = Config.read(write_toml(tmp_path / "hedgerank.toml", values)).log
    assert log.path == [str(tmp_path / "a.csv"), "/b.csv"]
    assert log.items.path == [str(tmp_path / "tables/items.csv")]


def test_a_config_may_have_a_byte_order_mark_and_crlf(configure, write_toml, tmp_path):
    plain = write_toml(tmp_path / "plain.toml", configure())
    windows = tmp_path / "windows.toml"
    windows.write_bytes(b"\xef\xbb\xbf" + plain.read_bytes().replace(b"\n", b"\r\n"))
    assert Config.read(windows) == Config.read(plain)


def test_a_config_survives_being_stored_with_a_model(configure):
    when = {"length": {"above": 3}, "tab": [1, "x"], "activity": "low"}
    config = Config.read(configure(log={"items": "items.csv"}, **limit(when=when)))
    assert Config.parse(config.model_dump(mode="json"), "stored") == config


def test_the_first_task_is_the_default_value_model(configure):
    config = Config.read(configure())
    assert config.adopt(config.policy).value == {"click": 1.0}


def test_a_table_is_found_under_a_folder_with_brackets(tmp_path):
    (tmp_path / "run [2]").mkdir()
    table = AttributeFile(path=tmp_path / "run [2]" / "items*.csv")
    assert not table.exists()
    (tmp_path / "run [2]" / "items-1.csv").touch()
    assert table.exists()
