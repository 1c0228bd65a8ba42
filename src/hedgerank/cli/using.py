"""The commands that read a model."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import hedgerank
from hedgerank.cli.common import Json, Page, Threads, limit_threads, present, say

Files = Annotated[str, Parameter(required=True)]


def score(
    model: Path, /, *rows: Files, out: Path, threads: Threads = None, json: Json = False
) -> None:
    """Write every row, in order, with the model's predictions and signals.

    Args:
        model: The model folder.
        rows: Files, globs or folders.
        out: A .csv, .tsv, .jsonl (each also with .gz) or .parquet file.
    """
    limit_threads(threads)
    loaded = hedgerank.load(model)
    loaded.score(list(rows), out=out, threads=threads)
    _written(out, loaded.version, as_json=json)


def rank(
    model: Path,
    /,
    *candidates: Files,
    out: Path,
    policy: Path | None = None,
    top: int | None = None,
    explain: bool = False,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Order the candidates of each request, or else of each user.

    Args:
        model: The model folder.
        candidates: Files, globs or folders, with a row for each candidate.
        out: A .csv, .tsv, .jsonl (each also with .gz) or .parquet file.
        policy: A TOML file with another policy. No retraining is needed.
        top: Keep only this many for each request.
        explain: Add each term's and each step's part in the score.
    """
    limit_threads(threads)
    loaded, paths = hedgerank.load(model), [Path(each) for each in candidates]
    loaded.rank(paths, top=top, explain=explain, policy=policy, out=out, threads=threads)
    _written(out, loaded.version, as_json=json)


def evaluate(
    model: Path, /, *log: Files, report: Page = None, threads: Threads = None, json: Json = False
) -> None:
    """Measure the model on a log that it has not learned.

    Args:
        model: The model folder.
        log: Files, globs or folders.
    """
    limit_threads(threads)
    present(hedgerank.load(model).evaluate(list(log), threads=threads), as_json=json, page=report)


def inspect(model: Path, /, *, report: Page = None, json: Json = False) -> None:
    """Show what a model is, what it has learned, and how it did on each period.

    Args:
        model: The model folder.
    """
    present(hedgerank.load(model).inspect(), as_json=json, page=report)


def _written(out: Path, version: str, *, as_json: bool) -> None:
    say(
        {"out": str(out), "version": version}, f"Wrote {out} with model {version}.", as_json=as_json
    )
