"""What requests and feedback may, and may not, do to the model that learns from the log."""

import polars as pl
import pytest

import hedgerank
from hedgerank.ranker.correctable import CorrectableRows


def duration(model, video):
    policy = {"value": {"duration_ms": 1}}
    return model.rank([video], user=1, context={"source": "popular"}, policy=policy)[0]["score"]


def test_an_override_fills_a_missing_value_and_replaces_none(site, video, ask, tell):
    client = site.worker("value = { click = 1.0 }")
    overrides = [{"video_id": each, "duration_ms": 123} for each in (5, 99_999)]
    tell(client, ask(client, candidates=overrides))
    assert site.update().rows == 2
    model = hedgerank.load(site.model)
    assert (duration(model, 5), duration(model, 99_999)) == (duration(video.model, 5), 123)


def test_a_near_miss_of_a_field_is_refused_over_http_as_in_python(site):
    body = {"user": 1, "context": {"source": "popular"}}
    candidates = [{"video_id": 5, "Duration_MS": 123}]
    answer = site.worker().post("/rank", json=body | {"candidates": candidates})
    with pytest.raises(hedgerank.DataError, match="duration_ms") as in_python:
        hedgerank.load(site.model).rank(candidates, **body)
    assert answer.status_code == 400
    assert str(in_python.value) in answer.json().values()


def test_rows_are_not_learned_from_both_a_file_and_the_servers_log(site, ask, tell):
    client, rows = site.worker(), []
    for user in range(20):
        answer = ask(client, user=user)
        tell(client, answer)
        rows += [
            {"user_id": user, "video_id": each["item"], "position": place, "is_click": place}
            | {"time_ms": int(site.now + 3) * 1000}  # the app's own log has its own clock
            for place, each in enumerate(answer["items"][:2])
        ]
    file = pl.DataFrame(rows).with_columns(
        source=pl.lit("popular"), is_like=None, play_time_ms=None, duration_ms=9000
    )
    cause = "once from a file and once from the server's log"
    from_file = hedgerank.load(site.model)
    from_file.update(file, force=True)  # nobody clicks the first item, which looks broken
    with pytest.raises(hedgerank.RefusedError, match=cause):
        from_file.update(site.log)
    with pytest.raises(hedgerank.RefusedError, match=cause):
        hedgerank.load(site.model).update([file, site.log])
    site.update(force=True)
    with pytest.raises(hedgerank.RefusedError, match=cause):
        hedgerank.load(site.model).update(file)


def test_late_feedback_finds_the_inputs_that_its_row_was_learned_with(site, ask, tell, monkeypatch):
    client, found, find = site.worker(), [], CorrectableRows.find
    tell(client, answer := ask(client), seen=10, is_like=0)
    site.update()
    site.now += 2 * 86_400
    tell(client, answer, seen=3, is_like=1)

    def spy(*arguments):
        found.append(result := find(*arguments))
        return result

    monkeypatch.setattr(CorrectableRows, "find", spy)
    site.update()
    assert [each.tolist() for each, _ in found] == [[True] * 3]
