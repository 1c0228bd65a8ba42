"""What the decision log holds, and what a model learns from it."""

import errno
import os
import shutil
import time
from concurrent.futures import Future

import polars as pl
import pytest

import hedgerank
from hedgerank.cli import main
from hedgerank.core.errors import DataError
from hedgerank.decisions import read_decisions
from hedgerank.decisions.journal import Journal
from hedgerank.decisions.lessons import lessons
from hedgerank.decisions.segments import DECISION, Entry, Segment, segments_of


def table(site, **options):
    return pl.concat(read_decisions(site.log, **options), how="diagonal_relaxed")


def lesson(site):
    """The rows and candidates that an update would be given, and its notes."""
    model = hedgerank.load(site.model)
    with lessons(model.config, site.log, saved=model.scorer.snapshot.arrays) as given:
        rows, candidates = (
            pl.concat((pl.read_parquet(each.name) for each in paths), how="diagonal_relaxed")
            if paths
            else None
            for paths in (given.log, given.candidates)
        )
    return rows, candidates, " ".join(given.notes)


def tell(client, answer, seen=2, **fields):
    items = [
        {"item": each["item"], "is_click": place % 2} | fields
        for place, each in enumerate(answer["items"][:seen])
    ]
    return client.post("/feedback", json={"id": answer["id"], "items": items})


def test_the_log_holds_the_answer_with_its_features_and_signals(site, video, ask):
    client = site.worker('[serving]\nsample = 0.0\nalso_log = "shelf"')
    candidates = [{"video_id": n, "shelf": f"s{n}", "secret": 1} for n in range(20)]
    answer = ask(client, candidates=candidates, top=5, explain=True)
    site.stop()
    rows = table(site, rows="all").sort("returned_at")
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
    rows, _, notes = lesson(site)
    learned = rows.select("video_id", "@position.", "@labels.click", "@labels.finish")
    assert set(learned.rows()) == {(first, 4, None, 1), (third, 2, 1, None)}
    assert "duration_ms" not in rows  # it was looked up, so a newer table may correct it
    assert "no feedback, which teach nothing: 1." in notes
    assert "did not return them: 1." in notes
    assert 'task "like" a value: it needs "is_like"' in notes


def test_feedback_counts_once_and_only_in_time_for_a_known_request(site, ask, metric):
    one, other = site.worker(), site.worker()
    site.now += 3590  # the feedback falls in the next hour's folder
    answer, slow = ask(one), ask(one)
    site.now += 20
    for client, liked in [(one, 0), (other, 0), (other, 1), (one, 0)]:  # the last is a late retry
        assert tell(client, answer, is_like=liked).json() == {"id": answer["id"]}
    assert tell(one, answer | {"id": "unheard of"}).status_code == 200
    site.now += 3600
    tell(one, slow)
    assert metric(one, "feedback_total", request="unknown") == 1
    site.stop()
    rows, _, notes = lesson(site)
    assert rows.select("request_id", "@labels.like").rows() == [(answer["id"], 1)] * 2
    assert "counted once: 2." in notes
    assert "after the waiting time: 2." in notes


def test_feedback_goes_to_the_latest_request_with_its_id(site, ask):
    client = site.worker()
    tell(client, ask(client, id=7, user=1), seen=1)
    ask(client, id="7", user=2)
    tell(client, ask(client, id=7, user=3), seen=3)
    site.stop()
    assert lesson(site)[0]["user_id"].to_list() == [1, 3, 3, 3]


def test_ids_of_any_length_are_learned_as_they_were_served(site, ask):
    client, ids = site.worker("value = { click = 1.0 }"), [2**70 + 1, 2**53 + 1, 1.5, "007"]
    tell(client, ask(client, user=2**64, candidates=ids), seen=4)
    rows = lesson(site)[0]
    assert set(rows.select("user_id", "video_id").rows()) == {(str(2**64), str(i)) for i in ids}


def test_a_label_out_of_range_is_left_out_and_blocks_nothing(site, ask):
    client = site.worker()
    tell(client, ask(client), play_time_ms=-5)
    site.stop()
    rows, _, notes = lesson(site)
    assert rows["@labels.watch"].to_list() == [None, None]
    assert 'task "watch" left out, as they are out of range: 2.' in notes


