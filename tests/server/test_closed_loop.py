"""A server, its users and daily updates, with no other log."""

from dataclasses import replace

import numpy as np
import polars as pl

import hedgerank

LABELS = ["position", "is_click", "is_like", "play_time_ms"]


def test_a_model_that_learns_only_from_the_servers_log_improves(site, video):
    world = video.world.copy()
    site.stop_clock()
    client = site.worker("[serving]\nsample = 1.0")  # so that nothing is left to chance
    for _ in range(4):
        candidates, shown = world.requests(), []
        site.now = candidates["time_ms"].min() / 1000
        for (name, user), rows in candidates.group_by("request_id", "user_id", maintain_order=True):
            listed = rows.select("video_id", "source").to_dicts()
            body = {"id": name, "user": user, "candidates": listed, "top": 10}
            items = client.post("/rank", json=body).json()["items"]
            shown += [{"request_id": name, "video_id": each["item"]} for each in items]
        log = world.respond(pl.DataFrame(shown))
        for (name,), rows in log.group_by("request_id", maintain_order=True):
            items = rows.select(*LABELS, item="video_id").to_dicts()
            assert client.post("/feedback", json={"id": name, "items": items}).is_success
        world.next_day()
        tables = {"users": world.users(), "items": world.items()}
        assert site.update(**tables).rows == len(log)
        client.look()

    model = hedgerank.load(site.model)
    assert client.get("/readyz").json()["model_version"] == model.version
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
