from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.coco_tables import TOLERANCE, gaps, tables
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.signals.uplift.conformal import Variant, coco, conformal_quantile

PAPER = Path(__file__).parents[3] / "shared" / "data" / "coco_tables.csv"
VARIANTS = get_args(Variant)


def draw(rng, rows, variant):
    truth, groups = rng.normal(size=rows), rng.integers(2, size=rows)
    models = truth[:, None] + (1 + 2 * groups[:, None]) * rng.normal(size=(rows, 5))
    return models if variant[0] == "F" else models[:, 0], truth, groups


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_thresholds_follow_the_papers_table(variant, mirror):
    uplift, truth, groups = draw(np.random.default_rng(0), 199, variant)
    frame = pd.DataFrame({"main": uplift[:, 0] if variant[0] == "F" else uplift, "group": groups})
    mean = frame.groupby("group").main.transform("mean") if variant[0] == "M" else frame.main.mean()
    error = frame.main - (truth if variant.endswith("alpha") else mean)
    scale = np.ones(199)
    if variant[0] != "1":
        scale = error.groupby(groups).transform("std") if variant[0] == "M" else uplift.std(axis=1)
    wanted = scale * np.sort(error / scale)[189 if mirror else 9]

    rule = coco(uplift, variant=variant, observed=truth, groups=groups, mirror=mirror)
    np.testing.assert_allclose(rule.thresholds(uplift, groups=groups), wanted)


@pytest.mark.parametrize("variant", ["1-alpha", "F-alpha"])
def test_the_error_rate_holds_with_few_calibration_rows(variant):
    rng, missed = np.random.default_rng(1), []
    for _ in range(1000):
        uplift, truth, _ = draw(rng, 229, variant)
        rule = coco(uplift[:29], variant=variant, observed=truth[:29], alpha=0.1)
        main = uplift[29:, 0] if variant[0] == "F" else uplift[29:]
        missed.append(np.mean(main - truth[29:] < rule.thresholds(uplift[29:])))
    assert np.mean(missed) == pytest.approx(0.1, abs=0.006)


def test_the_rank_is_exact_where_floats_round_down():
    assert conformal_quantile(np.arange(1.0, 100), 0.29) == 29
    assert conformal_quantile(np.arange(19.0), 0.05) == 0
    assert conformal_quantile(np.arange(18.0), 0.05) == -np.inf


@pytest.mark.parametrize("rows", [0, 6])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_too_few_rows_suppress_nothing(variant, mirror, rows):
    rng = np.random.default_rng(0)
    uplift, truth, groups = draw(rng, rows, variant)
    rule = coco(uplift, variant=variant, observed=truth, groups=groups, mirror=mirror)
    later, _, groups = draw(rng, 50, variant)
    assert not rule.suppress(later - 100, groups=groups).any()
    assert "needs 19" in rule.reason


def test_unseen_tiny_and_constant_groups_are_never_suppressed():
    uplift = np.r_[np.linspace(-1, 1, 100), np.full(30, -0.1), -5, -6]
    rule = coco(uplift, variant="M-beta", groups=["a"] * 100 + ["flat"] * 30 + ["tiny"] * 2)
    suppressed = rule.suppress([-9] * 4, groups=["a", "flat", "tiny", "new"])
    assert suppressed.tolist() == [True, False, False, False]


def test_a_row_whose_models_agree_exactly_is_never_suppressed():
    uplift, _, _ = draw(np.random.default_rng(0), 100, "F")
    uplift[0] = -0.1
    rule = coco(uplift, variant="F-beta")
    assert rule.rows == 99
    assert rule.thresholds(uplift)[0] == -np.inf


@pytest.mark.parametrize(
    ("prediction", "centre"),
    [("mean", "rows"), ("median", "rows"), ("main", "models"), ("median", "models")],
)
def test_coco_f_takes_the_chosen_prediction_and_centre(prediction, centre):
    models, _, _ = draw(np.random.default_rng(0), 199, "F")
    value = {"main": models[:, 0], "mean": models.mean(1), "median": np.median(models, 1)}
    reference = value[prediction].mean() if centre == "rows" else value["mean"]
    wanted = np.sort((value[prediction] - reference) / models.std(1))[9] * models.std(1)
    rule = coco(models, variant="F-beta", prediction=prediction, centre=centre)
    np.testing.assert_allclose(rule.thresholds(models), wanted)
    assert np.array_equal(rule.suppress(models - 0.01), value[prediction] - 0.01 < wanted)


@pytest.mark.parametrize("kind", [list, pl.Series, pd.Series])
def test_arrays_may_come_from_any_library(kind):
    uplift, _, groups = draw(np.random.default_rng(0), 100, "M")
    rule = coco(kind(uplift.tolist()), variant="M-beta", groups=kind(groups.tolist()))
    assert rule == coco(uplift, variant="M-beta", groups=groups)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"variant": "M-alpha"}, ConfigError, "it was shown or it was not"),
        ({"variant": "m-beta"}, ConfigError, 'Did you mean "M-beta"'),
        ({"alpha": 5}, ConfigError, "0.05"),
        ({"variant": "F-beta"}, DataError, "a column for each model"),
        ({"variant": "F-beta", "prediction": "mean", "centre": "models"}, ConfigError, "always 0"),
        ({"variant": "1-alpha", "observed": [0, np.nan]}, DataError, "nan at index 1"),
        ({"variant": "M-beta", "groups": [1]}, DataError, "each of 2 rows"),
    ],
)
def test_bad_input_is_refused_with_the_cause(options, error, words):
    with pytest.raises(error, match=words):
        coco([0.1, 0.2], **options)


@pytest.mark.skipif(not PAPER.exists(), reason="needs the paper's tables")
def test_the_papers_tables_are_reproduced():
    cells = gaps(tables(500), PAPER)
    assert len(cells) == 240
    assert (cells["gap"] <= cells["metric"].replace_strict(TOLERANCE)).all()
