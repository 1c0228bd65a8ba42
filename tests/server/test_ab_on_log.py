"""A/B tests on the server's log."""

import polars as pl
import pytest

import hedgerank
from hedgerank.core.errors import DataError
from hedgerank.decisions import read_decisions

TWO_ARMS = "[serving.arms]\ncontrol = {}\nother = {}"


def test_ab_takes_the_log_with_every_user_of_each_arm(site, ask, tell):
    client = site.worker(TWO_ARMS)
    for user in range(60):
        answer = ask(client, user=user, top=4)
        if user % 3:
            tell(client, answer, seen=4 if answer["arm"] == "other" else 2)
            client.post("/feedback", json={"id": answer["id"], "page": {"spent": 2.5}})
    site.stop()
    rows = pl.concat(read_decisions(site.log), how="diagonal_relaxed")
    assert (rows["user"].n_unique(), rows["page.spent"].sum()) == (60, 100)
    report = hedgerank.ab(
        site.log, arm="arm", control="control", metrics=["is_click", "page.spent"]
    )
    effects = next(iter(report["effects"].tables.values())).filter(metric="is_click")
    other = rows.filter(arm="other")
    assert effects["treatment"][0] == pytest.approx(
        other["is_click"].sum() / other["user"].n_unique()
    )


def analysed(logs, *metrics):
    return hedgerank.ab(logs, arm="arm", control="control", metrics=list(metrics))


def test_in_ab_a_user_who_saw_nothing_adds_zero_whatever_the_expression(site, ask, tell):
    client, watchers = site.worker(TWO_ARMS), []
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


def test_ab_reads_several_logs_and_warns_of_feedback_that_came_late(site, ask, tell, tmp_path):
    one = site.worker(
        "[serving]\nwait_minutes = 1\nlate_days = 0\n[serving.arms]\ncontrol = {}\nother = {}"
    )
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


def test_no_name_or_value_that_feedback_may_have_breaks_a_reader(site, ask, tell):
    client = site.worker(TWO_ARMS)
    odd = {"@new": "x", "": 1, "^.*$": 2, "*": [1], "page.x": 3, "play_time_ms / 1000": "abc"}
    for user in range(30):
        tell(client, answer := ask(client, user=user), seen=1, spent=2, play_time_ms=4000)
    tell(client, answer, seen=1, spent="plenty", **odd)
    names = iter(range(29_700))
    crowd = [{"item": 3} | {f"f{next(names)}": 1 for _ in range(99)} for _ in range(300)]
    client.post("/feedback", json={"id": answer["id"], "items": crowd}).raise_for_status()
    site.stop()
    report = analysed(site.log, "spent")
    assert report["effects"].tables["effects"]["control"][0] == pytest.approx(2, abs=0.2)
    assert "no numbers: 1." in " ".join(report["data"].findings)
    (frame,) = read_decisions(site.log)
    assert frame.width < 350
    assert frame["spent"].drop_nulls().to_list() == ["2"] * 29 + ["plenty"]
    watched = site.unlearned().rows.labels["watch"]
    assert (watched == 4).sum() == 30
    assert site.update(force=True).rows == len(watched)


def test_every_row_has_its_users_activity_as_it_was_served(site, video, ask, tell):
    client, served = site.worker(TWO_ARMS), {}
    for user in range(0, 250, 4):
        answer = ask(client, user=user, explain=True)
        served[user] = answer["items"][0]["signals"]["activity"]
        if user % 8:
            tell(client, answer)
    site.stop()
    (frame,) = read_decisions(site.log)
    assert set(frame.select("user", "activity").rows()) == set(served.items())
    report = hedgerank.ab(site.log, arm="arm", control="control", metrics="is_click", by="activity")
    assert all(level in str(report) for level in set(served.values()))
