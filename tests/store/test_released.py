"""A model saved by a release opens, whole, in every later one.

Each folder in `released/` holds a model with every signal, rows to score with the columns that the
release gave them, and the day after. Never regenerate one: add a folder for each new format.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hedgerank
from hedgerank.scoring.snapshot import FORMAT

RELEASED = sorted((Path(__file__).parent / "released").iterdir())


def test_there_is_a_released_model_of_the_current_format():
    assert f"format-{FORMAT}" in [folder.name for folder in RELEASED]


@pytest.mark.parametrize("folder", RELEASED, ids=lambda folder: folder.name)
def test_a_released_model_scores_as_it_did_and_learns_on(folder, tmp_path):
    model = hedgerank.load(shutil.copytree(folder / "model", tmp_path / "model"))
    rows, expected = (pl.read_parquet(folder / f"{n}.parquet") for n in ("next", "scores"))
    scored = model.score(rows).select(expected.columns)
    assert_frame_equal(scored, expected, rel_tol=1e-3, abs_tol=1e-4)
    assert model.update(folder / "learned.parquet").skipped_rows > 0
    assert model.update(rows).rows == len(rows)
    model.save(tmp_path / "model")
    assert hedgerank.load(tmp_path / "model").score(rows).columns == model.score(rows).columns
