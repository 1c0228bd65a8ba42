"""The real server, in a process of its own."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.cli import main
from hedgerank.decisions import read_decisions
from hedgerank.evaluation.held_out import score_held_out
from hedgerank.features.reading import TableRows, open_log
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.snapshot import Snapshot

SERVE = ["-m", "hedgerank", "serve", "--port", "0"]
TWO_WORKERS = """
import functools, os, sys
from hedgerank.server.run import serve
clock = functools.partial(os.path.getmtime, sys.argv[2])
serve(sys.argv[1], port=0, workers=2, token="secret", clock=clock, poll_seconds=0.02)
"""
FEW_FILES = """
import resource, sys
from hedgerank.server.connections import LimitedConnection
from hedgerank.server.run import serve
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
LimitedConnection.silence_seconds = 2
serve(sys.argv[1], port=0)
"""
COMPILING = """
import gc, json, pathlib, sys
from numba.core.dispatcher import Dispatcher
from starlette.testclient import TestClient
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

def compiled():
    kernels = [each for each in gc.get_objects() if type(each).__base__ is Dispatcher]
    return {(each.py_func.__qualname__, types) for each in kernels for types in each.overloads}

calls = json.load(sys.stdin)
for model in map(pathlib.Path, sys.argv[1:]):
    with TestClient(Worker(Options(model=model, log=model / "decisions")).app) as client:
        when_ready = compiled()
        for path, body in calls:
            client.post(path, json=body).raise_for_status()
    assert when_ready and compiled() == when_ready, compiled() - when_ready
