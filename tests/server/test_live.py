"""Events and feedback move every worker's state at once, exactly once."""

import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hedgerank
from hedgerank.core.keys import keys_of_values
from hedgerank.core.rows import LoggedRows
from hedgerank.decisions import latest_stamps
from hedgerank.decisions.follower import LogFollower
from hedgerank.decisions.framing import stamps_of
from hedgerank.scoring.scorer import Scorer

CONTEXT = {"source": "popular"}
CLICK = {"user_id": 1, "video_id": 5, "source": "popular", "is_click": 1}


@pytest.fixture
def site(live_site):
    live_site.stop_clock()
    return live_site


def send(client, *events, **body):
    response = client.post("/events", json={"events": list(events)} | body)
    assert (response.status_code, response.json()) == (200, {"events": len(events)})


def views(client, item=5):
    """How many impressions of an item the worker's state has counted."""
    body = {"user": 2, "candidates": [item], "context": CONTEXT, "explain": True}
    return client.post("/rank", json=body).json()["items"][0]["signals"]["item.views"]


def test_an_event_counts_in_every_workers_next_answer_as_in_observe(site, ask):
    one, other, model = site.worker(), site.worker(), hedgerank.load(site.model)
    before = ask(other)["items"]
    finished = {"play_time_ms": 9000, "duration_ms": 9000}
    stranger = {"user_id": "new", "video_id": "newer", "is_click": 1, "category": "x"}
    for number, event in enumerate([CLICK, CLICK | finished, stranger, CLICK | {"is_click": 0}]):
        site.now += 7
        send([one, other][number % 2], event | {"time_ms": 5, "unread": {"a": 1}})
        model.observe([event | {"time_ms": int(1000 * site.now)}])
        for user, items in [(1, list(range(20))), ("new", ["newer", 5])]:
            expected = model.rank(items, user=user, context=CONTEXT, time=int(1000 * site.now))
            for client in (one, other):
                assert ask(client, user=user, candidates=items)["items"] == expected
    assert ask(one)["items"] != before
    assert views(one, "newer") == 1


def test_an_event_counts_once_over_a_restart_a_new_version_and_a_rollback(site):
    client = site.worker()
    saved = views(client)
    send(client, CLICK, CLICK | {"user_id": 2})
    assert views(site.worker()) == saved + 2
    assert site.update().rows == 2
    send(client, CLICK | {"user_id": 3})
    client.look()
    assert views(client) == views(site.worker()) == saved + 3
    hedgerank.rollback(site.model)
    client.look()
    assert views(client) == views(site.worker()) == saved + 3
    assert site.update().rows == 3


def test_feedback_counts_once_while_its_request_waits_to_be_learned(site, ask, tell, monkeypatch):
    client = site.worker()
    saved, old = views(client), ask(client, candidates=[5])
    tell(client, old)
    site.now += 7200
    tell(client, ask(client, candidates=[5]))
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: site.now)
        assert site.update().rows == 1
    tell(client, old, is_like=1)  # a correction of a learned row, which is no new view
    client.look()
    assert views(client) == views(site.worker()) == saved + 2


def test_a_model_that_learned_the_same_events_from_a_file_does_not_count_them_again(
    site, live_video
):
    client, day = site.worker(), live_video.world.copy().log(1, rows_per_day=300)
    site.now = day["time_ms"].max() / 1000 - 600
    send(client, CLICK | {"video_id": "a"})  # the file is taken to hold this
    model = hedgerank.load(site.model)
    model.update(day, force=True, threads=1)
    model.save(site.model)
    client.look()
    send(client, CLICK | {"video_id": "b"})  # it cannot hold this, though its clock runs ahead
    site.now += 3 * 86_400
    send(client, CLICK | {"video_id": "b"})
    for each in (client, site.worker()):
        assert (views(each, "a"), views(each, "b")) == (0, 2)


def test_a_retry_counts_once_and_any_other_repeat_counts(site):
    one, other = site.worker(), site.worker()
    saved = views(one)
    for client in (one, other):
        send(client, CLICK | {"id": "a"}, CLICK | {"id": "a"})
        send(client, CLICK | {"user_id": 2}, CLICK | {"user_id": 3}, id="batch")
        send(client, CLICK | {"user_id": 4})
    assert views(one) == views(site.worker()) == saved + 5
    given = site.unlearned()
    assert (len(given.rows), "Retried events, counted once: 5." in given.notes) == (5, True)
    site.update()
    one.look()
    send(one, CLICK | {"id": "a"})
    assert views(one) == saved + 5
    assert site.update().rows == 0


