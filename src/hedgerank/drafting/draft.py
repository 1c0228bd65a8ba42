"""A first config for a raw log, as commented TOML."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from hedgerank.drafting.column_names import ITEM_ID_NAMES, name_matches
from hedgerank.drafting.guesses import Guess, guess_columns
from hedgerank.drafting.leaks import leave_out_leaks
from hedgerank.drafting.list_columns import find_lists
from hedgerank.drafting.profiles import Profile, profile_table
from hedgerank.drafting.roles import find_roles
from hedgerank.drafting.tasks import task_sections
from hedgerank.drafting.toml_lines import literal, setting
from hedgerank.io.frames import is_frame
from hedgerank.io.header import looks_like_data
from hedgerank.io.options import ListColumns, ReadOptions
from hedgerank.io.sources import Source, open_sources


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
    if lists := find_lists(sample, _item_id_name(items, reading)):
        sources = open_sources(log, replace(reading, lists=lists))
        sample = profile_table(sources)
    settings: dict[str, Any] = {
        "path": _paths(log, relative_to),
        "separator": separator,
        "columns": columns,
        "encoding": encoding,
        "time_format": time_format,
        "lists": lists and _lists_setting(lists),
    }
    tables = {}
    for role, data in (("user", users), ("item", items)):
        if data is not None:
            options = _table_options(data, role, sample, reading)
            tables[role] = open_sources(data, options)
            settings[f"{role}s"] = _table_setting(_paths(data, relative_to), options)
    profiles = {role: profile_table(table) for role, table in tables.items()}
    guess = guess_columns(sample, profiles, lists)
    leave_out_leaks(guess, sources, tables)
    tasks = task_sections(guess)
    sections = [
        [
            f"# Drafted from {len(sample[0].text):,} rows. Every line is a guess: check above all",
            "# that each feature is known before the item is shown.",
        ],
        _log(guess, settings),
        _features(guess),
        _live(guess),
        *tasks,
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _item_id_name(items: Any, of_log: ReadOptions) -> str | None:
    """What a table of items calls their ids, where the log has no column of them to say."""
    options = replace(of_log, separator=None, columns=None)
    names = [] if items is None else open_sources(items, options)[0].columns
    patterns = (*ITEM_ID_NAMES, "id")
    return next((name for each in patterns for name in names if name_matches(name, each)), None)


def _lists_setting(lists: ListColumns) -> dict[str, Any]:
    keys = ("shown", "chosen", "aligned", "label")
    return {key: getattr(lists, key) for key in keys if getattr(lists, key)}


def _table_options(data: Any, role: str, log: list[Profile], of_log: ReadOptions) -> ReadOptions:
    """How to read an attribute table. One with no header is taken to begin with the id."""
    options = replace(of_log, separator=None, columns=None)
    first = open_sources(data, options)[0]
    if of_log.separator and first.separator and len(first.columns) == 1:
        options = replace(options, separator=of_log.separator)
        first = open_sources(data, options)[0]
    key = find_roles(log, {}).get(role)
    if key and first.separator and (looks_like_data(first.columns[:1]) or _is_id(first, key)):
        others = [f"{role}_column_{place}" for place in range(2, len(first.columns) + 1)]
        options = replace(options, separator=first.separator, columns=[key.name, *others])
    return options


def _is_id(table: Source, ids: Profile) -> bool:
    """Whether a table's first name is shaped like the log's ids, as ``N55`` is like ``N7``."""
    shapes = pl.Series([table.columns[0]]).append(ids.text.head(100)).str.replace_all(r"\d+", "0")
    return "0" in shapes[0] and shapes[0] in shapes[1:]


def _table_setting(path: str | list[str] | None, options: ReadOptions) -> object:
    own = {"separator": options.separator, "columns": options.columns}
    own = {key: value for key, value in own.items() if value}
    return {"path": path, **own} if path and own else path


def _paths(data: Any, folder: Path) -> str | list[str] | None:
    if data is None or is_frame(data):
        return None
    if isinstance(data, list | tuple):
        paths = [path for each in data if isinstance(path := _paths(each, folder), str)]
        return paths[0] if len(paths) == 1 else paths
    return Path(os.path.relpath(Path(data).expanduser(), folder.resolve())).as_posix()


def _log(guess: Guess, settings: dict[str, Any]) -> list[str]:
    lines = ["[log]"]
    if guess.of_events:
        lines.append('kind = "events"  # each row is something that a user did; none was ignored')
    lines += [setting(key, value) for key, value in settings.items() if value]
    lines += [setting(role, column.name) for role, column in guess.roles.items()]
    if (types := guess.event_types) and types.unwanted:
        where = setting("where", types.condition(types.unwanted, negated=True))
        lines.append(f"{where}  # these events show no interest")
    if settings["lists"] and "position" not in guess.roles:
        lines.append(
            '# position = "position"  # if each list is in the order in which it was shown'
        )
    if time := guess.roles.get("time"):
        if time.time_format:
            lines.append(
                f"{setting('time_format', time.time_format)}  # as in {time.text.drop_nulls()[0]}"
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
    for kind in ("categorical", "numeric", "tags", "vectors"):
        names = [column.name for column in guess.features if column.kind == kind]
        lines += [setting(kind, names)] if names or kind != "vectors" else []
    for role, names in guess.describing.items():
        if names:
            lines += [f"# These keep one value for each {role}, so a request may leave them out."]
            lines += [setting(f"of_{role}", names)]
    if history := guess.history():
        lines += ["# Keys besides the user and the item that get point-in-time counts and rates."]
        lines += [setting("history", history)]
    if guess.left_out:
        lines += ["", "# Left out. Add back only what is known before the item is shown."]
        lines += [
            f"#   {literal(name)} {literal(why)[1:-1]}" for name, why in guess.left_out.items()
        ]
    return lines


def _live(guess: Guess) -> list[str]:
    time = guess.roles.get("time")
    if guess.of_events or not (time and time.has_times_of_day):
        return []
    return [
        "# If outcomes will reach the server or `observe` as they happen, uncomment this. Each one",
        "# then counts `delay` seconds after its row, in training too, and not from the next day.",
        "# [live]",
        "# delay = 60",
    ]