def test_the_candidates_for_debiasing_represent_all_candidates(site, ask):
    client = site.worker("[serving]\nsample = 0.25")
    for _ in range(30):
        tell(client, answer := ask(client, candidates=list(range(200)), top=20))
    site.stop()
    items = lesson(site)[1]["video_id"]
    assert len(items) == pytest.approx(1500, abs=170)
    returned = items.is_in([each["item"] for each in answer["items"]])
    assert returned.mean() == pytest.approx(0.1, abs=0.04)


def test_each_request_is_learned_once_as_the_log_grows_and_again_after_a_rollback(site, ask):
    def update():
        model = hedgerank.load(site.model)
        learned = model.update(site.log, threads=1)
        model.save(site.model)
        return learned.rows

    client = site.worker(clock=lambda: site.now)  # identical requests, even in their times
    tell(client, ask(client, id="a"))
    assert (update(), update()) == (2, 0)
    site.now += 3601
    tell(client, ask(client, id="b"))
    site.now -= 3601
    tell(client, ask(client, id="c"), seen=3)
    assert update() == 5
    hedgerank.rollback(site.model)
    moved = shutil.copytree(site.log, site.log.with_name("moved"))
    assert hedgerank.load(site.model).update([site.log, moved], threads=1).rows == 5


def test_an_update_does_not_read_the_hours_that_it_has_learned(site, ask, monkeypatch):
    client, model = site.worker(), hedgerank.load(site.model)
    tell(client, ask(client))
    model.update(site.log, threads=1)
    (old,) = site.log.glob("*/*")
    site.now += 86_400
    tell(client, ask(client))
    index, read = Segment.index, {}

    def counted(segment, start=0):
        read[segment.path] = read.get(segment.path, 0) + len(records := index(segment, start))
        return records

    monkeypatch.setattr(Segment, "index", counted)
    assert model.evaluate(site.log, threads=1)["tasks"].tables
    assert (read.pop(old), len(read)) == (0, 1)


def test_a_request_waits_for_its_feedback_unless_told_otherwise(site, ask, capsys):
    client = site.worker(clock=time.time)
    tell(client, ask(client))
    with pytest.raises(DataError, match="still waiting for feedback, left for later: 1"):
        hedgerank.load(site.model).evaluate(site.log)
    main(["update", str(site.model)])
    assert "is unchanged" in capsys.readouterr().out
    main(["update", str(site.model), "--wait-minutes", "0"])
    assert "Learned 2 rows" in capsys.readouterr().out


def test_damage_costs_only_the_damaged_records(site, ask):
    client = site.worker()
    for user in range(5):
        tell(client, ask(client, user=user), seen=1)
    site.stop()
    (path,) = site.log.glob("*/*")
    data, index = bytearray(path.read_bytes()), Segment(path, 0).index()
    data[index["start"][2]] ^= 1
    data[index["end"][4] - 1] ^= 1
    path.write_bytes(data[:-5])
    rows, _, notes = lesson(site)
    assert rows["user_id"].to_list() == [0, 3]
    assert "Damaged records skipped: 2." in notes


def test_a_full_disk_stops_logging_loudly_and_not_ranking(site, ask, metric, monkeypatch, caplog):
    client, writev = site.worker(), os.writev
    tell(client, ask(client, user=1))

    def nearly_full(descriptor, buffers):
        monkeypatch.setattr(os, "writev", full)
        return writev(descriptor, buffers[:1])

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "writev", nearly_full)
    assert [tell(client, ask(client, user=2)).status_code for _ in range(2)] == [503, 503]
    assert (metric(client, "log_failing"), metric(client, "log_lost_total")) == (1, 4)
    assert caplog.text.count("Cannot log to") == 1
    monkeypatch.undo()
    assert tell(client, ask(client, user=3)).is_success
    assert metric(client, "log_failing") == 0
    assert lesson(site)[0]["user_id"].to_list() == [1, 1, 3, 3]


def test_the_queue_is_bounded(tmp_path):
    lost, written = [], Future()
    journal = Journal(tmp_path, lost=lost.append, queue_bytes=10)
    journal.add(Entry(DECISION, 0, 0, 0, bytes(11)), written)
    journal.close()
    assert (lost, str(written.exception())) == ([1], "the disk does not keep up")


