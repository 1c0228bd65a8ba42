"""What /rank and /feedback accept, and how they refuse the rest."""

import json
import tracemalloc

import pytest

import hedgerank
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.server.run import serve

CONTEXT = {"source": "popular"}
NO_FILTER = "[policy]\nvalue = { click = 1.0 }\n"


def test_ids_are_enough_and_fields_override_what_the_model_knows(site, video, ask):
    client = site.worker(NO_FILTER)
    known = video.world.items().drop("created_ms").row(5, named=True)
    plain, spelt, changed = (
        ask(client, candidates=[each])["items"]
        for each in (5, known, {"video_id": 5, "duration_ms": 1e6, "category": "other"})
    )
    assert plain == spelt != changed


def test_top_explain_and_id_shape_the_answer(site, video, ask):
    answer = ask(site.worker(), top=3, explain=True, id="mine")
    expected = video.model.rank(list(range(20)), user=1, context=CONTEXT, top=3, explain=True)
    version = video.model.version
    assert answer == {"id": "mine", "model_version": version, "arm": "default", "items": expected}


def test_no_candidates_give_no_items(site, ask):
    assert ask(site.worker(), candidates=[])["items"] == []


def test_a_bad_body_gets_a_400_that_names_the_field(site):
    client = site.worker()
    good = {"user": 1, "candidates": [1], "context": CONTEXT}
    faults = [
        ("/rank", {"user": 1}, "candidates"),
        ("/rank", good | {"candidates": "1"}, "$.candidates"),
        ("/rank", good | {"candidates": [1, [2]]}, "$.candidates[1]"),
        ("/rank", good | {"candidates": [{"video_id": 1, "duration_ms": "x"}]}, "[0].duration_ms"),
        ("/rank", good | {"candidates": [{"video_id": 1, "created_ms": "soon"}]}, "created_ms"),
        ("/rank", good | {"candidates": [{"video_id": 1}, {}]}, 'candidates[1] has no "video_id"'),
        ("/rank", good | {"candidates": [1] * 10_001}, "<= 10000 - at `$.candidates`"),
        ("/rank", good | {"context": {}}, '"source"'),
        ("/rank", good | {"context": {"source": "x" * 10_001}}, "$.context.source"),
        ("/rank", good | {"user": {"id": 1}}, "$.user"),
        ("/rank", good | {"top": 0}, "$.top"),
        ("/rank", good | {"tpo": 3}, "tpo"),
        ("/rank", good | {"candidates": [{"video_id": 1, "Duration_MS": 5}]}, '"duration_ms"'),
        ("/rank", good | {"context": CONTEXT | {"duration ms": 5}}, 'spell it "duration_ms"'),
        ("/feedback", {"id": "a", "items": [{"item": 1, "Is_Click": 1}]}, 'spell it "is_click"'),
        ("/feedback", {"items": []}, "`id`"),
        ("/feedback", {"id": "a", "items": [{"is_click": 1}]}, "`item` - at `$.items[0]`"),
        ("/feedback", {"id": "a", "items": [{"item": 1, "is_click": 3}]}, "[0].is_click"),
        ("/feedback", {"id": "a", "items": [{"item": 1, "play_time_ms": "9"}]}, "play_time_ms"),
        ("/feedback", {"id": "a", "items": [{"item": 1, "position": -1}]}, "[0].position"),
        ("/feedback", {"id": "a", "items": [{"item": 1, "other": {}}]}, "$.items[0]"),
    ]
    for path, body, named in faults:
        response = client.post(path, json=body)
        assert (response.status_code, named in response.json()["error"]) == (400, True), named


@pytest.mark.parametrize("field", ["Duration_MS", "duration-ms", "length", "video"])
def test_python_and_http_take_and_refuse_the_same_field_names(site, video, field):
    candidates = [{"video_id": 1, field: 5}]
    answer = site.worker().post("/rank", json={"candidates": candidates, "context": CONTEXT}).json()
    try:
        expected = {"items": video.model.rank(candidates, context=CONTEXT)}
    except DataError as error:
        expected = {"error": str(error)}
    assert expected.items() <= answer.items()


def test_memory_and_the_log_follow_the_size_of_the_body(site, ask, tell):
    client, long = site.worker("[serving]\nsample = 1.0"), "x" * 10_000
    context = {"source": long, "region": long, "tags": [f"{n}{long[:100]}" for n in range(1000)]}
    candidates = [{"video_id": 1, "tags": ["a"]}, *range(9999)]
    tracemalloc.start()
    try:
        tell(client, ask(client, candidates=candidates, context=context, top=2))
        assert len(site.unlearned().candidates) == 10_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6  # a copy of the context for each candidate would take 1.2 GB
    assert sum(path.stat().st_size for path in site.log.glob("*/*")) < 4e6


