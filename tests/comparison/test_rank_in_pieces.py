"""Ranking through the disk gives what ranking in memory gives."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hedgerank.core.rows import Rows
from hedgerank.io import spool
from hedgerank.io.sources import Source

POLICY = {
    "value": {"click": 1.0},
    "steps": [
        {"do": "limit", "by": "topics", "at_most": 1, "top": 3},
        {"do": "filter", "signal": "watch", "below": 15, "when": {"activity": "low"}},
    ],
}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(spool, "GROUPED_ROWS", 256)
    monkeypatch.setattr(Source, "chunks", _with_rows(Source.chunks, 100))


def _with_rows(chunks, rows):
    return lambda source, names=None: chunks(source, names, rows=rows)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("top", [None, 2])
def test_scattered_requests_come_out_as_they_do_in_memory(base_model, impressions, tmp_path, top):
    rows = impressions([6, 7, 8])
    tied = rows.head(200).with_columns(chance=-1.0)
    rows = pl.concat([rows, tied]).sample(fraction=1, shuffle=True, seed=0)
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    rows.head(1500).write_parquet(files[0])
    other = rows.slice(1500).with_columns(pl.col("tab").cast(str), score=1, topics=pl.lit("t9"))
    other.drop("rating").write_parquet(files[1])
    options = {"policy": POLICY, "top": top, "explain": True, "threads": 1}

    base_model.rank(files, out=tmp_path / "out.parquet", **options)

    written = pl.read_parquet(tmp_path / "out.parquet")
    assert_frame_equal(written, base_model.rank(files, **options), check_exact=True)
    first_seen = rows["request_id"].unique(maintain_order=True)
    assert written["request_id"].unique(maintain_order=True).equals(first_seen)


@pytest.mark.usefixtures("small_pieces")
def test_pieces_stay_small_and_keep_each_key_whole():
    keys = np.random.default_rng(0).integers(700, size=5000)
    keys[::10] = np.iinfo(np.int64).max  # one key with more rows than a piece
    given = [Rows(features={"row": at}, time=keys[at]) for at in np.split(np.arange(5000), 50)]
    pieces = list(spool.grouped(given, lambda rows: rows.time))
    assert max(map(len, pieces[:-1])) < 2 * 256
    found = [rows.features["row"][np.argsort(rows.time, kind="stable")] for rows in pieces]
    np.testing.assert_array_equal(np.concatenate(found), np.argsort(keys, kind="stable"))
