"""The tutorial on events, followed word for word on a log with the same columns."""

import gzip
import re
import shlex
import tomllib
from pathlib import Path

import polars as pl
from starlette.testclient import TestClient

import hedgerank
from hedgerank.config.policy_file import read_policy_file
from hedgerank.decisions.folder_access import prepare
from hedgerank.server.app import Worker
from hedgerank.server.options import Options

TEXT = (Path(__file__).parents[2] / "docs" / "events-tutorial.md").read_text()
CLICKED = 214716935


def test_the_tutorial_can_be_followed(visits, command):
    clicks = visits(500).select(
        SessionId=pl.col("session").str.slice(1), ItemId=CLICKED - 105 + pl.col("item"), Time="time"
    )
    Path("clicks.tsv.gz").write_bytes(gzip.compress(clicks.write_csv(separator="\t").encode()))
    init, fit, serve, update = map(
        shlex.split, re.findall(r"^\$ hedgerank (.*)", TEXT, re.MULTILINE)
    )

    command(*init)
    (shown,) = re.findall(r"```toml\n(.*?)```", TEXT, re.DOTALL)
    drafted = tomllib.loads(Path("hedgerank.toml").read_text())
    assert drafted["log"].items() >= tomllib.loads(shown)["log"].items()
    assert "the model is better than" in command(*fit)

    prepare(log := Path(serve[1], "decisions"))
    worker = Worker(Options(model=Path(serve[1]), log=log, settings=read_policy_file(None)))
    with TestClient(worker.app) as client:
        calls = re.findall(r"^\$ curl localhost:8000(\S+) -d '(.*)'", TEXT, re.MULTILINE)
        before, counted, after = (client.post(path, content=body).json() for path, body in calls)
    assert counted == {"events": 1}
    assert CLICKED + 1 not in [each["item"] for each in before["items"]]
    assert after["items"][0]["item"] == CLICKED + 1

    command(*update)
    assert hedgerank.load("model").recommend("ann", top=1)[0]["item"] == CLICKED + 1
