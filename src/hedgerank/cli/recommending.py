"""The commands that work on a model's catalogue."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import hedgerank
from hedgerank.cli.common import Json, Threads, limit_threads, say, say_written


def recommend(
    model: Path,
    /,
    *users: Annotated[str, Parameter(required=True)],
    out: Path,
    top: int = 20,
    time: str | None = None,
    policy: Path | None = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Write the best items of the whole catalogue for each user.

    Args:
        model: The model folder.
        users: Files, globs or folders, with a row for each user.
        out: A .csv, .tsv, .jsonl (each also with .gz) or .parquet file.
        top: How many items each user gets.
        time: For rows with no time, spelled as in the log. By default the newest that was learned.
        policy: A TOML file with another policy. No retraining is needed.
    """
    limit_threads(threads)
    loaded = hedgerank.load(model)
    loaded.recommend_for(list(users), top=top, time=time, policy=policy, out=out, threads=threads)
    say_written(out, loaded, as_json=json)


def retire(
    model: Path,
    /,
    *items: Annotated[str, Parameter(required=True)],
    undo: bool = False,
    json: Json = False,
) -> None:
    """Stop recommending some items. This saves a new version, which a running server takes up.

    Args:
        model: The model folder.
        items: Their ids.
        undo: Recommend them again.
    """
    from hedgerank.scoring.folder import Folder

    hedgerank.load(model)  # says so if there is no model, before the lock would make a folder
    with Folder(model).locked():
        loaded = hedgerank.load(model)
        unknown = loaded.retire(items, undo=undo)
        loaded.save(model)
    verb = "may again" if undo else "will not"
    text = f"Saved version {loaded.version}, which {verb} recommend them."
    if unknown:
        text += f" Not in its catalogue so far: {', '.join(unknown[:10])}."
    say({"version": loaded.version, "unknown": unknown}, text, as_json=json)
