"""Random flips and random ordering: the logged chances are the true ones."""

import numpy as np
import polars as pl
import pytest

from hedgerank.core.keys import keys_of_values
from hedgerank.decisions import read_decisions
from hedgerank.policy.policy import Policy
from hedgerank.policy.withholding import Flips

WIDGETS = ["sponsored", "videos", "guide", "deals", "related", "buy_again"]


def test_flips_go_both_ways_and_only_among_what_would_be_shown():
    steps = [{"do": "suppress"}, {"do": "filter", "signal": "z", "below": -1.0}]
    policy = Policy.parse({"value": {"p": 1.0}, "steps": steps}, "policy")
    requests = 4000
    one = {
        "p": [6.0, 5, 4, 3, 2, 1],
        "z": [0.0, -9, 0, 0, 0, 0],
        "uplift.suppress": [False, True, True, False, True, False],
    }
    columns = {name: np.tile(values, requests) for name, values in one.items()}
    flips = Flips(chance=0.2, top=3, rng=np.random.default_rng(0))
    ranking = policy.rank(columns, np.arange(requests).repeat(6), {}, flips)
    expected = [0.8, np.nan, 0.2, 0.8, np.nan, np.nan]
    np.testing.assert_array_equal(ranking.propensity.reshape(-1, 6), [expected] * requests)
    shown = np.isin(np.arange(6 * requests), ranking.first(3)[0]).reshape(-1, 6)
    np.testing.assert_allclose(shown.mean(axis=0)[:5], [0.8, 0, 0.2, 0.8, 0], atol=0.025)
    assert abs(np.corrcoef(shown[:, 0], shown[:, 2])[0, 1]) < 0.05


def test_a_pages_reward_credits_each_flipped_decision_whether_or_not_it_was_seen(shop, search):
    client = shop.worker("[serving]\nflip = 0.4")
    query = search.world.requests()["query"][0]
    body = {"user": 1, "candidates": WIDGETS, "context": {"slot": 0, "query": query}, "top": 4}
    for _ in range(400):
        answer = client.post("/rank", json=body).json()
        shown = [each["item"] for each in answer["items"]]
        page = {"viewed": 1 + 2 * ("deals" in shown) - ("videos" in shown)}
        client.post("/feedback", json={"id": answer["id"], "page": page})
    shop.stop()
    logged = shop.unlearned().rows
    widgets = dict(zip(keys_of_values(WIDGETS).tolist(), WIDGETS, strict=True))
    rows = pl.DataFrame(
        {
            "widget": [widgets[key] for key in logged.features["widget"].tolist()],
            "shown": logged.trial.shown,
            "propensity": logged.trial.propensity,
            "viewed": logged.trial.rewards["viewed"],
        }
    )
    a, e, y = pl.col("shown"), pl.col("propensity"), pl.col("viewed")
    psi = (a - e) * (y - y.mean()) / (e * (1 - e))
    found = rows.group_by("widget").agg(pl.len(), psi.mean().alias("uplift"), a.mean(), e.mean())
    assert (found["len"].to_list(), logged.impression.sum()) == ([400] * 4, 0)
    np.testing.assert_allclose(found["shown"], found["propensity"], atol=0.12)
    truth = [{"deals": 2, "videos": -1}.get(widget, 0) for widget in found["widget"]]
    assert any(truth)
    np.testing.assert_allclose(found["uplift"], truth, atol=0.55)
    assert shop.update(force=True).rows == 1600  # though none has a label


def test_a_shuffled_or_repeated_request_is_no_evidence_for_uplift(shop):
    body = {"user": 1, "candidates": WIDGETS, "context": {"slot": 0, "query": "q"}}
    for name, shuffle, times in [("fair", 0.0, 1), ("shuffled", 1.0, 1), ("repeated", 0.0, 2)]:
        client = shop.worker(f"[serving]\nshuffle = {shuffle}")
        for _ in range(times):
            client.post("/rank", json=body | {"id": name})
        seen = [{"item": widget, "is_click": 0} for widget in WIDGETS]
        client.post("/feedback", json={"id": name, "items": seen, "page": {"viewed": 1}})
    rows = shop.unlearned().rows
    evidence = ~np.isnan(rows.trial.rewards["viewed"])
    assert rows.request_id[evidence].tolist() == keys_of_values(["fair"] * 6).tolist()


def test_with_no_log_nothing_is_left_to_chance(shop, search):
    client = shop.worker("[serving]\nflip = 0.5\nshuffle = 1.0", log=None)
    request = {"user": 1, "candidates": WIDGETS, "context": {"slot": 0, "query": "q"}}
    assert client.post("/rank", json=request).json()["items"] == search.model.rank(**request)


def test_the_logged_chance_of_each_position_is_how_often_it_happens(site, ask):
    client = site.worker("[policy]\nvalue = { click = 1.0 }\n[serving]\nshuffle = 0.6")
    for _ in range(600):
        ask(client, candidates=[1, 2, 3], top=2)
    site.stop()
    rows = pl.concat(read_decisions(site.log, rows="all")).drop_nulls("returned_at")
    found = rows.group_by("item", "returned_at", "position_chance").len().sort("position_chance")
    assert found["position_chance"].to_list() == pytest.approx([0.2] * 4 + [0.6] * 2)
    np.testing.assert_allclose(found["len"] / 600, found["position_chance"], atol=0.1)