"""
LABELS = ["position", "is_click", "is_like", "play_time_ms"]
ITEM_FIELDS = ["video_id", "source", "duration_ms"]


def bodies(candidates, **more):
    for (name, user), rows in candidates.group_by("request_id", "user_id", maintain_order=True):
        listed = rows.select("video_id", "source").to_dicts()
        yield {"id": name, "user": user, "candidates": listed} | more


def test_http_python_and_the_command_agree_and_torch_is_never_imported(site, video, launch):
    candidates = video.world.requests().head(150).drop("duration_ms")
    given, out = site.model.with_name("in.parquet"), site.model.with_name("out.parquet")
    candidates.write_parquet(given)
    main(["rank", str(site.model), str(given), "--out", str(out)])
    ranked = pl.read_parquet(out).select("request_id", "score", item="video_id")
    inherited = {"PROMETHEUS_MULTIPROC_DIR": str(site.model / "another program's")}
    with launch("-X", "importtime", *SERVE, site.model, **inherited) as server:
        for body in bodies(candidates):
            items = server.client.post("/rank", json=body).json()["items"]
            assert items == video.model.rank(body["candidates"], user=body["user"])
            assert items == ranked.filter(request_id=body["id"]).drop("request_id").to_dicts()
        server.client.post("/feedback", json={"id": body["id"]}).raise_for_status()
        server.client.get("/openapi.json").raise_for_status()
        assert "hedgerank_rankings_total" in server.client.get("/metrics").text
    imported = {line.split("|")[-1].strip() for line in server.errors.read_text().splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported


def assert_silent_connections_are_dropped(client):
    with ExitStack() as stack:
        address = client.base_url.host, client.base_url.port
        for number in range(300):  # more than the server has descriptors
            silent = stack.enter_context(socket.create_connection(address, timeout=120))
            silent.sendall(b"POST /rank HTTP/1.1\r\n" * (number % 2))
            # This also waits until they are accepted. A burst beyond the server's spare descriptors
            # would make the event loop turn away whatever came with it.
            if number % 50 == 49:
                assert client.get("/healthz", headers={"Connection": "close"}).is_success
        with suppress(ConnectionResetError):
            assert silent.recv(1) == b""


def test_a_server_outlasts_silent_connections_and_its_feedback_survives_kill_9(site, launch, ask):
    def tell(client, answer):
        items = [{"item": answer["items"][0]["item"], "is_click": 1}]
        client.post("/feedback", json={"id": answer["id"], "items": items}).raise_for_status()

    with launch("-c", FEW_FILES, site.model) as server:
        assert_silent_connections_are_dropped(server.client)
        answers = [ask(server.client) for _ in range(20)]
        for answer in answers[1:]:
            tell(server.client, answer)
        server.process.kill()
    tell(site.worker(clock=time.time), answers[0])
    rows = pl.concat(read_decisions(site.log, wait_minutes=0))
    assert rows.select("request", "is_click").rows() == [(each["id"], 1) for each in answers]


def test_a_worker_that_is_ready_has_nothing_left_to_compile(site, tmp_path, live_video):
    hedgerank.Model(live_video.model.scorer.snapshot).save(tmp_path / "live")
    rich = {"video_id": "é", "tags": ["a", 1], "duration_ms": 1.5, "created_ms": "31/12/2024"}
    lists = [[1], list(range(600)), ["a", 1.5], [rich], [rich, 7, {"video_id": 2**70}]]
    context, event = {"source": "popular"}, {"user_id": "new", "is_click": 1}
    ranks = [("/rank", {"id": "r", "candidates": each, "context": context}) for each in lists]
    ranks += [("/recommend", {"context": context} | by) for by in ({"user": 1}, {"recent": [1, 2]})]
    outcomes = [
        ("/feedback", {"id": "r", "items": [{"item": 7, "is_click": 1}]}),
        ("/feedback", {"id": "r", "items": [{"item": 7, "is_like": 1}, {"item": "é"}]}),
        ("/events", {"events": [event | {"video_id": 1}]}),
        ("/events", {"events": [event | rich | {"id": n} for n in range(5000)]}),
    ]
    script = [sys.executable, "-c", COMPILING, site.model, tmp_path / "live"]
    subprocess.run(script, input=json.dumps(ranks + outcomes + ranks), text=True, check=True)


def replay(client, clock, log, midway):
    """Rank each request at its time, and send each outcome by either route once it is known."""
    known = pl.col("time_ms") + pl.col("play_time_ms") + 60_000
    log, clicks = log.with_columns(known=known).with_row_index(), {}
    requests = log.partition_by("request_id")
    steps = [(row["known"], row) for row in log.to_dicts()]
    steps += [(rows["time_ms"].min(), rows) for rows in requests]
    for number, (when, step) in enumerate(sorted(steps, key=lambda each: each[0])):
        os.utime(clock, ns=(when * 10**6,) * 2)
        if isinstance(step, pl.DataFrame):
            body = {"id": step["request_id"][0], "user": step["user_id"][0], "explain": True}
            body["candidates"] = step.select(ITEM_FIELDS).to_dicts()
            for each in client.post("/rank", json=body).json()["items"]:
                clicks[body["id"], each["item"]] = each["signals"]["click"]
        elif step["index"] % 2:
            items = [{name: step[name] for name in LABELS} | {"item": step["video_id"]}]
            body = {"id": step["request_id"], "items": items}
            client.post("/feedback", json=body).raise_for_status()
        else:
            client.post("/events", json={"events": [step]}).raise_for_status()
        if number == len(steps) // 2:
            midway()
    return [clicks[pair] for pair in log.select("request_id", "video_id").rows()]


def test_two_workers_score_as_evaluate_replays_over_a_reload_and_end_with_their_parent(
    live_site, live_video, launch, ask, metric
):
    model, clock = live_video.model, live_site.model.with_name("clock")
    day = live_video.world.copy().log(1, rows_per_day=300).sort("time_ms", maintain_order=True)
    log, old = day.head(120), Folder(live_site.model).load()
    replayed = score_held_out(model.scorer, list(map(TableRows, open_log(model.config, log))), 1)
    clock.touch()
    with launch("-c", TWO_WORKERS, live_site.model, clock) as server:
        client, answers = server.client, []
        assert client.get("/metrics").status_code == 401
        client.headers = {"Authorization": "Bearer secret", "Connection": "close"}

        def reload_under_load():
            new = Snapshot(old.manifest | {"version": "next"}, old.graph, old.arrays)
            Folder(live_site.model).save(new)
            with ThreadPoolExecutor(4) as pool:
                while len(answers) < 20_000 and metric(client, "model", version="next") < 2:
                    answers.extend(pool.map(lambda _: ask(client), range(8)))

        while metric(client, "model") < 2:
            time.sleep(0.05)
        clicks = replay(client, clock, log, reload_under_load)
        assert np.abs(clicks - replayed.ranking["click"]).max() < 1e-5
        assert np.abs(clicks - replayed.frozen["click"]).max() > 1e-3
        ranked = len(answers) + log["request_id"].n_unique()
        assert metric(client, "requests_total", path="/rank", status="200") == ranked
        assert metric(client, "feedback_total", request="known") == len(log) / 2
        server.process.kill()
        await_refusal(client)
    assert sum(each["request"].n_unique() for each in read_decisions(live_site.log)) == ranked


def await_refusal(client):
    for _ in range(3000):
        try:
            socket.create_connection((client.base_url.host, client.base_url.port), 120).close()
        except ConnectionRefusedError:
            return
        time.sleep(0.05)
    pytest.fail("the workers still hold the port")
