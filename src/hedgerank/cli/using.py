"""The commands that read a model."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import hedgerank
from hedgerank.cli.common import (
    Baseline,
    Json,
    Page,
    Ray,
    Threads,
    Workers,
    limit_threads,
    present,
    say_written,
)
from hedgerank.core.errors import ConfigError, printable

Files = Annotated[str, Parameter(required=True)]


def score(
    model: Path,
    /,
    *rows: Files,
    out: Path,
    threads: Threads = None,
    ray: Ray = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Write every row, in order, with the model's predictions and signals.

    Args:
        model: The model folder.
        rows: Files, globs or folders.
        out: A .csv, .tsv, .jsonl (each also with .gz) or .parquet file.
    """
    limit_threads(threads)
    loaded = hedgerank.load(model)
    loaded.score(list(rows), out=out, threads=threads, ray=ray, workers=workers)
    say_written(out, loaded, as_json=json)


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
    say_written(out, loaded, as_json=json)


def evaluate(
    model: Path,
    /,
    *log: Files,
    baseline: Baseline = None,
    policy: list[Path] | None = None,
    candidates: list[str] | None = None,
    top: int | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    length: str | None = None,
    category: str | None = None,
    watch: str | None = None,
    report: Page = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Measure the model against baselines on a log that it has not learned, and compare policies.

    Args:
        model: The model folder.
        log: Files, globs or folders.
        policy: A TOML file with a policy to compare with the model's own. May be repeated.
        candidates: What each logged request chose from, or a catalogue of items for all.
        top: The places to compare. By default those logged, up to 10.
        reward: A task, column or expression. By default the first task.
        propensity: The column with the chance of that item at that position.
        length: The numeric feature that is an item's length.
        category: The feature that is an item's category.
        watch: The task that is watch time.
    """
    limit_threads(threads)
    evaluation = hedgerank.load(model).evaluate(
        list(log),
        baseline=baseline or (),
        policies=policy,
        candidates=candidates,
        top=top,
        reward=reward,
        propensity=propensity,
        length=length,
        category=category,
        watch=watch,
        threads=threads,
    )
    present(evaluation, as_json=json, page=report)


def tune(
    model: Path,
    /,
    *log: Files,
    out: Path,
    maximize: str | None = None,
    minimize: str | None = None,
    keep: list[str] | None = None,
    candidates: list[str] | None = None,
    policy: Path | None = None,
    fixed: list[str] | None = None,
    top: int | None = None,
    propensity: str | None = None,
    force: bool = False,
    report: Page = None,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Find the policy that does best on a goal within guardrails, on a log not yet learned.

    Args:
        model: The model folder.
        log: Files, globs or folders, or the server's log.
        out: The policy file to write, for `rank --policy` and `serve --policy`.
        maximize: The goal: a task, or a column or expression of the candidates that are shown.
        minimize: A goal of which less is better.
        keep: A guardrail, such as "click >= -1%" or "(item.age < 3) >= 0.1". May be repeated.
        candidates: What each logged request chose from, or a catalogue of items for all.
        policy: A TOML file with today's policy, if it is not the model's own.
        fixed: A term of the value, or a step such as "step1", to leave as it is. May be repeated.
        top: The places that count. By default those logged, up to 10.
        propensity: The column with the chance of that item at that position.
        force: Replace an existing policy file.
    """
    limit_threads(threads)
    if out.suffix.lower() != ".toml":
        raise ConfigError(f"{out}: a policy is a TOML file. Give --out a name that ends in .toml.")
    if out.exists() and not force:
        raise ConfigError(f"{out} exists. Choose another --out, or replace it with --force.")
    tuning = hedgerank.load(model).tune(
        list(log),
        maximize=maximize,
        minimize=minimize,
        keep=keep or (),
        candidates=candidates,
        policy=policy,
        fixed=fixed or (),
        top=top,
        propensity=propensity,
        threads=threads,
    )
    tuning.save(out)
    written = {"out": str(out), "changed": tuning.changed}
    present(tuning.report, as_json=json, page=report, also=written)
    if not json:
        serve = shlex.join(["hedgerank", "serve", str(model), "--policy", str(out)])
        print(printable(f"\nWrote {out}. To serve it: {serve}"))


def inspect(model: Path, /, *, report: Page = None, json: Json = False) -> None:
    """Show what a model is, what it has learned, and how it did on each period.

    Args:
        model: The model folder.
    """
    present(hedgerank.load(model).inspect(), as_json=json, page=report)
