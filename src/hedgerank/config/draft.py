"""A first config for a raw log, as commented TOML."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hedgerank.config.guesses import Guess, guess_columns
from hedgerank.logs.frames import is_frame
from hedgerank.logs.profiles import Profile, profile_table
from hedgerank.logs.sources import open_sources

_RESERVED = {"user", "item", "uplift", "activity", "score", "rank", "input"}
_UNWANTED = re.compile(r"hate|dislike|skip|report|hide|block|bounce|unfollow|unsubscribe")
_MOST_TASKS = 8
_FEWEST_EVENTS = 20


def draft_config(
    log: Any,
    *,
    users: Any = None,
    items: Any = None,
    separator: str | None = None,
    columns: Sequence[str] | None = None,
    relative_to: Path,
) -> str:
    """Guess a config from a sample of the log. Paths are written relative to a folder."""
    sample = profile_table(open_sources(log, separator=separator, columns=columns))
    given = {role: table for role, table in (("user", users), ("item", items)) if table is not None}
    guess = guess_columns(sample, {r: profile_table(open_sources(t)) for r, t in given.items()})
    tasks = _name_tasks(guess)
    files = {"path": log, "users": users, "items": items}
    settings = {
        **{key: _paths(data, relative_to) for key, data in files.items()},
        "separator": separator,
        "columns": columns and list(columns),
    }
    sections = [
        [
            f"# Drafted from {len(sample[0].text):,} rows. Every line is a guess: check above all",
            "# that each feature is known before the item is shown.",
        ],
        _log(guess, settings),
        _features(guess),
        *(_task(name, outcome, unsure=guess.unsure) for name, outcome in tasks.items()),
        _policy(tasks),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _setting(key: str, value: str | list[Any]) -> str:
    line = f"{key} = {_toml(value)}"
    if len(line) <= 100 or isinstance(value, str):
        return line
    rows = [" "]
    for cell in map(_toml, value):
        if len(rows[-1]) + len(cell) > 96:
            rows.append(" ")
        rows[-1] += f" {cell},"
    return "\n".join([f"{key} = [", *rows, "]"])


def _paths(data: Any, folder: Path) -> str | list[str] | None:
    if data is None or is_frame(data):
        return None
    if isinstance(data, list | tuple):
        paths = [path for each in data if isinstance(path := _paths(each, folder), str)]
        return paths[0] if len(paths) == 1 else paths
    return Path(os.path.relpath(Path(data).expanduser(), folder.resolve())).as_posix()


def _log(guess: Guess, settings: dict[str, Any]) -> list[str]:
    lines = ["[log]", *(_setting(key, value) for key, value in settings.items() if value)]
    lines += [_setting(role, column.name) for role, column in guess.roles.items()]
    if "time" in guess.roles:
        lines.append('timezone = "UTC"  # where days begin, such as "Asia/Shanghai"')
    lines += [
        f'# {role} = ""  # no such column was found'
        for role in ("time", "user", "item")
        if role not in guess.roles
    ]
    return lines


def _features(guess: Guess) -> list[str]:
    lines = ["[features]"]
    for kind in ("categorical", "numeric", "tags"):
        lines.append(_setting(kind, [c.name for c in guess.features if c.kind == kind]))
    for role, names in guess.describing.items():
        if names:
            lines += [f"# These keep one value for each {role}, so a request may leave them out."]
            lines += [_setting(f"of_{role}", names)]
    if history := guess.history():
        lines += ["# Keys besides the user and the item that get point-in-time counts and rates."]
        lines += [_setting("history", history)]
    if guess.left_out:
        lines += ["", "# Left out. Add back only what is known before the item is shown."]
        lines += [f"#   {_toml(name)} {_toml(why)[1:-1]}" for name, why in guess.left_out.items()]
    return lines


def _name_tasks(guess: Guess) -> dict[str, Profile]:
    """The outcomes that are worth a task, by its name. The others join those left out."""

    def events(outcome: Profile) -> int:
        return int((outcome.known != 0).sum())

    by_events = sorted(guess.outcomes, key=lambda outcome: -events(outcome))
    kept = [c for c in by_events if events(c) >= _FEWEST_EVENTS][:_MOST_TASKS] or by_events[:1]
    others = [*guess.features, *guess.roles.values()]
    taken = _RESERVED | {re.sub(r"[\s-]+", "_", c.name.strip().lower()) for c in others}
    tasks = {}
    for outcome in guess.outcomes:
        if all(outcome is not column for column in kept):
            guess.left_out[outcome.name] = "is an outcome, and one of the rarest: it has no task"
            continue
        words = [word for word in outcome.words if word not in ("is", "has", "was", "did", "ms")]
        name = "_".join(word for word in words if word.isascii()) or "outcome"
        while name in taken:
            name += "_task"
        taken.add(name)
        tasks[name] = outcome
    return tasks


def _kind(outcome: Profile) -> str:
    if outcome.is_binary:
        return "binary"
    graded = {"rating", "stars", "star", "relevance"}.intersection(outcome.words)
    return "real" if graded or (outcome.known < 0).any() else "amount"


def _divisor(outcome: Profile) -> int:
    plain = re.fullmatch(r"[A-Za-z]\w*_ms", outcome.name, re.ASCII)
    return 1000 if plain and not outcome.is_binary else 1


def _task(name: str, outcome: Profile, *, unsure: bool) -> list[str]:
    label = outcome.name if _divisor(outcome) == 1 else f"{outcome.name} / 1000"
    mean = outcome.known.mean() / _divisor(outcome)
    note = f"1 in {mean:.1%} of rows" if outcome.is_binary else f"mean {mean:.3g}"
    lines = ["# No column is named like an outcome: this one is a guess."] if unsure else []
    lines += [f"[tasks.{name}]", f"{_setting('label', label)}  # {note}"]
    return lines if outcome.is_binary else [*lines, _setting("kind", _kind(outcome))]


def _policy(tasks: dict[str, Profile]) -> list[str]:
    weights = []
    for name, outcome in tasks.items():
        typical = abs(outcome.known[outcome.known != 0]).mean() / _divisor(outcome)
        weight = float(f"{1 / typical:.1g}") if len(tasks) > 1 else 1.0
        weights.append(f"{name} = {-weight if _UNWANTED.search(name) else weight}")
    return [
        "[policy]",
        "# The score is this weighted sum. At first, a typical event of each kind is worth about 1.",
        f"value = {{ {', '.join(weights)} }}",
    ]
