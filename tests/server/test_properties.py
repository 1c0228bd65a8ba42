"""Whatever clients send, the server answers, and what it accepted can be learned."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hedgerank
from hedgerank.decisions import read_decisions

numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.booleans()
ids = st.integers() | st.text(max_size=12) | st.floats(-1e20, 1e20)
scalars = st.none() | numbers | ids
times = st.sampled_from(["2024-12-31", "31/12/2024", 20241231, 5, 45_000, 1.7e9, -1e17]) | scalars
features = {
    "source": scalars,
    "region": scalars,
    "duration_ms": st.none() | numbers,
    "tags": scalars | st.lists(scalars, max_size=3),
    "created_ms": times,
}
requests = st.fixed_dictionaries(
    {
        "candidates": st.lists(
            ids | st.fixed_dictionaries({"video_id": ids}, optional=features), max_size=4
        ),
        "context": st.fixed_dictionaries({"source": scalars}, optional={"created_ms": times}),
    },
    optional={"user": ids, "top": st.integers(1, 3), "explain": st.booleans()},
)
reports = st.fixed_dictionaries(
    {"is_click": st.sampled_from([0, 1, True, None])},
    optional={
        "play_time_ms": numbers,
        "position": st.floats(0, 1e300),
        **dict.fromkeys(["time", "arm", "note"], scalars | st.lists(scalars, max_size=2)),
    },
)
events = st.fixed_dictionaries({"user_id": st.none() | ids, "video_id": ids}, optional=features)


def test_nothing_that_was_accepted_blocks_an_update_or_the_live_state(live_site, metric):
    site, reported, reported_events = live_site, [], []
    client = site.worker("[serving]\nsample = 1.0")

    @settings(max_examples=100, suppress_health_check=list(HealthCheck))
    @given(requests, reports, events)
    def send(request, report, event):
        response = client.post("/events", content=json.dumps({"events": [report | event]}))
        assert response.status_code in (200, 400)
        taught = report["is_click"] is not None or "play_time_ms" in report
        reported_events.extend([event] * (response.is_success and taught))
        response = client.post("/rank", content=json.dumps(request))
        assert response.status_code in (200, 400)
        for each in response.json().get("items", [])[:1]:
            assert each["score"] is not None
            items = [report | {"item": each["item"]}]
            body = {"id": response.json()["id"], "items": items, "page": report}
            reported.append(client.post("/feedback", content=json.dumps(body)).raise_for_status())

    send()
    model = hedgerank.load(site.model)
    assert model.update(site.log, force=True, threads=1).rows == len(reported + reported_events)
    assert min(len(reported), len(reported_events)) > 25
    assert metric(client, "follow_errors_total") == 0
    assert sum(frame["seen"].sum() for frame in read_decisions(site.log)) == len(reported)
