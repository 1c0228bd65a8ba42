"""What the decision log holds, and what a model learns from it."""

import shutil
import time

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.cli import main
from hedgerank.core.errors import DataError
from hedgerank.core.keys import ABSENT, keys_of_values
from hedgerank.decisions import joining, loading, read_decisions
from hedgerank.decisions.segments import Segment


def keys(*values):
    return keys_of_values(values).tolist()


def test_the_log_holds_the_answer_with_its_features_and_signals(site, video, ask):
    client = site.worker('[serving]\nsample = 0.0\nalso_log = "shelf"')
    candidates = [{"video_id": n, "shelf": f"s{n}", "secret": 1} for n in range(20)]
    answer = ask(client, candidates=candidates, top=5, explain=True)
    site.stop()
    (rows,) = read_decisions(site.log, rows="all")
    rows = rows.sort("returned_at")
    assert rows["item"].to_list() == [each["item"] for each in answer["items"]]
    assert rows["score"].to_list() == [each["score"] for each in answer["items"]]
    assert rows["signal.fair.z"].to_list() == [e["signals"]["fair.z"] for e in answer["items"]]
    assert rows["shelf"].to_list() == [f"s{item}" for item in rows["item"]]
    assert "secret" not in rows
    lengths = video.world.items()["duration_ms"]
    assert rows["duration_ms"].to_list() == lengths.gather(rows["item"]).to_list()
    about = rows.select("request", "arm", "model_version", "user", "source").unique().rows()
    assert about == [(answer["id"], "default", video.model.version, 1, "popular")]


def test_only_items_reported_as_seen_are_learned_and_a_label_left_out_is_unknown(site, ask):
    client = site.worker()
    answer, _ = ask(client, top=10), ask(client)
    first, _, third = (each["item"] for each in answer["items"][:3])
    items = [
        {"item": first, "position": 4, "play_time_ms": 1e9},
        {"item": str(third), "is_click": 1},
    ]
    client.post("/feedback", json={"id": answer["id"], "items": [*items, {"item": "never shown"}]})
    site.stop()
    given = site.unlearned()
    rows = given.rows.take(np.argsort(given.rows.position))
    assert rows.features["video_id"].tolist() == keys(third, first)
    found = [rows.position, rows.labels["click"], rows.labels["finish"], rows.served]
    np.testing.assert_array_equal(found, [[2, 4], [1, np.nan], [np.nan, 1], [1, 1]])
    assert "duration_ms" not in rows.features  # it was looked up, so a newer table may correct it
    assert "no feedback, which teach nothing: 1." in given.notes
    assert "did not return them: 1." in given.notes
    assert 'task "like" a value: it needs "is_like"' in given.notes


def test_a_null_is_unknown_and_a_field_left_out_is_looked_up(site, ask, tell):
    client = site.worker("value = { click = 1.0 }")
    given = [
        {"video_id": 1, "category": None},
        2,
        {"video_id": 3, "category": "new", "source": "x"},
    ]
    tell(client, ask(client, candidates=given), seen=3)
    features = site.unlearned().rows.features
    assert features["category"].tolist() == [*keys(None), ABSENT, *keys("new")]
    assert features["source"].tolist() == keys("popular", "popular", "x")


def test_an_item_that_was_returned_twice_goes_by_its_position(site, ask):
    client = site.worker("value = { click = 1.0 }")
    answer = ask(client, candidates=[5, 5, 5])
    items = [{"item": 5, "position": 2, "is_click": 1}, {"item": 5, "is_click": 0}]
    client.post("/feedback", json={"id": answer["id"], "items": items})
    (rows,) = read_decisions(site.log)
    assert rows.select("returned_at", "is_click").rows() == [(0, 0), (2, 1)]


