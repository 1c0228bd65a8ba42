"""Vector features, from files and tables to requests, the server and an export."""

import json
import runpy

import numpy as np
import polars as pl
import pytest
from starlette.testclient import TestClient

import hedgerank
from hedgerank.core.errors import DataError
from hedgerank.features.vectors import BOUND, Projection
from hedgerank.io.sources import open_sources
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

CONFIG = {
    "log": {"item": "item"},
    "features": {"vectors": ["embedding"], "vector_dimensions": 4},
    "tasks": {"click": {"label": "click"}},
}
_random = np.random.default_rng(0)
APPEAL = _random.normal(size=1200)
# One of 40 directions matters. The vectors lie far from 0, and on a scale of their own.
VECTORS = 5000 + 100 * (np.outer(APPEAL, _random.normal(size=40)) + _random.normal(size=(1200, 40)))


@pytest.fixture(scope="module")
def model():
    """It has seen each of the first 1,000 items about three times."""
    random = np.random.default_rng(1)
    items = random.integers(1000, size=3000)
    log = pl.DataFrame({"item": items, "click": random.logistic(size=3000) < 2 * APPEAL[items]})
    table = pl.DataFrame({"item": range(1100), "embedding": VECTORS[:1100]})
    return hedgerank.fit(CONFIG, log, items=table, threads=1)


def scores(model, candidates):
    return model.decider().answer(None, candidates).scored.columns["click"]


def test_items_that_were_never_shown_are_ranked_by_their_vectors(model):
    from_table = scores(model, list(range(1000, 1100)))
    assert np.corrcoef(from_table, APPEAL[1000:1100])[0, 1] > 0.85


def test_every_way_of_giving_a_vector_scores_alike(model, tmp_path):
    lists = [VECTORS[1050].tolist(), None, VECTORS[1051].tolist(), [0.0] * 40]
    rows = [{"item": "new", "embedding": each} for each in lists]
    expected = scores(model, [1050, "new", 1051, "new"])
    texts = [each and " ".join(map(str, each)) for each in lists]
    pl.DataFrame(rows).with_columns(embedding=pl.Series(texts)).write_csv(tmp_path / "rows.csv")
    pl.DataFrame(rows).write_ndjson(tmp_path / "rows.jsonl")
    model.export(tmp_path / "export")
    exported = runpy.run_path(tmp_path / "export" / "score.py")["Model"]()
    for found in (
        scores(model, rows),
        scores(model, [{"item": "new", "embedding": VECTORS[1050]}, "new", 1051, rows[1]]),
        model.score(pl.DataFrame(rows))["click"],
        model.score(tmp_path / "rows.csv")["click"],
        model.score(tmp_path / "rows.jsonl")["click"],
        exported.score(rows)["click"],
        exported.score([{"item": item} for item in (1050, "new", 1051, "new")])["click"],
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_server_takes_vectors_and_refuses_one_of_another_width(model, tmp_path):
    hedgerank.Model(model.scorer.snapshot).save(tmp_path)
    with TestClient(Worker(Options(model=tmp_path, log=None)).app) as client:
        good, bad = (
            client.post("/rank", json={"candidates": [{"item": "new", "embedding": each}]})
            for each in (VECTORS[1050].tolist(), [0.5, 1])
        )
    assert good.json()["items"][0]["score"] == pytest.approx(scores(model, [1050])[0], rel=1e-4)
    assert bad.status_code // 100 == 4
    assert 'Field "embedding": expected a list of 40 numbers' in bad.json()["error"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1 2 3", "vectors of 2 numbers"),
        ("[1.5, null]", "finite numbers"),
        ("[1.5, inf]", "finite numbers"),
        ("red green", "finite numbers"),
        ("0,5 1,5", "decimal points"),
    ],
)
def test_a_bad_vector_is_refused_with_its_row(cell, message):
    (source,) = open_sources(pl.DataFrame({"x": [json.dumps([0.5, 1])] * 2050 + [cell]}))
    with pytest.raises(DataError, match=f"row 2051.*{message}"):
        list(next(source.chunks()).vectors("x"))


def test_a_fit_needs_some_vectors():
    log = pl.DataFrame({"item": [1, 2], "click": [0, 1], "embedding": [None, None]})
    with pytest.raises(DataError, match="has a vector in such a column"):
        hedgerank.fit(CONFIG, log)


def test_a_projection_is_not_moved_by_an_outlier_nor_blind_beyond_its_sample():
    with_outlier = Projection.of(np.vstack([VECTORS, np.full(40, 1e300)]), 4)
    assert 0.4 < with_outlier(VECTORS).std() < 0.7
    assert abs(with_outlier(np.full((1, 40), 1e300))).max() == BOUND
    assert np.linalg.matrix_rank(Projection.of(VECTORS[:2], 4).weights) == 4
