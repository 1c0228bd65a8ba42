"""A decision log of format 1 opens whole, and a model that has learned part of it learns the rest.

`released/decisions-1` has the log of two workers, a model that has learned its first 30 requests,
and what `read_decisions` gave in that release. Never regenerate it.
"""

import shutil
import stat
from pathlib import Path

import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from starlette.testclient import TestClient

import hedgerank
from hedgerank.decisions import read_decisions
from hedgerank.decisions.folder_access import prepare
from hedgerank.decisions.records import Decision
from hedgerank.decisions.segments import segments_of
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

RELEASED = Path(__file__).parent / "released" / "decisions-1"
UNLEARNED_ROWS = 60  # three seen items in each of 20 answered requests


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "copy")


def test_it_gives_the_table_that_the_release_gave():
    (found,) = read_decisions(RELEASED / "log", rows="all")
    expected = pl.read_parquet(RELEASED / "all.parquet")
    assert_frame_equal(found, expected, check_column_order=False)


def test_a_record_decodes_as_the_documented_class():
    segment = segments_of([RELEASED / "log"])[0]
    records = segment.index().records
    payloads = segment.payloads(records["start"][records["kind"] == 1])
    ids = {msgspec.msgpack.decode(payload, type=Decision).id for payload in payloads}
    assert set() < ids < set(pl.read_parquet(RELEASED / "all.parquet")["request"])


def test_each_request_is_learned_once_across_the_upgrade(copy):
    model, log = hedgerank.load(copy / "model"), copy / "log"
    log.chmod(0o755)
    prepare(log)
    assert not log.stat().st_mode & stat.S_IRWXO
    last = pl.read_parquet(copy / "all.parquet").filter(request="r54", returned_at=0)
    options = Options(model=copy / "model", log=log, clock=lambda: last["time"][0].timestamp() + 9)
    with TestClient(Worker(options).app) as client:  # new feedback, for a request of format 1
        items = [{"item": last["item"][0], "clicked": 1}]
        client.post("/feedback", json={"id": "r54", "items": items}).raise_for_status()
    assert model.update(log, force=True, threads=1).rows == UNLEARNED_ROWS + 1
    assert model.update(log, force=True, threads=1).rows == 0


@pytest.mark.parametrize("byte", [22, 23, 29, 30], ids=["time", "sign", "wait", "long wait"])
def test_a_flipped_bit_in_a_time_or_a_wait_hides_nothing(copy, byte):
    segment = segments_of([copy / "log"])[0]
    data, records = bytearray(segment.path.read_bytes()), segment.index().records
    data[records["start"][records["kind"] == 1][3] + byte] ^= 0x80
    segment.path.write_bytes(data)
    (found,) = read_decisions(copy / "log")
    assert (found["request"].n_unique(), found["seen"].sum()) == (55, 132)
