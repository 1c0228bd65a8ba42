"""The commands that make and change a model."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import hedgerank
from hedgerank.cli.common import (
    Baseline,
    Encoding,
    Json,
    Page,
    Ray,
    Threads,
    TimeFormat,
    Workers,
    limit_threads,
    present,
    say,
)
from hedgerank.core.errors import ConfigError

if TYPE_CHECKING:
    from hedgerank.training.request import Learned

Device = Annotated[str, Parameter(help='Where to train: "cpu" or "cuda".')]


def init(
    *log: Annotated[str, Parameter(required=True)],
    out: Path = Path("hedgerank.toml"),
    users: str | None = None,
    items: str | None = None,
    separator: str | None = None,
    columns: str | None = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    force: bool = False,
    json: Json = False,
) -> None:
    """Draft a commented config from a log.

    Args:
        log: Files, globs or folders: CSV, Parquet or JSON Lines.
        out: Where to write the config.
        users: A table of user attributes.
        items: A table of item attributes.
        separator: What stands between fields, if it is not a comma, semicolon or tab.
        columns: The names, with commas between them, of the columns of a file with no header.
        force: Replace an existing config.
    """
    if out.suffix.lower() != ".toml":
        raise ConfigError(f"{out}: a config is a TOML file. Give --out a name that ends in .toml.")
    if out.exists() and not force:
        raise ConfigError(f"{out} exists. Choose another --out, or replace it with --force.")
    text = hedgerank.draft_config(
        list(log),
        users=users,
        items=items,
        separator=separator,
        columns=[name.strip() for name in columns.split(",")] if columns else None,
        encoding=encoding,
        time_format=time_format,
        relative_to=out.parent,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    fit_it = shlex.join(["hedgerank", "fit", str(out), "--out", "model"])
    advice = f"{text}\n# Written to {out}. Check it, then run: {fit_it}"
    say({"out": str(out), "config": text}, advice, as_json=json)


def fit(
    config: Path,
    /,
    *,
    out: Path,
    holdout: str | None = None,
    baseline: Baseline = None,
    report: Page = None,
    force: bool = False,
    threads: Threads = None,
    device: Device = "cpu",
    ray: Ray = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Train a model from the log that a config names.

    Args:
        config: A TOML file; `hedgerank init` drafts one.
        out: The model folder. A model that is already there is kept for rollback.
        holdout: Evaluate on the end of the log before learning it: a time such as 3d, or a share
            of the rows such as 20%.
        force: Keep features of users or items that seem to be computed from the labels.
    """
    limit_threads(threads)
    if out.exists() and not out.is_dir():
        raise ConfigError(f"{out} is a file. A model is a folder: choose another --out.")
    if report and holdout is None:
        raise ConfigError("--report shows the results on a holdout. Add one, such as --holdout 3d.")
    model = hedgerank.fit(
        config,
        holdout=holdout,
        baseline=baseline or (),
        force=force,
        threads=threads,
        device=device,
        ray=ray,
        workers=workers,
    )
    model.save(out)
    assert model.learned is not None
    if not json or not model.evaluation:
        _tell(model.learned, out, as_json=json)
    if model.evaluation:
        present(model.evaluation, as_json=json, page=report, also=asdict(model.learned), brief=True)


def update(
    model: Path,
    /,
    *log: str,
    users: str | None = None,
    items: str | None = None,
    candidates: str | None = None,
    redelivered: Literal["refuse", "skip", "learn"] = "refuse",
    force: bool = False,
    wait_minutes: float | None = None,
    threads: Threads = None,
    device: Device = "cpu",
    ray: Ray = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Learn on from more of the log. Rows that were learned before are skipped.

    Args:
        model: The model folder.
        log: Files, globs or folders, or the server's log. By default, MODEL/decisions.
        users: A newer table of user attributes. By default, the config's, if it has changed.
        items: A newer table of item attributes. By default, the config's, if it has changed.
        candidates: Logged candidates with no labels, for debiasing.
        redelivered: What to do with a learned period that comes again with changes.
        force: Accept rows or a table that look broken.
        wait_minutes: Take the server's requests at this age, even if feedback may still come.
    """
    limit_threads(threads)
    from hedgerank.decisions.segments import IN_MODEL, is_decision_log
    from hedgerank.scoring.folder import Folder

    if not log and is_decision_log(model / IN_MODEL):
        log = (str(model / IN_MODEL),)
    folder = Folder(model)
    folder.load()
    if not (log or users or items or candidates):
        raise ConfigError("There is nothing to learn. Name a log: hedgerank update MODEL LOG.")
    with folder.locked():  # a second update waits, then goes on from this one's result
        loaded = hedgerank.load(model)
        learned = loaded.update(
            list(log) or None,
            users=users,
            items=items,
            candidates=candidates,
            redelivered=redelivered,
            force=force,
            wait_minutes=wait_minutes,
            threads=threads,
            device=device,
            ray=ray,
            workers=workers,
        )
        loaded.save(model)
    _tell(learned, model, as_json=json)


def rollback(model: Path, /, *, json: Json = False) -> None:
    """Go back to the version before the last save.

    Args:
        model: The model folder.
    """
    version = hedgerank.rollback(model)
    say({"version": version}, f"{model} is back at version {version}.", as_json=json)


def _tell(learned: Learned, folder: Path, *, as_json: bool) -> None:
    periods = f"{learned.periods:,} period{'s' * (learned.periods != 1)}"
    late = f", {learned.late_rows:,} of them late," if learned.late_rows else ""
    lines = [f"Learned {learned.rows:,} rows{late} in {periods}."] if learned.rows else []
    if learned.skipped_rows:
        lines.append(f"Skipped {learned.skipped_rows:,} rows that were learned before.")
    state = "now holds" if learned.changed else "is unchanged, at"
    lines += [*learned.notes, f"{folder} {state} version {learned.version}."]
    say(asdict(learned), "\n".join(lines), as_json=as_json)
