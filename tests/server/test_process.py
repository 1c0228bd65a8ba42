"""The real server, in a process of its own."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.cli import main
from hedgerank.decisions import read_decisions
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.snapshot import Snapshot

SERVE = ["-m", "hedgerank", "serve", "--port", "0"]
SIMULATED = """
import pathlib, sys
from hedgerank.server.run import serve
clock = lambda: int(pathlib.Path(sys.argv[2]).read_text()) / 1000
serve(sys.argv[1], port=0, policy=sys.argv[3], clock=clock, poll_seconds=0.02)
"""
LABELS = ["position", "is_click", "is_like", "play_time_ms"]


def bodies(candidates, **more):
    for (name, user), rows in candidates.group_by("request_id", "user_id", maintain_order=True):
        listed = rows.select("video_id", "source").to_dicts()
        yield {"id": name, "user": user, "candidates": listed} | more


def await_version(client, version):
    for _ in range(3000):
        if client.get("/readyz").json()["model_version"] == version:
            return
        time.sleep(0.02)
    pytest.fail(f"version {version} was never served")


def test_http_python_and_the_command_agree_and_torch_is_never_imported(site, video, launch):
    candidates = video.world.requests().head(150).drop("duration_ms")
    given, out = site.model.with_name("in.parquet"), site.model.with_name("out.parquet")
    candidates.write_parquet(given)
    main(["rank", str(site.model), str(given), "--out", str(out)])
    ranked = pl.read_parquet(out).select("request_id", "score", item="video_id")
    with launch("-X", "importtime", *SERVE, site.model) as server:
        for body in bodies(candidates):
            items = server.client.post("/rank", json=body).json()["items"]
            assert items == video.model.rank(body["candidates"], user=body["user"])
            assert items == ranked.filter(request_id=body["id"]).drop("request_id").to_dicts()
        server.client.post("/feedback", json={"id": body["id"]}).raise_for_status()
        server.client.get("/openapi.json").raise_for_status()
    imported = {line.split("|")[-1].strip() for line in server.errors.read_text().splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported


def test_a_model_that_learns_only_from_the_servers_log_improves(site, video, launch):
    world, clock = video.world.copy(), site.model.with_name("clock")
    site.policy.write_text("[serving]\nsample = 1.0")  # so that nothing is left to chance
    with launch("-c", SIMULATED, site.model, clock, site.policy) as server:
        for _ in range(4):
            candidates, shown = world.requests(), []
            clock.write_text(str(candidates["time_ms"].min()))
            for body in bodies(candidates, top=10):
                items = server.client.post("/rank", json=body).json()["items"]
                shown += [{"request_id": body["id"], "video_id": each["item"]} for each in items]
            log = world.respond(pl.DataFrame(shown))
            for (name,), rows in log.group_by("request_id"):
                items = rows.select(*LABELS, item="video_id").to_dicts()
                assert server.client.post("/feedback", json={"id": name, "items": items}).is_success
            world.next_day()
            model = hedgerank.load(site.model)
            tables = {"users": world.users(), "items": world.items()}
            assert model.update(site.log, **tables, threads=1).rows == len(log)
            model.save(site.model)
            await_version(server.client, model.version)

    candidates, stale = world.requests(), hedgerank.Model(video.model.scorer.snapshot)
    stale.update(**tables, threads=1)  # so that only the log sets the two apart
    error = ((pl.col("click") - pl.col("true_click")) ** 2).mean()
    truths, clicks, errors = world.truth(candidates), [], []
    for each in (stale, model):
        clicks.append(world.truth(each.rank(candidates, top=10))["true_click"].mean())
        errors.append(each.score(truths).select(error).item())
    assert clicks[1] > clicks[0]
    assert errors[1] < errors[0]

    # The reported positions were learned as a bias, which ranking leaves out.
    rows = world.truth(candidates.with_columns(position=0))
    clicks = [model.score(rows.with_columns(position=at))["click"] for at in (0, 9)]
    assert clicks[0].equals(clicks[1])
    parsed = model.decider().answer(1, [1] * 2, {"source": "popular"}).scored.rows
    first, tenth = model.scorer.score(replace(parsed, position=np.array([0.0, 9]))).columns["click"]
    assert first > 1.15 * tenth


def test_acknowledged_feedback_survives_kill_9_and_may_follow_a_restart(site, launch, ask):
    def tell(client, answer):
        items = [{"item": answer["items"][0]["item"], "is_click": 1}]
        client.post("/feedback", json={"id": answer["id"], "items": items}).raise_for_status()

    with launch(*SERVE, site.model) as server:
        answers = [ask(server.client) for _ in range(20)]
        for answer in answers[1:]:
            tell(server.client, answer)
        server.process.kill()
    tell(site.worker(clock=time.time), answers[0])
    rows = pl.concat(read_decisions(site.log, wait_minutes=0))
    assert rows.select("request", "is_click").rows() == [(each["id"], 1) for each in answers]


def test_several_workers_drop_no_request_over_a_reload_and_share_their_metrics(
    site, video, launch, ask, metric
):
    with launch(*SERVE, site.model, "--workers", 2, HEDGERANK_TOKEN="secret") as server:
        client = server.client
        assert client.get("/metrics").status_code == 401
        client.headers = {"Authorization": "Bearer secret", "Connection": "close"}
        old, answers = Folder(site.model).load(), [ask(client)]
        Folder(site.model).save(Snapshot(old.manifest | {"version": "next"}, old.graph, old.arrays))
        with ThreadPoolExecutor(4) as pool:
            while len(answers) < 20_000 and metric(client, "model", version="next") < 2:
                answers += pool.map(lambda _: ask(client), range(8))
        answers += [ask(client)]
        for answer in answers[-20:]:
            client.post("/feedback", json={"id": answer["id"]}).raise_for_status()
        assert metric(client, "requests_total", path="/rank", status="200") == len(answers)
        assert metric(client, "feedback_total", request="known") == len(answers[-20:])
    assert {answer["model_version"] for answer in answers} == {video.model.version, "next"}
    assert len(pl.concat(read_decisions(site.log, wait_minutes=0))) == len(answers)
