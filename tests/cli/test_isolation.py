"""What commands do not do, each seen from a fresh process."""

import json
import os
import subprocess
import sys

HEAVY = {"torch", "scipy.stats", "sklearn", "pandas", "matplotlib", "tea_tasting", "ray"}
WATCH = """
import json, os, sys

calls, telemetry = [], []

def watch(event, arguments):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname"):
        calls.append(event)
        raise OSError("no command should use the network")
    if event == "import" and arguments[0] == "onnxruntime":
        telemetry.append(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(watch)
from hedgerank.cli import main

for words in sys.argv[1:]:
    main(words.split())
print(json.dumps({"calls": calls, "telemetry": telemetry, "modules": list(sys.modules)}))
"""


def watched(folder, *commands):
    settings = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    words = [sys.executable, "-c", WATCH, *commands]
    ended = subprocess.run(words, cwd=folder, env=settings, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1])


def test_score_and_rank_load_nothing_heavy(tmp_path, model_folder):
    seen = watched(
        tmp_path,
        "--help",
        "score model today.csv --out scored.parquet",
        "rank model today.csv --out ranked.csv --explain",
    )
    assert not HEAVY & set(seen["modules"])


def test_no_command_opens_a_connection_or_lets_onnx_runtime_do_so(tmp_path):
    """Python's audit hooks cannot see native code, so the runtime's switch is checked as well."""
    sizes = "warm_up = 2\ndays = 1\nseeds = 1\noptions = { users = 60, items = 60 }\n"
    (tmp_path / "experiment.toml").write_text(sizes + "[arms.old]\n[arms.twin]\n")
    seen = watched(
        tmp_path,
        "init log.csv --out draft.toml",
        "fit hedgerank.toml --out model",
        "evaluate model today.csv --report report.html",
        "update model today.csv",
        "score model today.csv --out scored.csv",
        "rank model today.csv --out ranked.csv",
        "inspect model",
        "rollback model",
        "ab today.csv --arm tab --control 0 --metric clicked --unit row",
        "export model --out export",
        "simulate experiment.toml --threads 1",
    )
    assert seen["calls"] == []
    assert seen["telemetry"] == ["1"]
