"""Small models, a worker in this process, and the real server in another. All on loopback."""

import os
import re
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import hedgerank
from hedgerank.config.policy_file import read_policy_file
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.decisions.folder_access import prepare
from hedgerank.decisions.row_sources import OpenedLogs
from hedgerank.server.app import Worker
from hedgerank.server.options import Options
from hedgerank.simulation import SearchPage, VideoPlatform

DAY_4 = 1_735_689_600 + 4 * 86_400  # in the simulators' calendar, so every wait is long over
VIDEO_CONFIG = """
[log]
time = "time_ms"
user = "user_id"
item = "video_id"
request = "request_id"
position = "position"
item_created = "created_ms"

[features]
categorical = ["source", "region", "age_band", "device", "author_id", "category"]
numeric = ["duration_ms"]
tags = ["tags"]
history = ["author_id", ["user_id", "category"]]

[tasks]
click = { label = "is_click" }
like = { label = "is_like" }
finish = { label = "play_time_ms >= duration_ms" }
watch = { label = "play_time_ms / 1000", kind = "amount" }

[uncertainty]
tasks = ["click"]

[debias.fair]
task = "watch"
given = ["duration_ms"]

[policy]
value = { click = 1.0, like = 2.0, watch = 0.01 }
steps = [
  { do = "limit", by = "author_id", at_most = 2, top = 10 },
  { do = "filter", signal = "fair.z", below = -1.5 },
]
"""


@pytest.fixture(scope="session")
def video():
    """A world after two thin days, and a model of them with two signals. Change neither."""
    world = VideoPlatform(users=250, items=200, candidates=30, seed=3)
    config = tomllib.loads(VIDEO_CONFIG)
    log = world.log(2, rows_per_day=1000)
    model = hedgerank.fit(config, log, users=world.users(), items=world.items(), threads=1)
    return SimpleNamespace(world=world, model=model, config=config)


@pytest.fixture(scope="session")
def live_video(video):
    """A live model of the same kind of world, with no signals. Change neither."""
    world = VideoPlatform(users=100, items=60, candidates=20, seed=3)
    config = {key: video.config[key] for key in ("log", "features", "tasks")}
    config |= {"live": {"delay": 60, "after": "play_time_ms / 1000"}}
    config["policy"] = {"value": {"click": 1.0, "like": 1.0, "finish": 1.0}}
    log = world.log(2, rows_per_day=1000)
    model = hedgerank.fit(config, log, users=world.users(), items=world.items(), threads=1)
    return SimpleNamespace(world=world, model=model, config=config)


@pytest.fixture(scope="session")
def search():
    """A search page, and a model that suppresses every widget whose uplift is below zero."""
    world = SearchPage(users=300, withheld=0.5, seed=1)
    config = {
        "log": {"time": "time_ms", "user": "user_id", "item": "widget"},
        "features": {"categorical": ["slot", "query"]},
        "tasks": {"click": {"label": "is_click"}},
        "uplift": {
            "shown": "is_shown",
            "propensity": "propensity",
            "reward": {"viewed": 1.0},
            "by": "slot",
            "rule": "zero",
        },
        "policy": {"value": {"click": 1.0}, "steps": [{"do": "suppress"}]},
    }
    return SimpleNamespace(world=world, model=hedgerank.fit(config, world.log(3), threads=1))


