"""A model saved by a release opens, whole, in every later one.

Each folder in `released/` holds a model with every signal, rows to score with the columns that the
release gave them, and the day after. Never regenerate one: add a folder for each new format.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from hedgerank.core.errors import ModelError
from hedgerank.scoring.snapshot import FORMAT

RELEASED = sorted((Path(__file__).parent / "released").glob("format-*"))


def test_there_is_a_released_model_of_the_current_format():
    assert f"format-{FORMAT}" in [folder.name for folder in RELEASED]


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_released_model_scores_as_it_did_and_learns_on(folder, tmp_path):
    model = hedgerank.load(shutil.copytree(folder / "model", tmp_path / "model"))
    rows, expected = (pl.read_parquet(folder / f"{n}.parquet") for n in ("next", "scores"))
    scored = model.score(rows).select(expected.columns)
    assert_frame_equal(scored, expected, rel_tol=1e-3, abs_tol=1e-4)
    assert model.evaluate(rows)["uncertainty"].tables["audit"].height
    assert model.inspect()["uncertainty"].tables["variance"].height
    assert model.update(folder / "learned.parquet").skipped_rows > 0
    with pytest.raises(hedgerank.RefusedError, match='task "click" has a mean label of 0,'):
        model.update(rows.with_columns(clicked=0))
    assert model.update(rows).rows == len(rows)
    assert not model.scorer.left_out
    assert model.score(rows)["click.link_sd"].is_between(0.1, 2).all()
    model.save(tmp_path / "model")
    assert hedgerank.load(tmp_path / "model").score(rows).columns == model.score(rows).columns


@pytest.fixture
def first_format(tmp_path):
    return shutil.copytree(RELEASED[0], tmp_path / "released")


def test_the_first_update_of_format_1_seeds_posteriors_that_have_no_weight_yet(first_format):
    model = hedgerank.load(first_format / "model")
    rows = pl.read_parquet(first_format / "next.parquet")
    tasks, before = list(model.config.tasks), model.score(rows)
    assert "posteriors" not in model.inspect()
    model.update(rows.head(2), force=True)
    assert model.inspect()["posteriors"].tables["fields"]["keys"].sum() > 50
    for task in tasks:
        assert np.corrcoef(before[task], model.score(rows)[task])[0, 1] > 0.99
    assert any("a new `fit`" in line for line in model.inspect()["model"].findings)


def test_a_new_table_alone_leaves_the_signals_of_format_1_as_they_were(first_format):
    model = hedgerank.load(first_format / "model")
    rows = pl.read_parquet(first_format / "next.parquet")
    before = model.score(rows)
    items = rows.select("item_id", *model.config.features.of_item).unique("item_id")
    assert model.update(items=items).changed
    model.save(first_format / "model")
    model = hedgerank.load(first_format / "model")
    assert_frame_equal(model.score(rows), before)
    model.update(rows)
    assert model.inspect()["posteriors"].tables["fields"]["keys"].sum() > 50


def test_the_clock_of_format_1_is_not_ahead_of_its_newest_row_in_a_weekly_log(first_format):
    (path,) = first_format.glob("model/*/manifest.json")
    manifest = json.loads(path.read_text())
    newest = pl.read_parquet(first_format / "learned.parquet")["time"].max()
    manifest["config"]["log"]["period"] = "week"
    manifest["encoder"]["today"] = newest // 86_400 + 7  # as after a log that ends on a Monday
    path.write_text(json.dumps(manifest))
    assert 0 < hedgerank.load(first_format / "model").scorer.newest <= 1000 * newest


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_model_whose_arrays_were_zeroed_is_refused(folder, tmp_path):
    path = next(shutil.copytree(folder / "model", tmp_path / "model").glob("*/arrays.safetensors"))
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    path.write_bytes(data[:start] + bytes(len(data) - start))
    with pytest.raises(ModelError, match="damaged"):
        hedgerank.load(tmp_path / "model")
