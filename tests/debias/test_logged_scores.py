"""Branches on a team's own scores, in a world where every cohort's distribution is known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import hedgerank
from hedgerank.core.errors import ConfigError
from hedgerank.core.metrics import correlation
from hedgerank.evaluation.debias.statistics import ks_from_uniform

GIVEN = {"task": "watch", "given": ["user", "length"]}
CONFIG = {
    "log": {"user": "user_id", "item": "video_id", "time": "time"},
    "features": {"numeric": ["length"], "categorical": ["format"]},
    "tasks": {"watch": {"prediction": "theirs", "kind": "amount"}},
    "debias": {"fair": GIVEN},
}
LEANING = np.random.default_rng(9).normal(0, 0.5, 100)


def scores(days, rows=4000, shift=0.0):
    """The log of a score is the user's leaning + 0.6 log length + a skewed `merit`."""
    rng, size = np.random.default_rng(days), rows * len(days)
    user, length = rng.integers(100, size=size), rng.lognormal(3, 0.8, size)
    merit = rng.gamma(2, 0.3, size)
    return pl.DataFrame(
        {
            "time": 1_700_006_400 + 86_400 * np.repeat(days, rows),
            "user_id": user,
            "video_id": rng.integers(1000, size=size),
            "format": rng.choice(["clip", "story"], size),
            "length": length,
            "merit": merit,
            "theirs": np.exp(shift + LEANING[user] + 0.6 * np.log(length) + merit),
        }
    )


def best_tenth(rows):
    return rows.filter(pl.col("merit") > pl.col("merit").quantile(0.9))


def mean_z(model, rows, name="fair"):
    return model.score(rows)[f"{name}.z"].mean()


@pytest.fixture(scope="module")
def model():
    branches = {
        "fair": GIVEN,
        "squared": GIVEN | {"variance_loss": "squared"},
        "narrow": GIVEN | {"hidden": 4},
        "recent": GIVEN | {"rows": 4000},
        "length": GIVEN | {"given": "length"},
        "format": GIVEN | {"given": "format"},
    }
    return hedgerank.fit(CONFIG | {"debias": branches}, scores(range(5)))


@pytest.fixture(scope="module")
def scored(model):
    return model.score(scores([5], 20_000))


def test_z_follows_merit_and_not_length_with_no_labels_and_no_ranker(scored):
    z = scored["fair.z"].to_numpy()
    assert abs(correlation(z, scored["length"].to_numpy())) < 0.03
    assert stats.spearmanr(z, scored["merit"]).statistic > 0.95


def test_the_percentile_is_uniform_where_the_moments_alone_would_not_be(scored):
    assert ks_from_uniform(scored["fair.percentile"].to_numpy()) < 0.03
    assert ks_from_uniform(stats.norm.cdf(scored["fair.rps"])) > 0.06


def test_the_columns_agree_with_each_other(scored):
    z, mean, sd = (scored[f"fair.{name}"].to_numpy() for name in ("z", "mean", "sd"))
    watch = scored["watch"].to_numpy()
    np.testing.assert_allclose(scored["fair.percentile"], stats.norm.cdf(z), atol=1e-6)
    np.testing.assert_allclose(scored["fair.rps"], (np.log(watch) - mean) / sd, atol=1e-4)
    np.testing.assert_allclose(scored["fair.ratio"], watch / np.exp(mean), rtol=1e-4)


@pytest.mark.parametrize("name", ["fair", "squared"])
def test_either_loss_finds_the_true_spread(scored, name):
    assert scored[f"{name}.sd"].mean() == pytest.approx(0.3 * 2**0.5, rel=0.1)


def test_only_what_is_given_is_removed(scored):
    leaning = LEANING[scored["user_id"]]
    assert abs(correlation(scored["fair.z"].to_numpy(), leaning)) < 0.1
    assert correlation(scored["length.z"].to_numpy(), leaning) > 0.6
    assert scored["format.mean"].n_unique() == 2


def test_the_options_change_the_branch(model):
    arrays = model.scorer.snapshot.arrays
    assert arrays["network/weights/signal:narrow.branch.layer.bias"].shape == (4,)
    assert len(arrays["network/weights/signal:recent.shown.links"]) == 4000
    assert "fitted on 4,000 shown rows" in model.inspect()["recent"].findings[0]


def test_z_rises_with_the_score_and_is_bounded(model):
    rows = (
        scores([5], 1)
        .drop("theirs")
        .join(pl.DataFrame({"theirs": np.geomspace(1e-30, 1e30, 999)}), how="cross")
    )
    z = model.score(rows)["fair.z"].to_numpy()
    assert (np.diff(z) >= 0).all()
    assert (z[0], z[-1]) == (-5, 5)