def test_a_flood_from_one_user_moves_an_item_only_a_few_times(site, ask):
    client = site.worker()
    saved = views(client)
    send(client, *[CLICK] * 5)
    after_five = ask(client, user=2, candidates=[5])["items"][0]["score"]
    send(client, *[CLICK] * 2000)
    assert views(client) == saved + 5
    assert ask(client, user=2, candidates=[5])["items"][0]["score"] == after_five


def test_a_flood_from_one_user_is_not_learned(site):
    client = site.worker()
    send(client, *[CLICK] * 500, CLICK | {"video_id": 6}, *[CLICK | {"user_id": None}] * 30)
    site.now += 3600
    send(client, *[{"user_id": 1, "video_id": 5}] * 30, CLICK)
    given = site.unlearned()
    assert (len(given.rows), "a flood for one item: 480." in given.notes) == (20 + 1 + 30 + 1, True)


def test_an_event_with_no_label_is_no_view_and_teaches_nothing(site):
    client = site.worker()
    saved = views(client)
    send(client, {"user_id": 1, "video_id": 5})
    assert (views(client), site.unlearned().rows) == (saved, None)


def test_a_malformed_event_is_named_and_none_of_its_call_counts(site):
    client = site.worker()
    saved = views(client)
    for event, named in [
        ({"user_id": 1}, "`video_id` - at `$.events[1]`"),
        (CLICK | {"is_click": 2}, "$.events[1].is_click"),
        (CLICK | {"duration_ms": "long"}, "$.events[1].duration_ms"),
        (CLICK | {"user_id": [1]}, "$.events[1].user_id"),
        (CLICK | {"id": ""}, "$.events[1].id"),
        (CLICK | {"Is_Like": 1}, 'spell it "is_like"'),
        (CLICK | {"created_ms": "soon"}, "created_ms"),
        (CLICK | {"play_time_ms": -5}, 'events[1]: task "watch" needs'),
        (7, "$.events[1]"),
    ]:
        response = client.post("/events", json={"events": [CLICK, event]})
        assert (response.status_code, named in response.json()["error"]) == (400, True), named
    assert "<= 10000" in client.post("/events", json={"events": [{}] * 10_001}).text
    assert (views(client), site.unlearned().rows) == (saved, None)


def test_a_server_with_no_log_refuses_events(site):
    assert site.worker(log=None).post("/events", json={"events": [CLICK]}).status_code == 409


def test_without_live_events_count_at_once_and_feedback_waits(site, video, ask, tell):
    shutil.rmtree(site.model)
    hedgerank.Model(video.model.scorer.snapshot).save(site.model)
    client = site.worker("value = { click = 1.0 }")
    saved = views(client)
    tell(client, ask(client, candidates=[5]))
    assert views(client) == saved
    send(client, CLICK)
    assert views(client) == saved + 1


def test_feedback_that_overtakes_its_request_counts_when_the_request_comes(site, ask, tell):
    client = site.worker()
    saved = views(client)
    tell(client, {"id": "slow", "items": [{"item": 5}]})
    assert views(client) == saved
    ask(client, id="slow", candidates=[5])
    site.stop()
    assert views(site.worker()) == saved + 1


def test_workers_follow_the_log_into_new_hours_and_past_its_removal(site):
    one, other = site.worker(), site.worker()
    saved = views(one)
    for number, step in enumerate([0, 3600, -2, -7200, 86_400, 0], 1):
        site.now += step
        if number == 6:
            site.log.rename(site.log.with_name("elsewhere"))
        send([one, other][number % 2], CLICK | {"user_id": number})
        assert views(one) == views(other) == saved + number


reports = st.fixed_dictionaries(
    {"item": st.sampled_from([1, 2, "2", 3, 4])},
    optional={
        "position": st.integers(0, 3),
        "is_click": st.sampled_from([0, 1]),
        "play_time_ms": st.sampled_from([0, 500, 1e6]),
    },
)
calls = st.fixed_dictionaries(
    {"items": st.lists(reports, max_size=3)},
    optional={"page": st.fixed_dictionaries({"is_like": st.sampled_from([0, 1])})},
)


def totals(rows):
    """Each label's sum and count by user and item, after corrections."""
    columns = {"user": rows.features["user_id"], "item": rows.features["video_id"]}
    for task, labels in rows.labels.items():
        learned = np.nan_to_num(rows.learned_labels.get(task, np.nan), nan=np.nan, posinf=np.nan)
        columns[f"{task} sum"] = np.nan_to_num(labels) - np.nan_to_num(learned)
        columns[f"{task} count"] = 1 * ~np.isnan(labels) - 1 * ~np.isnan(learned)
    summed = pl.DataFrame(columns).group_by("user", "item").sum()
    return summed.sort("user", "item")


