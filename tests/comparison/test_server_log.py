"""Policies compared on what the server logged."""

from itertools import count

import polars as pl
import pytest
from starlette.testclient import TestClient

import hedgerank
from benchmarks.off_policy import OTHER
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.decisions.folder_access import prepare
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

LONG_AGO = 1_736_100_000


def serve(video, folder, requests, *, sample):
    """Users click the even ids, and see only the first two of three. Returns their requests."""
    hedgerank.Model(video.model.scorer.snapshot).save(folder / "model")
    prepare(folder / "log")
    (folder / "policy.toml").write_text(f"[serving]\nshuffle = 1\nsample = {sample}\n")
    ticks = count()
    options = Options(
        model=folder / "model",
        log=folder / "log",
        policy=folder / "policy.toml",
        clock=lambda: LONG_AGO + next(ticks) / 1000,
    )
    asked = pl.DataFrame({"user_id": range(requests)}).join(
        pl.DataFrame({"video_id": range(4), "source": "popular"}), how="cross"
    )
    with TestClient(Worker(options).app) as client:
        for user in range(requests):
            body = {"user": user, "candidates": [0, 1, 2, 3], "context": {"source": "popular"}}
            answer = client.post("/rank", json=body | {"top": 3}).json()
            seen = [{"item": e["item"], "is_click": 1 - e["item"] % 2} for e in answer["items"][:2]]
            client.post("/feedback", json={"id": answer["id"], "items": seen}).raise_for_status()
    return asked


def test_the_servers_shuffles_estimate_another_policy(video, tmp_path):
    asked = serve(video, tmp_path, 300, sample=1)
    report = video.model.evaluate(tmp_path / "log", policies={"other": OTHER}, threads=1)
    seen = video.model.rank(asked, policy=OTHER, top=2)
    truth = (seen["video_id"] % 2 == 0).sum() / (3 * 300)
    found = report["policy.reward"].tables["estimates"].filter(policy="other")
    # The server draws unseeded: five standard errors, so that chance never fails this.
    assert ((found["value"] - truth).abs() < 1.25 * (found["high"] - found["low"])).all()
    assert (found["high"] - found["low"]).max() < 0.3
    tuning = video.model.tune(tmp_path / "log", maximize="duration_ms", threads=1)
    assert tuning.report["evidence"].findings[0].startswith("From 300 lists of 300 users")


def test_a_log_without_all_candidates_is_refused(video, tmp_path):
    serve(video, tmp_path, 5, sample=0)
    with pytest.raises(RefusedError, match="set `sample = 1`"):
        video.model.evaluate(tmp_path / "log", policies=[OTHER], threads=1)
    tuning = video.model.tune(tmp_path / "log", maximize="watch", threads=1)
    assert not tuning.changed
    assert "set `sample = 1`" in tuning.report.verdict.summary


def test_a_reward_that_no_item_had_is_named(video, tmp_path):
    serve(video, tmp_path, 5, sample=1)
    with pytest.raises(DataError, match=r'"is_clik" was reported for no item.*mean "is_click"'):
        video.model.evaluate(tmp_path / "log", policies=[OTHER], reward="is_clik")


def test_the_arms_of_a_servers_file_are_compared(video, tmp_path, write_toml):
    serve(video, tmp_path, 40, sample=1)
    arms = {"serving": {"arms": {"control": {}, "new": {"policy": OTHER}}}}
    file = write_toml(tmp_path / "test.toml", arms)
    report = video.model.evaluate(tmp_path / "log", policies=[file], threads=1)
    assert "test.new" in report["policy.reward"].tables["estimates"]["policy"]
