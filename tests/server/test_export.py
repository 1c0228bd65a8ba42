"""An export scores as the model does, with nothing but NumPy and ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.cli import main
from hedgerank.core.errors import ConfigError

ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["hedgerank", "torch", "polars", "safetensors", "pydantic"]))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def check(model, folder, rows):
    lines = "\n".join(map(json.dumps, rows))
    command = [sys.executable, "-c", ALONE, folder / "score.py"]
    done = subprocess.run(command, input=lines, text=True, stdout=subprocess.PIPE, check=True)
    found = pl.DataFrame(map(json.loads, done.stdout.splitlines()))
    expected = model.decider().answer(None, rows).scored.columns
    own = [name for name, task in model.config.tasks.items() if task.prediction]
    assert set(found.columns) == set(expected) - {*model.config.facts, *own}
    for column in found:
        np.testing.assert_allclose(column, expected[column.name], 1e-3, 1e-4, err_msg=column.name)


def test_an_export_scores_known_unknown_and_overridden_rows(site, video, tmp_path):
    rows = video.world.requests().select("user_id", "video_id", "source").sample(60, seed=0)
    rows = rows.to_dicts()
    odd = [
        {"user_id": "a stranger with a long name, 陌生人", "video_id": "new"},
        {"user_id": None, "source": None, "duration_ms": None, "tags": [], "category": None},
        {"user_id": " 3.0 ", "video_id": 4.0, "author_id": "NULL"},
        {"duration_ms": 1e12, "created_ms": 1_735_600_000_000, "region": "elsewhere"},
        {"tags": ["unheard of", *video.world.items()["tags"][0]], "created_ms": None},
    ]
    main(["export", str(site.model), "--out", str(tmp_path / "export")])
    check(video.model, tmp_path / "export", rows + [rows[0] | each for each in odd])


def test_an_export_has_the_signals_own_tables(search, tmp_path):
    search.model.export(tmp_path)
    check(search.model, tmp_path, search.world.requests().head(60).to_dicts())


def test_an_export_takes_logged_scores(video, tmp_path):
    world = video.world.copy()
    log = world.truth(world.log(1)).select("video_id", "duration_ms", "true_click")
    config = {
        "features": {"numeric": ["duration_ms"]},
        "tasks": {"click": {"prediction": "true_click"}},
        "debias": {"fair": {"task": "click", "given": ["duration_ms"]}},
    }
    model = hedgerank.fit(config, log, threads=1)
    model.export(tmp_path)
    check(model, tmp_path, log.head(40).to_dicts())


def test_an_export_replaces_only_an_earlier_export(video, search, tmp_path):
    video.model.export(tmp_path / "export")
    search.model.export(tmp_path / "export")
    about = json.loads((tmp_path / "export" / "inputs.json").read_text())
    assert about["model_version"] == search.model.version
    with pytest.raises(ConfigError, match="holds other files"):
        video.model.export(tmp_path)
