"""A policy's rules over HTTP and on the command line, against those of `Model.rank`."""

import polars as pl

POLICY = """
[policy]
value = { "click * props.price" = 1.0 }
steps = [
  { do = "drop", where = "stock = 0 OR done.click OR region = blocked" },
  { do = "pin", where = "badge = 'promoted'", at = 2 },
]
"""
CANDIDATES = [
    {
        "video_id": item,
        "stock": [0, 3, None][item % 3],
        "badge": "Promoted" if item == 10 else None,
        "props": {"price": 1 + item},
    }
    for item in range(12)
]
CONTEXT = {"source": "popular", "blocked": ["atlantis"]}


def items_of(answer):
    return [each["item"] for each in answer["items"]]


def test_rules_rank_alike_over_http_in_python_and_from_a_file(site, video, ask, command, tmp_path):
    answer = ask(site.worker(POLICY), user="new", candidates=CANDIDATES, context=CONTEXT)
    assert sorted(items_of(answer)) == [1, 2, 4, 5, 7, 8, 10, 11]
    assert items_of(answer)[1] == 10
    listed = video.model.rank(CANDIDATES, user="new", context=CONTEXT, policy=site.policy)
    assert answer["items"] == listed
    rows = pl.DataFrame([each | CONTEXT | {"user_id": "new"} for each in CANDIDATES])
    rows.write_ndjson(tmp_path / "in.jsonl")
    command("rank", site.model, "in.jsonl", "--policy", site.policy, "--out", "out.parquet")
    assert pl.read_parquet("out.parquet")["video_id"].cast(int).to_list() == items_of(answer)


def test_a_shuffle_keeps_pins_and_drops_and_feedback_reaches_the_next_rule(live_site, ask):
    client = live_site.worker(POLICY + "[serving]\nshuffle = 1.0")
    asked = {"user": "new", "candidates": CANDIDATES, "context": CONTEXT}
    answers = [ask(client, **asked) for _ in range(8)]
    orders = set(map(tuple, map(items_of, answers)))
    assert len(orders) > 1
    assert {(order[1], *sorted(order)) for order in orders} == {(10, 1, 2, 4, 5, 7, 8, 10, 11)}
    clicked = {"id": answers[0]["id"], "items": [{"item": 4, "is_click": 1}]}
    client.post("/feedback", json=clicked).raise_for_status()
    assert sorted(items_of(ask(client, **asked))) == [1, 2, 5, 7, 8, 10, 11]
    assert ask(client, **asked | {"candidates": CANDIDATES[:1]})["items"] == []


def test_a_request_that_lacks_a_field_of_a_rule_is_told_which(site):
    candidates = [CANDIDATES[0], {"video_id": 1, "badge": None, "props": {"price": 1}}]
    body = {"user": 1, "candidates": candidates, "context": CONTEXT}
    response = site.worker(POLICY).post("/rank", json=body)
    assert response.status_code == 400
    assert 'candidates[1] has no "stock"' in response.json()["error"]
