"""Finding the columns of a raw log that hold the ids, the time and the position."""

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import (
    ID_SUFFIX,
    ITEM_ID_NAMES,
    USER_ID_NAMES,
    name_matches,
    names_an_outcome,
)
from hedgerank.drafting.profiles import Profile

CLOCK_WORDS = {"time", "timestamp", "date", "datetime", "hourmin", "ts", "dt", "at"}
CREATED_NAME = r"(\w+_)?(created?|upload(ed)?|publish(ed)?|released?)(_\w+)?"
SESSION_NAME = rf"(user_)?session{ID_SUFFIX}|sid|(visit|basket|playlist)_?id"

_ROLES = {  # patterns for the whole name, best first
    "user": [*USER_ID_NAMES, SESSION_NAME],
    "item": ITEM_ID_NAMES,
    "request": [r"(request|req|query|search|srch|slate|pageview)_?(id|uuid)|request|qid"],
    "position": [r"position|pos|rank", r"\w+_(position|pos)"],
    "item_created": [CREATED_NAME],
    "time": [
        r"((event|log|request|impression|unix|epoch)_)?(time|timestamp|time_stamp|ts|datetime"
        r"|date_time)(_(s|ms|us|ns|utc))?|unix_seconds",
        r"(event_|log_)?(date|dt|day)",
    ],
}
_LIST_ID_NAME = r"(impression|list|page_?view)_?id"  # of a request, only if a row is a whole list
_FEWEST_ITEMS = 10


def find_roles(log: list[Profile], tables: dict[str, list[Profile]]) -> dict[str, Profile]:
    """The columns that play a role, by their key in `[log]`.

    Args:
        log: The log's columns.
        tables: The columns of its "user" and "item" tables, if it has any.
    """
    roles: dict[str, Profile] = {}
    lists = log[0].chunks[0].source.options.lists if log else None
    for role, patterns in _ROLES.items():
        free = _free(log, roles)
        patterns = [*patterns, _LIST_ID_NAME] if lists and role == "request" else patterns
        named = [c for pattern in patterns for c in free if name_matches(c.name, pattern)]
        if lists and role == "item":
            named = [c for c in free if c.name == lists.item]
        elif role in tables:
            named = _shared_ids(role, named, free, tables[role])
        elif role == "time":
            dated = [
                c for c in free if c.is_time and (c.numbers is None or CLOCK_WORDS & set(c.words))
            ]
            named = [c for c in named if c.is_time or c.numbers is not None] + dated
            named = named or ([roles.pop("item_created")] if "item_created" in roles else [])
        elif role == "item_created":
            named = [
                c for c in named if c.is_time and "item" in roles and c.describes(roles["item"])
            ]
        elif role == "position":
            named = [c for c in named if c.numbers is not None]
        if named:
            roles[role] = named[0]
    if "user" in roles and "item" not in roles:
        others = [c for c in _free(log, roles) if _could_be_item(c, roles["user"])]
        roles |= {"item": others[0]} if len(others) == 1 else {}
    return {role: roles[role] for role in _ROLES if role in roles}


def _free(log: list[Profile], roles: dict[str, Profile]) -> list[Profile]:
    return [c for c in log if c.distinct and all(c is not other for other in roles.values())]


def _shared_ids(
    role: str, named: list[Profile], free: list[Profile], table: list[Profile]
) -> list[Profile]:
    """The log's columns that a table has too, or those of them that are named like its id."""
    keys = [c for key in table for c in free if c.name.lower() == key.name.lower()]
    shared = [c for c in named if any(c is key for key in keys)]
    other = "item" if role == "user" else "user"
    if named and not shared and any(name_matches(c.name, p) for c in keys for p in _ROLES[other]):
        raise DataError(
            f'The {role}s table has no "{named[0].name}", and seems to describe {other}s. '
            f"Give it as the {other}s table, or give the {role} id the same name in both."
        )
    if not keys:
        raise DataError(
            f"The {role}s table shares no column with the log. Give the {role} id the same name "
            "in both."
        )
    return shared or keys


def _could_be_item(column: Profile, user: Profile) -> bool:
    """Whether a column of any name holds ids that recur among users, as a brand's do."""
    numbered = column.is_whole and len(column.chunks[0].source.columns) <= 3
    return (
        (column.kind == "categorical" or numbered)
        and _FEWEST_ITEMS <= column.distinct < 0.8 * len(column.text)
        and not (column.is_time or column.is_amount or names_an_outcome(column.words))
        and not (name_matches(column.name, SESSION_NAME) or column.describes(user))
    )
