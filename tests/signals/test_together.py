"""All three signals in one model, with a logged score, positions, weights and evicted ids."""

import itertools
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from starlette.testclient import TestClient

import hedgerank
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

SIGNALS = {
    "uncertainty": {"estimators": ["link_sd", "error", "prior_variance"]},
    "debias": {
        "fair": {"task": "watch", "given": ["user", "length"]},
        "own": {"task": "theirs", "given": ["author", "tab"]},
    },
    "uplift": {"shown": "is_shown", "propensity": 0.7, "reward": "sold", "by": "tab"},
}
TASKS = ["click", "watch"]


@pytest.fixture(scope="module")
def days(impressions):
    def make(*days):
        frames = []
        for day in days:
            rows, rng = impressions([day], rows=1200), np.random.default_rng(day)
            shown, harmful = rng.random(len(rows)) < 0.7, rows["length"].to_numpy() > 25
            frames.append(
                rows.with_columns(
                    user_id=pl.col("user_id") + f"-{day // 2}",
                    place=np.arange(len(rows)) % 5,
                    weight=rng.choice([0.0, 1.0, 3.0], len(rows), p=[0.1, 0.6, 0.3]),
                    is_shown=shown.astype(int),
                    sold=(rng.random(len(rows)) < 0.6 - 0.5 * (shown & harmful)).astype(int),
                )
            )
        return pl.concat(frames)

    return make


@pytest.fixture(scope="module")
def fit(configure):
    base = {
        "log": {"position": "place", "weight": "weight"},
        "features": {"max_ids": 120},
        "tasks": {"stars": None, "theirs": {"label": "clicked", "prediction": "chance"}},
    }
    return lambda log, **more: hedgerank.fit(configure(**base, **more), log, threads=1)


@pytest.fixture(scope="module")
def model(fit, days):
    return fit(days(0, 1, 2, 3), **SIGNALS)


@pytest.fixture(scope="module")
def later(days):
    return days(4)


def columns(model, rows):
    return model.score(rows).select(*model.scorer.columns)


def test_every_column_is_finite_and_from_its_own_row_alone(model, later):
    blank = [pl.when(pl.col("place") > 0).then(n) for n in ("user_id", "item_id", "length", "tab")]
    rows = later.with_columns(blank)
    scored = columns(model, rows)
    assert not model.scorer.left_out
    assert np.isfinite(scored.select(pl.exclude(pl.String)).cast(pl.Float64).to_numpy()).all()
    assert scored["uplift.suppress"].any()
    assert_frame_equal(columns(model, rows.reverse()).reverse(), scored, check_exact=True)
    assert_frame_equal(columns(model, rows[7]), scored[7], check_exact=True)


def test_withheld_rows_labels_and_scores_teach_nothing(model, fit, days, later):
    shown = pl.col("is_shown") == 1
    spoiled = days(0, 1, 2, 3).with_columns(
        pl.when(shown).then(name).otherwise(value).alias(name)
        for name, value in {"clicked": 1, "seconds": 999.0, "chance": 0.999}.items()
    )
    other = fit(spoiled, **SIGNALS)
    assert_frame_equal(columns(other, later), columns(model, later), check_exact=True)


def test_each_kind_of_update_changes_only_its_part_and_saving_changes_nothing(
    model, days, later, same_state, tmp_path
):
    kept = hedgerank.Model(model.scorer.snapshot)
    hedgerank.Model(model.scorer.snapshot).save(tmp_path / "model")

    def update(*log, **others):
        before = columns(kept, later)
        kept.update(*log, threads=1, **others)
        loaded = hedgerank.load(tmp_path / "model")
        loaded.update(*log, threads=1, **others)
        loaded.save(tmp_path / "model")
        same_state(kept, loaded)
        after = columns(kept, later)
        return {
            name.split(".")[0] for name in after.columns if not after[name].equals(before[name])
        }

    assert update(candidates=days(2, 3).drop("clicked", "seconds", "sold")) == {"fair", "own"}
    assert not update(items=later.select("item_id", "author", "length", "topics").unique())
    assert update(later) >= {*TASKS, "theirs", "fair", "uplift"}


def test_the_servers_log_teaches_every_signal_once(model, later, tmp_path):
    served, log, policy = (
        hedgerank.Model(model.scorer.snapshot),
        tmp_path / "log",
        tmp_path / "p.toml",
    )
    served.save(tmp_path / "model")
    policy.write_text(
        '[policy]\nvalue = { theirs = 1.0 }\nsteps = [{ do = "suppress" }]\n'
        "[serving]\nflip = 0.3\nsample = 1.0"
    )
    clock = partial(next, itertools.count(later["time"][0]))
    worker = Worker(Options(model=tmp_path / "model", policy=policy, log=log, clock=clock))
    rng, requests = np.random.default_rng(0), later.select("item_id", "tab", "chance")
    reported = 0  # the server's flips are not seeded, and may leave a page empty
    with TestClient(worker.app) as client:
        for user in range(100):
            candidates = requests.slice(10 * user, 10).unique("item_id", maintain_order=True)
            body = {"user": f"u{user}-1", "candidates": candidates.to_dicts(), "top": 3}
            answer = client.post("/rank", json=body).json()
            items = [
                {"item": each["item"], "clicked": int(rng.random() < 0.5), "seconds": 20}
                for each in answer["items"][:1]
            ]
            reported += len(items)
            page = {"sold": int(rng.random() < 0.5)}
            client.post("/feedback", json={"id": answer["id"], "items": items, "page": page})
    served.update(log, force=True, threads=1)  # labels drawn at random look like a broken feed
    before, after = (each.scorer.snapshot.manifest["signals"] for each in (model, served))
    assert after["uplift"]["rows"] == before["uplift"]["rows"] + 300
    assert len(served.scorer.snapshot.arrays["network/weights/signal:own.candidates.links"]) > 800
    had, has = (each["uncertainty"]["tasks"]["theirs"]["rows"] for each in (before, after))
    assert has - had == reported > 50
    assert not served.update(log, threads=1).changed