def test_ab_takes_the_log_with_every_user_of_each_arm(site, ask):
    client = site.worker("[serving.arms]\ncontrol = {}\nother = {}")
    for user in range(60):
        answer = ask(client, user=user, top=4)
        if user % 3:
            tell(client, answer, seen=4 if answer["arm"] == "other" else 2)
            client.post("/feedback", json={"id": answer["id"], "page": {"spent": 2.5}})
    site.stop()
    rows = table(site)
    assert (rows["user"].n_unique(), rows["page.spent"].sum()) == (60, 100)
    report = hedgerank.ab(
        site.log, arm="arm", control="control", metrics=["is_click", "page.spent"]
    )
    effects = next(iter(report["effects"].tables.values())).filter(metric="is_click")
    other = rows.filter(arm="other")
    assert effects["treatment"][0] == pytest.approx(
        other["is_click"].sum() / other["user"].n_unique()
    )


def test_logs_named_together_are_joined_and_a_copy_counts_once(site, ask, tmp_path):
    elsewhere, copy = tmp_path / "elsewhere", tmp_path / "copy"
    one, other = site.worker(), site.worker(log=elsewhere)
    tell(other, ask(one), seen=3)
    shutil.copytree(elsewhere, copy)
    tell(other, ask(other), seen=2)
    site.stop()
    with lessons(hedgerank.load(site.model).config, [site.log, elsewhere, copy]) as given:
        assert len(pl.read_parquet([each.name for each in given.log])) == 5
        assert not any("eedback skipped" in note or "Duplicate" in note for note in given.notes)


def test_the_waiting_time_says_which_feedback_is_late(site, ask):
    client = site.worker("[serving]\nwait_minutes = 2")
    prompt, slow = ask(client), ask(client)
    for answer in (prompt, slow):
        site.now += 100
        tell(client, answer, seen=1)
    site.stop()
    assert lesson(site)[0]["request_id"].to_list() == [prompt["id"]]


def analysed(logs, *metrics):
    return hedgerank.ab(logs, arm="arm", control="control", metrics=list(metrics))


def test_in_ab_a_user_who_saw_nothing_adds_zero_whatever_the_expression(site, ask):
    client, watchers = site.worker("[serving.arms]\ncontrol = {}\nother = {}"), []
    for user in range(60):
        if (answer := ask(client, user=user, top=4))["arm"] == "control":
            watchers.append(user % 2)
        tell(client, answer, seen=user % 2, play_time_ms=1e9, score=5)
    site.stop()
    metrics = ["play_time_ms < 3000", "play_time_ms >= duration_ms", "input.score"]
    effects = analysed(site.log, *metrics)["effects"].tables["effects"]
    share = sum(watchers) / len(watchers)
    assert effects["control"].to_list() == pytest.approx([0, share, 5 * share])
    with pytest.raises(DataError, match=r'decisions: "score" is one of .* "input.score"'):
        analysed(site.log, "score")


def test_ab_reads_several_logs_and_warns_of_feedback_that_came_late(site, ask, tmp_path):
    one = site.worker("[serving]\nwait_minutes = 1\n[serving.arms]\ncontrol = {}\nother = {}")
    other = site.worker(log=tmp_path / "elsewhere")
    for user in ["7.10001E+18", *range(30)]:  # ids are taken as they were sent
        answer = ask(one, user=user)
        site.now += 100 * (answer["arm"] == "other")
        tell(other, answer)
    site.stop()
    report = analysed([site.log, tmp_path / "elsewhere"], "is_click")
    assert "feedback was late" in report["effects"].findings[0]
    assert '"control" 100.0%, "other" 0.0%' in " ".join(report["data"].findings)
    with pytest.raises(DataError, match="Name the log's whole folder"):
        analysed(next(site.log.glob("*/")), "is_click")


@pytest.mark.parametrize("byte", [0, 8, 9, 11])
def test_a_damaged_header_costs_one_record_and_is_counted(site, ask, byte):
    client = site.worker()
    for _ in range(10):
        tell(client, ask(client), seen=1)
    site.stop()
    (segment,) = segments_of([site.log])
    data = bytearray(segment.path.read_bytes())
    data[segment.index()["start"][5] + byte] ^= 0x10
    segment.path.write_bytes(data)
    rows, _, notes = lesson(site)
    assert len(rows) == 9
    assert "Damaged records skipped: 1." in notes
