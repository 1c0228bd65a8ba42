"""The tutorial, followed word for word on a part of KuaiRand under the official file names."""

import gzip
import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx

from hedgerank.cli import main

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
OFFICIAL = {
    "log_0425_0502": "log_standard_4_08_to_4_21_pure",
    "log_0503_0505": "log_standard_4_22_to_5_08_pure",
}


def test_the_tutorial_can_be_followed(shared_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for file in (shared_data / "kuairand").glob("*.csv.gz"):
        name = file.name.removesuffix(".csv.gz")
        Path(f"{OFFICIAL.get(name, name)}.csv").write_bytes(gzip.decompress(file.read_bytes()))
    commands = re.findall(r"^\$ \w+ (.*)", TUTORIAL.read_text(), re.MULTILINE)
    init, fit, tune, serve, (address, _, body) = map(shlex.split, commands)

    for command in (init, fit, tune):
        main(command)
    printed = " ".join(capsys.readouterr().out.split())
    assert "On click, the model is better than popularity" in printed
    assert "On click" in Path("report.html").read_text()
    assert "Keep today's policy, and try the tuned one" in printed
    config, tuned = (tomllib.loads(Path(n).read_text()) for n in ("hedgerank.toml", "policy.toml"))
    assert tuned["policy"] == config["policy"] != tuned["serving"]["arms"]["tuned"]["policy"]

    words = [sys.executable, "-m", "hedgerank", *serve, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            lines = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
            url = address.replace("localhost:8000", next(filter(None, lines))[0])
            answer = httpx.post(url, content=body, timeout=120, trust_env=False).json()
        finally:
            server.terminate()
    assert answer["arm"] in ("today", "tuned")
    assert (
        len({entry["item"] for entry in answer["items"]} & {*json.loads(body)["candidates"]}) == 2
    )
