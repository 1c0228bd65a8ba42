"""A small log with known truth, a model fitted on it, and a way to run commands."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import polars as pl
import pytest

import hedgerank

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

FIRST_DAY = 19_723  # Monday, 1 January 2024
BASE = {
    "log": {"time": "time", "user": "user_id", "item": "item_id", "request": "request_id"},
    "features": {
        "categorical": ["tab", "author"],
        "numeric": ["length"],
        "tags": ["topics"],
        "of_item": ["author", "length", "topics"],
    },
    "tasks": {
        "click": {"label": "clicked"},
        "watch": {"label": "seconds", "kind": "amount"},
        "stars": {"label": "rating", "kind": "real"},
    },
    "training": {"batch_size": 64},
}


def _impressions(days, rows=500, seed=0):
    """`rows` rows for each day, in requests of five. `chance` is the true chance of a click."""
    frames = []
    for day in days:
        rng = np.random.default_rng([seed, day])
        request = np.arange(rows) // 5
        user = (80 * rng.random(rows) ** 3).astype(int)[request]
        item, tab = rng.integers(40, size=rows), rng.integers(3, size=rows)
        logit = 1.8 * np.sin(item) + 0.5 * np.cos(user) + 0.6 * tab - 1.3
        chance = 1 / (1 + np.exp(-logit))
        columns = {
            "time": (FIRST_DAY + day) * 86_400 + np.sort(rng.integers(86_400, size=rows)),
            "request_id": [f"r{day}-{number}" for number in request],
            "user_id": [f"u{number}" for number in user],
            "item_id": item,
            "author": [f"a{number % 6}" for number in item],
            "length": 5.5 + item,
            "topics": [f"t{n % 4}|t{4 + n % 3}" if n % 5 else "t9" for n in item],
            "tab": tab,
            "clicked": (rng.random(rows) < chance).astype(int),
            "seconds": rng.exponential(5 + 30 * chance).round(2),
            "rating": rng.normal(100 * chance - 500, 10).round(1),
            "chance": chance,
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def _configure(**changes):
    """The base config with some sections' keys replaced. None removes a key."""
    merged = {name: BASE.get(name, {}) | changes.get(name, {}) for name in BASE | changes}
    return {
        name: {key: value for key, value in section.items() if value is not None}
        for name, section in merged.items()
    }


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml(each)}' for key, each in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.fixture(scope="session")
def impressions():
    return _impressions


@pytest.fixture(scope="session")
def configure():
    return _configure


@pytest.fixture(scope="session")
def write_toml():
    def write(path, values):
        Path(path).write_text("".join(f"{k} = {_toml(v)}\n" for k, v in values.items()))
        return path

    return write


@pytest.fixture(scope="session")
def past():
    """The days that `base_model` has learned."""
    return _impressions(range(6))


@pytest.fixture(scope="session")
def today():
    """The day after them."""
    return _impressions([6])


@pytest.fixture(scope="session")
def base_model(past):
    """Shared by all tests: to update a model, take `own_model`."""
    return hedgerank.fit(_configure(), past, threads=1)


@pytest.fixture
def own_model(base_model):
    return hedgerank.Model(base_model.scorer.snapshot)


@pytest.fixture(scope="session")
def base_folder(base_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base") / "model"
    base_model.save(folder)
    return folder


@pytest.fixture
def model_folder(base_folder, tmp_path):
    """A copy of the saved `base_model` that a test may change."""
    return shutil.copytree(base_folder, tmp_path / "model")


@pytest.fixture(scope="session")
def same_state():
    """Asserts that two models hold the same arrays and graph, to the bit."""

    def check(first, second):
        first, second = first.scorer.snapshot, second.scorer.snapshot
        assert first.arrays.keys() == second.arrays.keys()
        for name, array in first.arrays.items():
            np.testing.assert_array_equal(array, second.arrays[name], err_msg=name)
        assert first.graph == second.graph

    return check


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are absent")
    return folder


@dataclass
class Commands:
    """Runs the command line in this process. Any exception but an exit fails the test."""

    capsys: pytest.CaptureFixture

    def __call__(self, *words):
        from hedgerank.cli import main

        self.capsys.readouterr()
        main([str(word) for word in words])
        return self.capsys.readouterr().out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words):
        """The one line with which a command fails."""
        with pytest.raises(SystemExit) as ended:
            self(*words)
        message = ended.value.code
        assert message.startswith("Error: ")
        assert "\n" not in message
        assert self.capsys.readouterr().out == ""
        return message


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """The command line, working in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)