@pytest.mark.parametrize("limit", ["max_candidates", "max_text"])
def test_a_limit_can_be_set(site, ask, limit):
    client = site.worker(f"[serving]\n{limit} = 20")
    assert ask(client, context={"source": "x" * 20})["items"]
    over = {"user": 1, "candidates": list(range(21)), "context": {"source": "x" * 21}}
    response = client.post("/rank", json=over)
    assert (response.status_code, "<= 20" in response.json()["error"]) == (400, True)


def test_what_is_not_json_gets_a_400(site):
    client = site.worker()
    deep = b'{"candidates": [{"x": ' + b"[" * 100_000
    for body in (b"", b"{", b'{"candidates": ["\xff"]}', b'{"candidates": [NaN]}', deep):
        assert client.post("/rank", content=body).status_code == 400


def test_a_body_over_the_limit_is_refused_with_or_without_a_stated_length(site):
    client = site.worker("[serving]\nmax_body_bytes = 1000")
    body = json.dumps({"candidates": list(range(1000))}).encode()
    for content in (body, iter([body])):
        response = client.post("/rank", content=content)
        assert (response.status_code, "1,000 bytes" in response.text) == (413, True)


def test_a_token_guards_all_but_the_health_checks(site):
    client, body = site.worker(token="secret"), {"candidates": []}
    for header in ("", "Bearer wrong", "Basic secret", "secret"):
        assert client.post("/rank", json=body, headers={"Authorization": header}).status_code == 401
    assert client.post("/rank", json=body, headers={"Authorization": "Bearer secret"}).is_success
    paths = ["/healthz", "/readyz", "/metrics", "/openapi.json"]
    assert [client.get(path).status_code for path in paths] == [200, 200, 401, 401]


def test_a_web_page_cannot_post_to_a_server_with_no_token(site):
    response = site.worker().post("/feedback", json={"id": "a"}, headers={"Origin": "null"})
    assert response.status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "host.invalid"])
def test_an_address_beyond_loopback_is_refused_without_a_token(tmp_path, host):
    with pytest.raises(ConfigError, match="needs a bearer token"):
        serve(tmp_path / "no model", host=host)


def test_a_server_with_no_log_refuses_feedback(site):
    assert site.worker(log=None).post("/feedback", json={"id": "a"}).status_code == 409


def test_the_openapi_document_has_the_models_own_fields(site):
    schemas = site.worker().get("/openapi.json").json()["components"]["schemas"]
    assert {"video_id", "source", "duration_ms"} <= set(schemas["Fields"]["properties"])
    assert {"item", "position", "is_click", "play_time_ms"} <= set(schemas["Seen"]["properties"])
    assert {"id", "source", "is_click", "play_time_ms"} <= set(schemas["Event"]["properties"])
    assert set(schemas["Event"]["required"]) == {"user_id", "video_id"}


def test_metrics_count_unknown_ids_drops_risk_and_z(site, ask, metric):
    client, items = site.worker(), [*range(100), "new", "newer"]
    kept = len(ask(client, user="stranger", candidates=items)["items"])
    everything = hedgerank.load(site.model).rank(
        items, user="stranger", context=CONTEXT, explain=True, policy={"value": {"click": 1.0}}
    )
    risky, z = ([each["signals"][n] for each in everything] for n in ("click.risky", "fair.z"))
    assert metric(client, "unknown_users_total") == 1
    assert 2 <= metric(client, "unknown_items_total") < metric(client, "candidates_total") == 102
    assert metric(client, "dropped_total", step="step2.filter") == 102 - kept
    assert metric(client, "risky_total", column="click.risky") == sum(risky)
    assert metric(client, "z_sum", column="fair.z") == pytest.approx(sum(z) / 102, abs=1e-4)
    assert metric(client, "request_seconds_count", path="/rank") == 1


def test_a_model_of_logged_scores_needs_one_for_each_candidate(site, video):
    config = {
        "log": {"item": "video_id"},
        "tasks": {"click": {"label": "is_click", "prediction": "true_click"}},
    }
    world = video.world.copy()
    hedgerank.fit(config, world.truth(world.log(1)), threads=1).save(site.model)
    client = site.worker()
    scored = [{"video_id": 1, "true_click": 0.1}, {"video_id": 2, "true_click": 0.3}]
    items = client.post("/rank", json={"candidates": scored}).json()["items"]
    assert items == [{"item": 2, "score": 0.3}, {"item": 1, "score": 0.1}]
    assert "true_click" in client.post("/rank", json={"candidates": [1]}).json()["error"]
    assert client.post("/recommend", json={}).status_code == 409
