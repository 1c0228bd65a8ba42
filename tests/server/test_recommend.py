"""A model of events behind the server: /recommend, and /events as its log."""

from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest

import hedgerank
from hedgerank.decisions import read_decisions
from tests.server.conftest import DAY_4, Site


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    users = rng.integers(60, size=900)
    events = {
        "user": users,
        "item": users % 4 * 10 + rng.integers(10, size=900),
        "time": np.sort(rng.integers(DAY_4 - 2 * 86_400, DAY_4, size=900)),
        "type": "view",
    }
    log = {"kind": "events", "user": "user", "item": "item", "time": "time"}
    config = {"log": log | {"where": "type <> 'remove'"}}
    return hedgerank.fit(config, pl.DataFrame(events), threads=1)


@pytest.fixture
def site(tmp_path, model):
    with ExitStack() as stack:
        site = Site(tmp_path, model, stack)
        site.stop_clock()
        yield site


def test_it_answers_as_python_does_and_is_logged_as_a_ranking(site, model, tell):
    client = site.worker()
    for body in [{"user": 3}, {"recent": [21, 22], "exclude": [23], "top": 4, "explain": True}]:
        answer = client.post("/recommend", json=body).json()
        assert answer["items"] == model.recommend(**body, time=DAY_4)
    tell(client, answer)
    everything = client.post("/recommend", json={"exclude": list(range(40))})
    assert everything.json()["items"] == []
    site.stop()
    seen = pl.concat(read_decisions(site.log), how="diagonal_relaxed").filter("seen")
    assert set(seen["item"]) == {each["item"] for each in answer["items"][:2]}
    assert site.unlearned().rows is None  # to have seen an item is no event


def test_an_item_is_recommended_from_its_first_event_and_after_the_update(site):
    def catalogue():
        answer = client.post("/recommend", json={"user": "visitor", "top": 100}).json()
        return {each["item"] for each in answer["items"]} - set(range(40))

    client = site.worker()
    events = [{"user": 1, "item": 77}, {"user": 1, "item": 78, "type": "view"}]
    events += [{"user": 1, "item": 79, "type": "remove"}]
    assert client.post("/events", json={"events": events}).json() == {"events": 2}
    assert catalogue() == {77, 78}
    assert site.update().rows == 2
    client.look()
    assert catalogue() == {77, 78}


def test_a_bad_body_is_named(site):
    client = site.worker()
    for body, named in [({"top": 1001}, "$.top"), ({"recent": 1}, "$.recent"), ({"tpo": 1}, "tpo")]:
        response = client.post("/recommend", json=body)
        assert (response.status_code, named in response.text) == (400, True)
