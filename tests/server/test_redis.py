"""Two machines, each with a log of its own, and a Redis server that only they can reach."""

import shutil
import socket
import subprocess
import time

import pytest

from hedgerank.core.errors import ConfigError
from hedgerank.server import redis_relay
from hedgerank.server.run import serve

pytest.importorskip("redis")
pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")

CLICK = {"user_id": 1, "video_id": "new", "is_click": 1}


def eventually(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


class Redis:
    """A server on loopback that keeps nothing when it stops."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._folder, self.url = folder, f"redis://127.0.0.1:{self._port}/0#test"

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", ""]
        self._process = subprocess.Popen(
            ["redis-server", *options], cwd=self._folder, stdout=subprocess.PIPE, text=True
        )
        assert any("Ready to accept" in line for line in self._process.stdout)

    def stop(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture
def machines(live_site, tmp_path, monkeypatch):
    monkeypatch.setattr(redis_relay, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(redis_relay, "_LISTEN_SECONDS", 0.05)
    live_site.stop_clock()
    server = Redis(tmp_path)
    server.start()
    logs = {"a": live_site.log, "b": tmp_path / "b", "c": tmp_path / "c"}
    yield server, lambda machine: live_site.worker(log=logs[machine], events=server.url)
    live_site.stop()
    server.stop()


def views(client):
    body = {"user": 2, "candidates": ["new"], "context": {"source": "popular"}, "explain": True}
    return client.post("/rank", json=body).json()["items"][0]["signals"]["item.views"]


def send(client, user, **fields):
    client.post("/events", json={"events": [CLICK | {"user_id": user} | fields]}).raise_for_status()


def test_machines_share_events_and_feedback_in_one_order(machines, live_site, tmp_path, ask, tell):
    _, start = machines
    one, twin, other = start("a"), start("a"), start("b")
    for user, client in enumerate([one, other, twin, other]):
        send(client, user, is_click=user % 2, id=user)
    send(one, 3, id=3)  # a retry that reaches another machine
    tell(other, ask(one, user=9, candidates=["new"]))
    eventually(lambda: views(one) == views(other) == 5)
    answers = [ask(each, candidates=["new", 1])["items"] for each in (one, other, start("c"))]
    assert answers[0] == answers[1] == answers[2]
    given = live_site.unlearned(tmp_path / "b", tmp_path / "c")
    assert (len(given.rows), "Damaged" in given.notes) == (5, False)
    assert live_site.update([live_site.log, tmp_path / "b"]).rows == 5
    other.look()
    assert views(other) == 5


def test_while_redis_is_down_ranking_goes_on_and_nothing_is_lost(machines, metric):
    server, start = machines
    one, other = start("a"), start("b")
    send(one, 1)
    eventually(lambda: views(other) == 1)
    server.stop()
    send(one, 2)
    send(other, 3)
    assert (views(one), views(other), metric(one, "redis_down")) == (2, 2, 1)
    late = start("c")
    server.start()  # with nothing in it
    eventually(lambda: views(one) == views(other) == views(late) == 3)
    eventually(lambda: metric(one, "redis_down") == 0)
    assert views(start("b")) == 3


def test_a_full_redis_gets_room_again_once_its_records_are_old(machines):
    server, start = machines
    redis, stream = redis_relay.connect(server.url)
    with redis:
        redis.xadd(stream, {"long ago": bytes(16 << 20)}, id="1-1")
        redis.config_set("maxmemory", 12 << 20)
    one, other = start("a"), start("b")
    send(one, 1)
    eventually(lambda: views(other) == 1)


def test_a_bad_url_or_no_log_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="takes a URL") as refusal:
        serve(tmp_path, events="ftp://me:secret@127.0.0.1")
    assert "secret" not in str(refusal.value)
    with pytest.raises(ConfigError, match="--no-log"):
        serve(tmp_path, events="redis://127.0.0.1", log=False)
