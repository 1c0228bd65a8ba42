"""New models, new policies and experiment arms."""

import shutil
from collections import Counter

import numpy as np
import pytest

import hedgerank
from hedgerank.core.errors import ConfigError
from hedgerank.scoring.folder import Folder
from hedgerank.scoring.snapshot import Snapshot
from hedgerank.server.deployment import Deployment

BY_LIKES = "[policy]\nvalue = { like = 1.0 }\n"
ARMS = {
    "arms": {"control": {"share": 3.0}, "likes": {"share": 1, "policy": {"value": {"like": 1.0}}}}
}


def publish(site, name, **arrays):
    old = Folder(site.model).load()
    new = Snapshot(old.manifest | {"version": name}, old.graph, old.arrays | arrays)
    Folder(site.model).save(new)


def test_a_new_version_and_a_rollback_are_picked_up(site, video, ask, metric):
    client = site.worker()
    publish(site, "next")
    client.look()
    assert ask(client)["model_version"] == client.get("/readyz").json()["model_version"] == "next"
    assert metric(client, "model") == metric(client, "model", version="next") == 1
    hedgerank.rollback(site.model)
    client.look()
    assert ask(client)["model_version"] == video.model.version


@pytest.mark.parametrize("fault", ["cut short", "zeroed", "not numbers", "wrong shape", "removed"])
def test_a_broken_model_is_refused_and_the_old_one_serves_on(site, video, ask, metric, fault):
    client = site.worker()
    before, name = ask(client, id=1), "network/tables/ranker/rows"
    table = video.model.scorer.snapshot.arrays[name]
    changed = {"not numbers": table + np.nan, "wrong shape": table[:, :1]}
    publish(site, "broken", **{name: changed.get(fault, table)})
    if fault == "cut short":
        (Folder(site.model).versions()[-1] / "graph.onnx").write_bytes(b"")
    if fault == "zeroed":
        arrays = Folder(site.model).versions()[-1] / "arrays.safetensors"
        data = arrays.read_bytes()
        header = 8 + int.from_bytes(data[:8], "little")
        arrays.write_bytes(data[:header].ljust(len(data), b"\0"))
    for version in Folder(site.model).versions() if fault == "removed" else ():
        shutil.rmtree(version)
    client.look()
    assert ask(client, id=1) == before
    assert metric(client, "reload_refused") == 1


def test_a_worker_that_starts_beside_a_broken_version_serves_the_one_before(site, video, ask):
    publish(site, "broken")
    (Folder(site.model).versions()[-1] / "manifest.json").write_text("{")
    assert ask(site.worker())["model_version"] == video.model.version


def test_a_new_policy_is_picked_up_and_a_broken_one_refused(site, video, ask, metric):
    client = site.worker("value = { click = 1.0 }")
    site.policy.write_text(BY_LIKES)
    client.look()
    request = {"user": 1, "context": {"source": "popular"}}
    expected = video.model.rank(list(range(20)), **request, policy=site.policy)
    for text in ("", "[policy", "value = { clik = 1.0 }", f"{BY_LIKES}[servnig]"):
        assert ask(client)["items"] == expected
        site.policy.write_text(text)
        client.look()
        assert metric(client, "reload_refused") == 1
    publish(site, "next")  # a broken policy does not hold a sound model back
    client.look()
    assert (ask(client)["model_version"], ask(client)["items"]) == ("next", expected)
    site.policy.write_text(BY_LIKES)
    client.look()
    assert metric(client, "reload_refused") == 0


def test_arms_get_their_shares_by_a_stable_hash_of_the_user(video):
    live = Deployment(video.model.scorer, {"serving": ARMS})
    arms = [live.arm_of(user) for user in range(8000)]
    assert Counter(arms)["likes"] == pytest.approx(2000, abs=150)
    assert live.arm_of(7) == live.arm_of("7") == live.arm_of(7.0)
    assert [user for user in range(12) if arms[user] == "likes"] == [4, 9, 11]
    salted = Deployment(video.model.scorer, {"serving": ARMS | {"salt": "again"}})
    both = sum(arm == "likes" == salted.arm_of(user) for user, arm in enumerate(arms))
    assert both == pytest.approx(500, abs=90)


def test_each_arm_is_ranked_by_its_own_policy(site, video, ask):
    client = site.worker("[serving.arms]\ncontrol = {}\nlikes.policy.value = { like = 1.0 }")
    answers = {(a := ask(client, user=user))["arm"]: (user, a["items"]) for user in range(10)}
    for arm, policy in {"control": None, "likes": {"value": {"like": 1.0}}}.items():
        user, items = answers[arm]
        context = {"source": "popular"}
        assert items == video.model.rank(list(range(20)), user=user, context=context, policy=policy)


def test_a_faulty_arm_is_named(video):
    arms = {"arms": {"bad": {"policy": {"value": {"clicks": 1.0}}}}}
    with pytest.raises(ConfigError, match=r'arm "bad".*Did you mean "click"'):
        Deployment(video.model.scorer, {"serving": arms})


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ("canary = { share = 0.05 }", "shares add up to 0.05"),
        ("control = {}\nnew = { share = 10 }", "give every arm a `share`"),
    ],
)
def test_shares_that_would_send_too_many_users_to_an_arm_are_refused(site, arms, message):
    with pytest.raises(ConfigError, match=message):
        site.worker(f"[serving.arms]\n{arms}")


def test_an_arm_goes_by_the_id_and_not_by_its_spelling(site, ask):
    client = site.worker("[serving.arms]\na = {}\nb = {}")
    for n in range(10):
        assert len({ask(client, user=user)["arm"] for user in (n, f" {n}", f"{n}.0")}) == 1
    assert len({ask(client, user="NULL", id=n)["arm"] for n in range(20)}) == 2
