"""Each mistake gets one message that says where and what, and leaves the saved model alone."""

import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

ROW = pl.int_range(pl.len())


@pytest.fixture(autouse=True)
def model_stays_as_it_was(model_folder):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in model_folder.rglob("*")}

    before = contents()
    yield
    assert contents() == before


def cell(column, value):
    """Changes the cell on line 12 of the file."""
    changed = pl.when(ROW == 10).then(pl.lit(value, pl.String)).otherwise(pl.col(column).cast(str))
    return lambda log: log.with_columns(changed.alias(column)).write_csv()


LOGS = {
    "missing feature": (lambda log: log.drop("tab").write_csv(), ' has no column "tab"'),
    "missing label": (
        lambda log: log.rename({"clicked": "clickd"}).write_csv(),
        r' has no column "clicked" \(task "click"\). Did you mean "clickd"',
    ),
    "a count as a click": (cell("clicked", "3"), ', line 12: .*0 or 1.*found 3.*kind = "amount"'),
    "negative amount": (cell("seconds", "-1"), ', line 12: task "watch".*kind = "real"'),
    "infinite label": (cell("rating", "inf"), ", line 12: .*finite"),
    "text as a label": (cell("clicked", "maybe"), ', line 12: .*"maybe"'),
    "text as a number": (cell("length", "long"), ', line 12: .*"length".*"long"'),
    "text as a time": (cell("time", "noon"), ', line 12: .*"noon"'),
    "no time": (cell("time", None), ", line 12: the time .* is missing"),
    "empty": (lambda log: "", " is empty"),
    "only a header": (lambda log: log.clear().write_csv(), " has no rows"),
}


@pytest.mark.parametrize("fault", LOGS)
def test_a_bad_log(fault, command, today):
    text, message = LOGS[fault]
    Path("log.csv").write_text(text(today))
    for words in (
        ["fit", "hedgerank.toml", "--out", "model"],
        ["update", "model", "log.csv"],
        ["evaluate", "model", "log.csv"],
    ):
        assert re.search(r"log\.csv" + message, command.error(*words))


CONFIGS = {
    "unknown key": ({"features": {"numerical": []}}, 'hedgerank.toml: features: .*"numeric"'),
    "label from features": ({"tasks": {"y": {"label": "length > tab"}}}, "only of features"),
    "label is a feature": ({"features": {"numeric": ["length", "Seconds"]}}, "only of features"),
    "one class": ({"tasks": {"y": {"label": "clicked >= 0"}}}, '"y".* is 1 in every row'),
    "no label": ({"tasks": {"y": {"label": "NULLIF(clicked, clicked)"}}}, "missing in every row"),
    "bad expression": ({"tasks": {"y": {"label": "clicked >"}}}, "clicked >"),
    "no weight": ({"log": {"weight": "0 * tab"}}, "is 0 in every row"),
    "negative weight": ({"log": {"weight": "rating"}}, "line 2: the weight needs"),
    "no log": ({"log": {"path": None}}, "Set `path`"),
    "wrong path": ({"log": {"path": "logs/*.csv"}}, "no file matches"),
    "wrong table": ({"log": {"items": "items.csv"}}, "items.csv: no such file"),
}


@pytest.mark.parametrize("fault", CONFIGS)
def test_a_bad_config(fault, command, configure, write_toml):
    changes, message = CONFIGS[fault]
    log = {"path": "log.csv"} | changes.get("log", {})
    write_toml("hedgerank.toml", configure(**changes | {"log": log}))
    for out in ("model", "new"):
        assert re.search(message, command.error("fit", "hedgerank.toml", "--out", out))
    assert not Path("new").exists()


COMMANDS = {
    "fit absent.toml --out model": "absent.toml: cannot read the config",
    "fit log.csv --out model": "log.csv, line 1: the config is not valid",
    "fit hedgerank.toml --out log.csv": "log.csv is a file",
    "fit hedgerank.toml --out model --threads 0": "threads must be at least 1",
    "fit hedgerank.toml --out model --device tpu": '"tpu" is not available',
    "init log.csv": "hedgerank.toml exists",
    "init log.csv --out log.csv --force": "ends in .toml",
    "score model today.csv --out today.csv": "also an input",
    "rank model *.csv --out today.csv --top 1": "also an input",
    "evaluate model today.csv --reward clickd": 'no column "clickd" (the reward)',
    "update model": "nothing to learn",
    "update absent today.csv": "no model in absent",
    "score absent today.csv --out out.csv": "no model in absent",
    "score model absent.csv --out out.csv": "absent.csv: no such file",
    "score model today.csv --out out.xlsx": "names no format",
    "score model today.csv --out log.csv/out.csv": "cannot be written",
    "rank model today.csv --out out.csv --top 0": "top must be at least 1",
    "rank model today.csv --out out.csv --policy absent.toml": "cannot read the policy",
    "evaluate model log.csv": "already learned",
    "inspect log.csv": "no model in log.csv",
    "rollback model": "no earlier version",
    "rollback absent": "no model in absent",
}


@pytest.mark.parametrize("words", COMMANDS)
def test_a_bad_command(words, command):
    before = set(Path().iterdir())
    assert COMMANDS[words] in command.error(*words.split())
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("words", ["evaluate model", "ab --arm tab --control 0 --metric clicked"])
def test_report_taken_for_a_switch_does_not_write_over_the_log_after_it(words, command, capsys):
    before = Path("log.csv").read_bytes()
    with pytest.raises(SystemExit):
        command(*words.split(), "--report", "log.csv", "today.csv")
    assert ".html" in capsys.readouterr().err
    assert Path("log.csv").read_bytes() == before


def test_a_dotted_name_without_quotes_is_explained(command):
    Path("policy.toml").write_text("value = { item.views = 1 }")
    words = "rank model today.csv --out out.csv --policy policy.toml"
    assert "needs quotes" in command.error(*words.split())


def test_a_fault_in_the_rows_leaves_an_earlier_output_alone(command, today):
    Path("bad.csv").write_text(cell("length", "long")(today))
    Path("out.csv").write_text("earlier")
    for name in ("score", "rank"):
        assert "bad.csv, line 12" in command.error(name, "model", "bad.csv", "--out", "out.csv")
    assert Path("out.csv").read_text() == "earlier"


def test_a_real_process_ends_with_one_line_and_status_1(tmp_path):
    (tmp_path / "log.csv").write_text("")
    words = [sys.executable, "-m", "hedgerank", "fit", "hedgerank.toml", "--out", "model"]
    ended = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)