def test_feedback_counts_once_and_only_in_time_for_a_known_request(site, ask, tell, metric):
    one, other = site.worker(), site.worker()
    site.now += 3590  # the feedback falls in the next hour's folder
    answer, slow = ask(one), ask(one)
    site.now += 20
    for client, liked in [(one, 0), (other, 0), (other, 1), (one, 0)]:  # the last is a late retry
        assert tell(client, answer, is_like=liked).json() == {"id": answer["id"]}
    assert tell(one, answer | {"id": "unheard of"}).status_code == 200
    site.now += 7 * 86_400
    tell(one, slow)
    assert metric(one, "feedback_total", request="unknown") == 1
    site.stop()
    given = site.unlearned()
    assert given.rows.request_id.tolist() == keys(answer["id"]) * 2
    assert given.rows.labels["like"].tolist() == [1, 1]
    assert "counted once: 2." in given.notes
    assert "came after `late_days`: 2." in given.notes


def test_feedback_goes_to_the_latest_request_with_its_id(site, ask, tell):
    client = site.worker()
    tell(client, ask(client, id=7, user=1), seen=1)
    ask(client, id="7", user=2)
    tell(client, ask(client, id=7, user=3), seen=3)
    site.stop()
    assert site.unlearned().rows.features["user_id"].tolist() == keys(1, 3, 3, 3)


def test_a_clock_that_steps_back_loses_no_feedback_and_keeps_its_order(site, ask, tell):
    client = site.worker()
    site.now += 1
    first, second = ask(client), ask(client)
    site.now += 10
    tell(client, second, is_like=0)
    site.now -= 5
    tell(client, second, is_like=1)
    site.now -= 7  # before the request, and in the hour before
    tell(client, first, is_like=1)
    assert site.unlearned().rows.labels["like"].tolist() == [1] * 4


def test_ids_of_any_length_are_learned_as_they_were_served(site, ask, tell):
    client, ids = site.worker("value = { click = 1.0 }"), [2**70 + 1, 2**53 + 1, 1.5, "007"]
    tell(client, ask(client, user=2**64, candidates=ids), seen=4)
    features = site.unlearned().rows.features
    assert features["user_id"].tolist() == keys(str(2**64)) * 4
    assert features["video_id"].tolist() == keys(*map(str, ids))


def test_a_label_out_of_range_is_left_out_and_blocks_nothing(site, ask, tell):
    client = site.worker()
    tell(client, ask(client), play_time_ms=-5)
    given = site.unlearned()
    assert np.isnan(given.rows.labels["watch"]).all()
    assert 'task "watch" left out, as they are out of range: 2.' in given.notes


def test_the_candidates_for_debiasing_represent_all_candidates(site, ask, tell):
    client = site.worker("[serving]\nsample = 0.25")
    for _ in range(30):
        tell(client, answer := ask(client, candidates=list(range(200)), top=20))
    items = site.unlearned().candidates.features["video_id"]
    assert len(items) == pytest.approx(1500, abs=170)
    returned = np.isin(items, keys_of_values([each["item"] for each in answer["items"]]))
    assert returned.mean() == pytest.approx(0.1, abs=0.04)


def test_each_request_is_learned_once_as_the_log_grows_and_again_after_a_rollback(site, ask, tell):
    client = site.worker(clock=lambda: site.now)  # identical requests, even in their times
    tell(client, ask(client, id="a"))
    assert (site.update().rows, site.update().rows) == (2, 0)
    site.now += 3601
    tell(client, ask(client, id="b"))
    site.now -= 3601
    tell(client, ask(client, id="c"), seen=3)
    assert site.update().rows == 5
    hedgerank.rollback(site.model)
    moved = shutil.copytree(site.log, site.log.with_name("moved"))
    assert hedgerank.load(site.model).update([site.log, moved], threads=1).rows == 5