def test_strange_rows_get_finite_columns(model):
    rows = scores([5], 6).with_columns(
        user_id=pl.Series([None, 12345, 1, 1, 1, 1]),
        format=pl.lit("unseen"),
        length=pl.Series([None, 0, 1e9, np.inf, -5, np.nan], dtype=float),
        theirs=pl.Series([1, 0, 1e9, 1e-9, 3, 3], dtype=float),
    )
    assert np.isfinite(model.score(rows).select(pl.col(r"^\w+\.(z|sd|rps|ratio)$"))).all()


def test_evaluate_needs_no_labels_and_skips_rows_with_no_score(model):
    rows = scores([5]).with_columns(theirs=pl.when(pl.int_range(4000) >= 100).then("theirs"))
    section = model.evaluate(rows)["fair"]
    assert section.tables["fit"]["rows"][0] == 3900
    assert section.tables["likelihood"].sort("nll")["model"][0] == "branch"
    assert any("no labels" in finding for finding in section.findings)


def test_equal_predictions_give_a_finite_z_and_an_undefined_correlation():
    clips = pl.when(format="clip").then(2.0).otherwise("theirs")
    config = CONFIG | {
        "tasks": CONFIG["tasks"] | {"flat": {"prediction": "flat", "kind": "real"}},
        "debias": {"part": GIVEN | {"given": "format"}, "whole": GIVEN | {"task": "flat"}},
    }
    log, later = (scores(d, 1000).with_columns(theirs=clips, flat=1e9) for d in ([0, 1], [2]))
    model = hedgerank.fit(config, log)
    rows = model.score(later)
    assert np.isfinite(rows.select(pl.col(r"^(part|whole)\..*$"))).all()
    assert rows["whole.z"].abs().max() < 0.5
    assert rows.filter(format="clip")["part.z"].abs().max() < 0.5
    assert "whole.ratio" not in rows
    dependence = model.evaluate(later)["whole"].tables["dependence"].filter(signal="prediction")
    assert dependence["correlation"].is_nan().all()
    assert all(dependence["note"])


def test_a_branch_follows_drift_and_saving_changes_nothing(tmp_path):
    model = hedgerank.fit(CONFIG | {"debias": {"fair": GIVEN | {"rows": 4000}}}, scores([0, 1, 2]))
    today, tomorrow = scores([3, 4], shift=1.0), scores([5], shift=1.0)
    assert any("off centre" in each for each in model.evaluate(tomorrow)["fair"].warnings)
    model.save(tmp_path)
    loaded = hedgerank.load(tmp_path)
    model.update(today)
    loaded.update(today)
    assert abs(mean_z(model, tomorrow)) < 0.1
    assert loaded.score(tomorrow).equals(model.score(tomorrow))


def test_candidates_centre_z_and_later_shown_rows_do_not_undo_it():
    config = CONFIG | {"debias": {"fair": GIVEN, "shown": GIVEN | {"fit_on": "shown"}}}
    model, new = hedgerank.fit(config, best_tenth(scores(range(4), 10_000))), scores([9])
    assert mean_z(model, new) < -1
    policy = {"steps": [{"do": "filter", "signal": "fair.z"}]}
    assert len(model.rank(new, policy=policy)) >= len(new) / 2

    model.update(candidates=scores([3], 50))
    assert "shown rows" in model.inspect()["fair"].findings[0]

    model.update(candidates=scores([4], 12_000))
    assert abs(mean_z(model, new)) < 0.1
    assert mean_z(model, new, "shown") < -1

    model.update(best_tenth(scores([5], 30_000)))
    assert abs(mean_z(model, new)) < 0.1
    assert "brought no candidates" in model.inspect()["fair"].findings[1]


def test_row_weights_undo_downsampling():
    common = pl.col("merit") < 0.6
    log = scores([0, 1], 12_000).filter(~common | (pl.int_range(pl.len()) % 5 == 0))
    config = CONFIG | {"log": CONFIG["log"] | {"weight": "w"}}
    config["debias"] = {"fair": GIVEN | {"given": "length"}}
    model = hedgerank.fit(config, log.with_columns(w=1 + 4 * common))
    assert abs(mean_z(model, scores([2]))) < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "wach"}, 'debias.fair.task: "wach" is not a task. Did you mean "watch"'),
        ({"given": ["lenght"]}, 'debias.fair.given: "lenght" .* Did you mean "length"'),
        ({"given": ["watch"]}, '"watch" is a task'),
        ({"given": []}, "debias.fair.given"),
        ({"skip": "watch"}, '"watch" is not a binary task'),
    ],
)
def test_a_mistake_is_named_before_the_log_is_read(change, message):
    with pytest.raises(ConfigError, match=message):
        hedgerank.fit(CONFIG | {"debias": {"fair": GIVEN | change}}, "no such file.csv")
