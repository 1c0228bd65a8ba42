"""A first config for a raw log, as commented TOML."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hedgerank.core.errors import printable
from hedgerank.drafting.guesses import Guess, find_roles, guess_columns
from hedgerank.drafting.leaks import leave_out_leaks
from hedgerank.drafting.profiles import Profile, profile_table
from hedgerank.io.frames import is_frame
from hedgerank.io.header import looks_like_data
from hedgerank.io.options import ReadOptions
from hedgerank.io.sources import open_sources

_RESERVED = {"user", "item", "uplift", "activity", "score", "rank", "input", "value"}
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
    encoding: str | None = None,
    time_format: str | None = None,
    relative_to: Path,
) -> str:
    """Guess a config from a sample of a log, and return it as commented TOML.

    Args:
        log: Files, globs, folders or frames.
        users: A table of user attributes.
        items: A table of item attributes.
        separator: What stands between fields, if that cannot be detected.
        columns: The names of the columns of a log that has no header.
        encoding: The encoding of the text files, if it is not UTF-8.
        time_format: How times are spelled, in the codes of `strftime`, if that cannot be told.
        relative_to: The folder that the config will be in. Its paths are relative to that.
    """
    reading = ReadOptions(
        separator=separator, columns=columns, encoding=encoding, time_format=time_format
    )
    sources = open_sources(log, reading)
    sample = profile_table(sources)
    settings: dict[str, Any] = {
        "path": _paths(log, relative_to),
        "separator": separator,
        "columns": columns,
        "encoding": encoding,
        "time_format": time_format,
    }
    tables = {}
    for role, data in (("user", users), ("item", items)):
        if data is not None:
            options = _table_options(data, role, sample, reading)
            tables[role] = open_sources(data, options)
            settings[f"{role}s"] = _table_setting(_paths(data, relative_to), options)
    guess = guess_columns(sample, {role: profile_table(table) for role, table in tables.items()})
    leave_out_leaks(guess, sources, tables)
    tasks = _name_tasks(guess)
    sections = [
        [
            f"# Drafted from {len(sample[0].text):,} rows. Every line is a guess: check above all",
            "# that each feature is known before the item is shown.",
        ],
        _log(guess, settings),
        _features(guess),
        _live(guess),
        *(_task(name, outcome, unsure=guess.unsure) for name, outcome in tasks.items()),
        _policy(tasks),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _table_options(data: Any, role: str, log: list[Profile], of_log: ReadOptions) -> ReadOptions:
    """How to read an attribute table. One with no header is taken to begin with the id."""
    options = replace(of_log, separator=None, columns=None)
    first = open_sources(data, options)[0]
    if of_log.separator and first.separator and len(first.columns) == 1:
        options = replace(options, separator=of_log.separator)
        first = open_sources(data, options)[0]
    key = find_roles(log, {}).get(role)
    if key and first.separator and looks_like_data(first.columns[:1]):
        others = [f"{role}_column_{place}" for place in range(2, len(first.columns) + 1)]
        options = replace(options, separator=first.separator, columns=[key.name, *others])
    return options


def _table_setting(path: str | list[str] | None, options: ReadOptions) -> object:
    own = {"separator": options.separator, "columns": options.columns}
    own = {key: value for key, value in own.items() if value}
    return {"path": path, **own} if path and own else path


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(each)}' for key, each in value.items())} }}"
    return printable(json.dumps(value, ensure_ascii=False))


def _setting(key: str, value: Any) -> str:
    line = f"{key} = {_toml(value)}"
    if len(line) <= 100 or isinstance(value, str | dict):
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
    if time := guess.roles.get("time"):
        if time.time_format:
            lines.append(
                f"{_setting('time_format', time.time_format)}  # as in {time.text.drop_nulls()[0]}"
            )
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


def _live(guess: Guess) -> list[str]:
    if "time" not in guess.roles or not guess.roles["time"].has_times_of_day:
        return []
    return [
        "# If outcomes will reach the server or `observe` as they happen, uncomment this. Each one",
        "# then counts `delay` seconds after its row, in training too, and not from the next day.",
        "# [live]",
        "# delay = 60",
    ]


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
    note = f"true in {mean:.1%} of rows" if outcome.is_binary else f"mean {mean:.3g}"
    lines = ["# No column is named like an outcome: this one is a guess."] if unsure else []
    lines += [f"[tasks.{name}]", f"{_setting('label', label)}  # {note}"]
    return lines if outcome.is_binary else [*lines, _setting("kind", _kind(outcome))]


def _policy(tasks: dict[str, Profile]) -> list[str]:
    weights = {}
    for name, outcome in tasks.items():
        events = outcome.known[outcome.known != 0]
        typical = abs(events).mean() / _divisor(outcome) if len(events) else 1
        weight = float(f"{1 / typical:.1g}") if len(tasks) > 1 else 1.0
        weights[name] = -weight if _UNWANTED.search(name) else weight
    return [
        "[policy]",
        "# The score is this weighted sum. For now, a typical event of any kind is worth 1.",
        _setting("value", weights),
    ]