def test_the_hours_that_no_feedback_can_correct_are_not_read_again(site, ask, tell, monkeypatch):
    client = site.worker()
    tell(client, ask(client))
    site.update()
    (old,) = site.log.glob("*/*")
    site.now += 8 * 86_400
    tell(client, ask(client))
    index, read = Segment.index, {}

    def counted(segment, *offsets):
        found = index(segment, *offsets)
        read[segment.path] = read.get(segment.path, 0) + len(found.records)
        return found

    monkeypatch.setattr(Segment, "index", counted)
    assert hedgerank.load(site.model).evaluate(site.log, threads=1)["tasks"].tables
    assert (read.pop(old), len(read)) == (0, 1)


def test_the_result_does_not_depend_on_how_much_is_held_in_memory(site, ask, tell, monkeypatch):
    clients, answers = [site.worker(), site.worker()], []
    for number in range(24):
        site.now += 1000
        answers.append(ask(clients[number % 2], user=number, id=number % 20))
        tell(clients[number % 3 == 0], answers[number // 2], is_like=number % 2)
    site.stop()
    whole, notes = pl.concat(read_decisions(site.log)), site.unlearned().notes
    for module, name in [
        (joining, "_SPAN_BYTES"),
        (joining, "_CACHED_BYTES"),
        (loading, "CHUNK_BYTES"),
    ]:
        monkeypatch.setattr(module, name, 1)
    pieces = list(read_decisions(site.log))
    assert len(pieces) > 10
    joined = pl.concat(pieces, how="diagonal_relaxed").sort("time", maintain_order=True)
    assert joined.select(whole.columns).rows() == whole.rows()
    assert site.unlearned().notes == notes


def test_a_request_waits_for_its_feedback_unless_told_otherwise(site, ask, tell, capsys):
    client = site.worker(clock=time.time)
    tell(client, ask(client))
    with pytest.raises(DataError, match="still waiting for feedback, left for later: 1"):
        hedgerank.load(site.model).evaluate(site.log)
    main(["update", str(site.model)])
    assert "is unchanged" in capsys.readouterr().out
    main(["update", str(site.model), "--wait-minutes", "0"])
    assert "Learned 2 rows" in capsys.readouterr().out


def test_logs_named_together_are_joined_and_a_copy_counts_once(site, ask, tell, tmp_path):
    elsewhere, copy = tmp_path / "elsewhere", tmp_path / "copy"
    one, other = site.worker(), site.worker(log=elsewhere)
    tell(other, ask(one), seen=3)
    shutil.copytree(elsewhere, copy)
    tell(other, ask(other), seen=2)
    site.stop()
    given = site.unlearned(elsewhere, copy)
    assert len(given.rows) == 5
    assert "eedback skipped" not in given.notes
    assert "Duplicate" not in given.notes


def test_later_feedback_corrects_what_was_learned_once(site, ask, tell):
    client = site.worker()
    tell(client, answer := ask(client), is_like=0)
    assert site.update().rows == 2
    site.now += 3 * 86_400
    tell(client, answer, seen=1, is_like=1)
    given = site.unlearned()
    assert given.rows is None
    corrections = given.corrections
    assert [corrections.learned_labels["like"], corrections.labels["like"]] == [0, 1]
    assert "later feedback corrected: 1." in " ".join(site.update().notes)
    assert site.unlearned().corrections is None
    site.now += 5 * 86_400
    tell(client, answer, seen=2, is_like=1)
    assert "came after `late_days`: 1." in " ".join(site.update().notes)


def test_what_a_client_sends_never_replaces_a_tables_value(site, video, ask, tell):
    def lengths():
        decider, context = hedgerank.load(site.model).decider(), {"source": "popular"}
        return (
            decider.answer(1, [5, 6, "new"], context).scored.rows.features["duration_ms"].tolist()
        )

    client, in_table = site.worker("value = { click = 1.0 }"), lengths()[:2]
    overrides = [{"video_id": item, "duration_ms": 77} for item in (5, "new")]
    tell(client, ask(client, candidates=overrides))
    event = {"user_id": 1, "video_id": 6, "duration_ms": 77, "is_click": 1}
    client.post("/events", json={"events": [event]}).raise_for_status()
    assert site.update().rows == 3
    assert lengths() == [*in_table, 77]