def test_feedback_adds_up_to_the_same_in_the_live_state_and_in_an_update(site, ask, monkeypatch):
    client, users = site.worker(), iter(range(1000))

    @settings(max_examples=25, suppress_health_check=list(HealthCheck), deadline=None)
    @given(st.lists(calls, min_size=1, max_size=4))
    def play(feedback):
        site.now += 1
        candidates = [1, 2, {"video_id": 2, "duration_ms": 100}, 3]
        answer = ask(client, user=next(users), candidates=candidates, top=3)
        for call in [*feedback, feedback[0]]:
            client.post("/feedback", json=call | {"id": answer["id"]}).raise_for_status()

    play()
    scorer, observed = hedgerank.load(site.model).scorer, []
    monkeypatch.setattr(Scorer, "observe", lambda _, rows: observed.append(rows))
    LogFollower(scorer, site.log).catch_up()
    live, learned = totals(LoggedRows.concat(observed)), totals(site.unlearned().rows)
    assert len(live) > 20
    assert set(live["item"]) <= set(keys_of_values([1, 2, 3]).tolist())
    assert live.select("user", "item").equals(learned.select("user", "item"))
    np.testing.assert_allclose(live.drop("user", "item"), learned.drop("user", "item"), atol=1e-9)


@given(st.lists(st.lists(st.integers(-20, 20), max_size=5), max_size=12))
def test_the_latest_stamps_link_equal_keys_and_forget_the_oldest(records):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(latest_stamps, "CAPACITY", 8)
        stamps, keys = latest_stamps.LatestStamps(), []
    for record in records:
        numbers = range(len(keys), len(keys) + len(record))
        earlier, keys = stamps.add(stamps_of(numbers, record), 1, 0, 0), keys + record
        for number, first in zip(numbers, earlier.tolist(), strict=True):
            kept = range(number - 1, max(0, len(keys) - 8) - 1, -1)
            expected = [each for each in kept if keys[each] == keys[number]]
            assert [stamp.time for stamp in stamps.back_from(first)] == expected


def test_what_was_returned_is_pending_in_every_worker_until_its_wait_is_over(
    site, video, ask, tell
):
    shutil.rmtree(site.model)
    hedgerank.Model(video.model.scorer.snapshot).save(site.model)
    explore = 'value = { click = 1.0 }\nsteps = [{ do = "explore", task = "click", weight = 1.0 }]'
    one, other = site.worker(explore), site.worker()

    def pending(client):
        one.get("/metrics")  # which sends its answers to the log
        tell(one, {"id": "none", "items": []})  # and this waits until they are there
        ask(client, candidates=[])  # after which it has followed the log
        return client.scorer().pending.counts(keys_of_values(["a", "b", "c"])).tolist()

    for user in (1, 1, 2, None, None):
        answer = ask(one, user=user, candidates=["a"])
    ask(one, candidates=["b", "b", "c"], top=1)
    tell(one, answer, seen=1)
    assert pending(one) == pending(other) == pending(site.worker()) == [4, 1, 0]
    site.now += 3601
    tell(one, ask(one, candidates=["c"]))
    assert pending(one) == pending(other) == [1, 0, 1]  # feedback keeps it until it is learned
    unlogged = site.worker(log=None)
    ask(unlogged)
    assert not unlogged.scorer().pending.counts(keys_of_values([*range(20)])).any()


def test_no_event_weighs_more_than_a_learned_row_has(site, live_video):
    """Neither in `evaluate`, nor in an update, nor in the summary that later days are judged by."""
    config = {"log": {"item": "video_id", "weight": "w"}, "tasks": {"click": {"label": "is_click"}}}
    log, results = live_video.world.copy().log(1, rows_per_day=500).with_columns(w=2.0), []
    model = hedgerank.fit(config, log, threads=1)
    usual = [{"video_id": n, "is_click": n % 2, "w": 2} for n in range(20)]
    for weight in (2, 1e40):
        shutil.rmtree(site.model)
        hedgerank.Model(model.scorer.snapshot).save(site.model)
        send(site.worker(), *usual, {"video_id": 5, "is_click": 1, "w": weight})
        site.stop()
        measured = hedgerank.load(site.model).evaluate(site.log, threads=1)["tasks"]
        assert site.update().rows == 21
        updated = hedgerank.load(site.model)
        rate = updated.scorer.snapshot.arrays["feed/statistics/served rate/label/click"][-1, 0]
        results.append((measured.tables["metrics"]["log_loss"][0], rate, updated.rank([5, 6])))
    assert results[0] == results[1]