class Site:
    """A model folder with its log and a policy file, and workers that serve it."""

    def __init__(self, folder, model, stack):
        self.model, self.policy = folder / "model", folder / "policy.toml"
        self.log, self.now, self._stack = self.model / "decisions", float(DAY_4), stack
        hedgerank.Model(model.scorer.snapshot).save(self.model)

    def worker(self, policy=None, **options):
        """A client of a new worker in this process."""
        if policy:
            self.policy.write_text(policy)
        file = self.policy if self.policy.exists() else None
        prepare(options.get("log") or self.log)
        usual = {"log": self.log, "clock": self._tick, "poll_seconds": 3600}
        settings = read_policy_file(file)
        worker = Worker(
            Options(model=self.model, policy=file, settings=settings, **usual | options)
        )
        client = self._stack.enter_context(TestClient(worker.app))
        client.look = lambda: [worker.watcher.look() for _ in range(2)]
        client.tidy, client.scorer = worker.tidy, lambda: worker.watcher.deployment.scorer
        return client

    def stop(self):
        """Stop the workers, which write what they have queued."""
        self._stack.close()

    def unlearned(self, *logs):
        """The rows, corrections and candidates that an update would be given, and its notes."""
        model = hedgerank.load(self.model)
        snapshot, parser = model.scorer.snapshot, model.scorer.encoder.parser
        given = OpenedLogs(model.config, [self.log, *logs], model=snapshot, updating=True)
        (source,) = given.log
        chunks, candidates = list(source.logged(parser)), list(source.candidates(parser))
        rows, corrections = ([c for c in chunks if bool(c.learned_labels) == k] for k in (0, 1))
        return SimpleNamespace(
            rows=LoggedRows.concat(rows) if rows else None,
            corrections=LoggedRows.concat(corrections) if corrections else None,
            candidates=Rows.concat(candidates) if candidates else None,
            notes=" ".join(given.notes()),
        )

    def update(self, logs=None, **options):
        """Learn the log, and save the result."""
        model = hedgerank.load(self.model)
        learned = model.update(logs or self.log, threads=1, **options)
        model.save(self.model)
        return learned

    def stop_clock(self):
        """From now on, workers that start see only the times that the test sets."""
        self._tick = lambda: self.now

    def _tick(self):
        self.now += 0.001
        return self.now


@pytest.fixture
def site(tmp_path, video):
    with ExitStack() as stack:
        yield Site(tmp_path, video.model, stack)


@pytest.fixture
def live_site(tmp_path, live_video):
    with ExitStack() as stack:
        yield Site(tmp_path, live_video.model, stack)


@pytest.fixture
def shop(tmp_path, search):
    with ExitStack() as stack:
        yield Site(tmp_path, search.model, stack)


@pytest.fixture
def launch(tmp_path):
    """Runs Python with arguments that start a server, and gives its process and a client."""

    @contextmanager
    def launched(*arguments, **environment):
        errors = tmp_path / f"stderr-{time.monotonic_ns()}"
        with errors.open("w") as file:
            command = [sys.executable, *map(str, arguments)]
            process = subprocess.Popen(command, stderr=file, env=os.environ | environment)
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", errors.read_text())):
                assert process.poll() is None, errors.read_text()
                time.sleep(0.02)
            with httpx.Client(base_url=found[0], timeout=120, trust_env=False) as client:
                client.get("/readyz").raise_for_status()
                yield SimpleNamespace(process=process, client=client, errors=errors)
        finally:
            process.terminate()
            process.wait()

    return launched


@pytest.fixture
def metric():
    """The sum of the samples that a client's /metrics has with a name and some labels."""

    def read(client, name, **labels):
        families = text_string_to_metric_families(client.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"hedgerank_{name}" and labels.items() <= sample.labels.items()
        )

    return read


@pytest.fixture
def tell():
    """Reports the first items of an answer as seen, and every second one as clicked."""

    def post(client, answer, seen=2, **fields):
        items = [
            {"item": each["item"], "is_click": place % 2} | fields
            for place, each in enumerate(answer["items"][:seen])
        ]
        return client.post("/feedback", json={"id": answer["id"], "items": items})

    return post


@pytest.fixture
def ask():
    """Posts a request for the video model, and returns the answer."""

    def post(client, **fields):
        body = {"user": 1, "candidates": list(range(20)), "context": {"source": "popular"}}
        response = client.post("/rank", json=body | fields)
        assert response.status_code == 200, response.text
        return response.json()

    return post
