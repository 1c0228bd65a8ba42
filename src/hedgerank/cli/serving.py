"""The commands that put a model into production."""

import os
from pathlib import Path

import hedgerank
from hedgerank.cli.common import Json, limit_threads, say
from hedgerank.core.errors import ConfigError


def serve(
    model: Path,
    /,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    workers: int = 1,
    policy: Path | None = None,
    log: Path | None = None,
    no_log: bool = False,
    token_file: Path | None = None,
    events: str | None = None,
) -> None:
    """Rank over HTTP (/rank, /recommend), and log outcomes (/feedback, /events) to learn from.

    Args:
        model: The model folder. A new version or a rollback is picked up while serving.
        port: The port to listen on; 0 for any free one.
        host: The address to listen on. Any but loopback needs a token.
        workers: Processes, each of which keeps one core busy. They share the tables' memory.
        policy: A TOML file with [policy], [serving] or both, in place of the model's own. Changes
            are picked up while serving.
        log: The folder for the decision log. By default, MODEL/decisions.
        no_log: Keep no log, take no feedback or events, and leave nothing to chance.
        token_file: A file with the bearer token that clients must send. Or set HEDGERANK_TOKEN.
        events: A URL such as redis://HOST, through which several machines share events and
            feedback. Or set HEDGERANK_EVENTS.
    """
    limit_threads(1)
    from hedgerank.server.run import serve as run

    if log and no_log:
        raise ConfigError("--log and --no-log contradict each other. Choose one.")
    token = token_file.read_text().strip() if token_file else os.environ.get("HEDGERANK_TOKEN")
    run(
        model,
        host=host,
        port=port,
        workers=workers,
        policy=policy,
        log=log or not no_log,
        token=token,
        events=events or os.environ.get("HEDGERANK_EVENTS") or None,
    )


def export(model: Path, /, *, out: Path, json: Json = False) -> None:
    """Write the ONNX graph, the tables and a description of the inputs, to score without hedgerank.

    Args:
        model: The model folder.
        out: A new or empty folder, or an earlier export.
    """
    loaded = hedgerank.load(model)
    loaded.export(out)
    text = f"Exported model {loaded.version} to {out}. Start with {out / 'score.py'}."
    say({"out": str(out), "version": loaded.version}, text, as_json=json)
