"""Guessing what the columns of a raw log are for. A doubtful column is left out, not leaked."""

import re
from dataclasses import dataclass, field

import numpy as np

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import ID_SUFFIX, USER_ID_NAMES, name_matches
from hedgerank.drafting.profiles import Profile

_ROLES = {  # patterns for the whole name, best first
    "user": USER_ID_NAMES,
    "item": [
        rf"item{ID_SUFFIX}|iid",
        rf"(video|product|movie|film|article|post|content|track|song|photo|news|doc|document|ad"
        rf"|listing|book|game|sku|candidate){ID_SUFFIX}|asin|isbn",
    ],
    "request": [r"(request|req|query|search|srch|slate|pageview)_?(id|uuid)|request|qid"],
    "position": [r"position|pos|rank", r"\w+_(position|pos)"],
    "item_created": [r"(\w+_)?(created?|upload(ed)?|publish(ed)?|released?)(_\w+)?"],
    "time": [
        r"((event|log|request|impression|unix|epoch)_)?(time|timestamp|time_stamp|ts|datetime"
        r"|date_time)(_(s|ms|us|ns|utc))?|unix_seconds",
        r"(event_|log_)?(date|dt|day)",
    ],
}
_OUTCOME = re.compile(
    r"(un|dis|re)?(click|like|follow|comment|forward|share|hate|view|play|watch|stay|dwell|rating"
    r"|rated|star|spend|spent|revenue|gmv|purchase|buy|bought|order|cart|checkout|conversion"
    r"|convert|visit|enter|finish|complete|completion|skip|save|collect|favou?rite|download|install"
    r"|subscribe|listen|read|booking|booked|engage|engagement|report|hide|block|bounce|retained"
    r"|retention|tweet|reply|vote|paid|profit|label|target|reward|outcome|response|relevance|clk"
    r"|playtime|watchtime|y)(s|d|ed)?"
)
_SERVING = {"propensity", "pscore", "score", "prediction", "pred", "predicted", "prob", "ctr"}
_SERVING |= {"probability", "pctr", "logit", "rand", "shown", "weight", "true", "truth"}
_CLOCK = {"time", "timestamp", "date", "datetime", "hourmin", "ts", "dt", "at"}
_SPANS = {"duration", "seconds", "secs", "sec", "ms", "time", "progress", "percent", "pct", "ratio"}
_BEFORE = {"past", "prior", "prev", "previous", "hist", "history", "lag"}
_MAKERS = {"author", "creator", "seller", "brand", "artist", "publisher", "shop", "advertiser"}
_SURFACES = {"tab", "category", "surface", "scene", "page", "genre", "topic"}


@dataclass
class Guess:
    """The part of each column in the config; `left_out` has the reason for those with none."""

    roles: dict[str, Profile] = field(default_factory=dict)
    outcomes: list[Profile] = field(default_factory=list)
    features: list[Profile] = field(default_factory=list)
    describing: dict[str, list[str]] = field(default_factory=lambda: {"item": [], "user": []})
    from_table: dict[str, list[str]] = field(default_factory=lambda: {"item": [], "user": []})
    left_out: dict[str, str] = field(default_factory=dict)
    unsure: bool = False  # no name said which column is the outcome

    def leave_out(self, name: str, reason: str) -> None:
        """Take a column out of the features."""
        self.features = [column for column in self.features if column.name != name]
        for lists in (self.describing, self.from_table):
            for role, names in lists.items():
                lists[role] = [each for each in names if each != name]
        self.left_out[name] = reason

    def history(self) -> list[list[str]]:
        """Keys besides the user and the item whose past counts and rates are likely to help."""
        if "time" not in self.roles:
            return []
        categories = [column for column in self.features if column.kind == "categorical"]
        keys = [[c.name] for c in categories if _MAKERS & set(c.words) and c.distinct > 10][:2]
        if user := self.roles.get("user"):
            surfaces = [c for c in categories if _SURFACES & set(c.words) and c.distinct <= 100]
            keys += [[user.name, c.name] for c in surfaces if c.name not in self.describing["user"]]
        return keys[:4]


def guess_columns(log: list[Profile], tables: dict[str, list[Profile]]) -> Guess:
    """Sort the columns of a log, and of its "user" and "item" tables."""
    guess = Guess(roles=find_roles(log, tables))
    rest = [column for column in log if all(column is not c for c in guess.roles.values())]
    owners = {column.name: _owner(column, guess) for column in rest}
    guess.outcomes = [c for c in rest if _named_as_outcome(c) and _could_be_label(c)]
    guess.outcomes = [c for c in guess.outcomes if not owners[c.name]] or guess.outcomes
    if not guess.outcomes:
        guess.outcomes, guess.unsure = [_likeliest_label(rest)], True
    outcomes = {column.name for column in guess.outcomes}
    for column in (column for column in rest if column.name not in outcomes):
        owner = owners[column.name]
        reason = _unfit(column) or _doubt(column, fixed=bool(owner))
        if reason := reason or _giveaway(column, [] if owner else guess.outcomes):
            guess.left_out[column.name] = reason
            continue
        guess.features.append(column)
        if owner:
            guess.describing[owner].append(column.name)
    taken = {tuple(column.name.lower().split()) for column in log}
    for role, table in tables.items():
        for column in table:
            if (name := tuple(column.name.lower().split())) not in taken:
                taken.add(name)
                _add_attribute(guess, column, role)
    return guess


def _add_attribute(guess: Guess, column: Profile, role: str) -> None:
    created = (
        role == "item" and column.is_time and name_matches(column.name, _ROLES["item_created"][0])
    )
    if created and "time" in guess.roles and "item_created" not in guess.roles:
        guess.roles["item_created"] = column
    elif reason := _unfit(column) or _counter(column):
        guess.left_out[column.name] = reason
    else:
        guess.features.append(column)
        guess.from_table[role].append(column.name)


def find_roles(log: list[Profile], tables: dict[str, list[Profile]]) -> dict[str, Profile]:
    """The columns that hold the ids, the time and the position, by their key in `[log]`."""
    roles: dict[str, Profile] = {}
    for role, patterns in _ROLES.items():
        free = [c for c in log if c.distinct and all(c is not other for other in roles.values())]
        named = [c for pattern in patterns for c in free if name_matches(c.name, pattern)]
        if role in tables:
            keys = [c for key in tables[role] for c in free if c.name.lower() == key.name.lower()]
            shared = [c for c in named if any(c is key for key in keys)]
            other = "item" if role == "user" else "user"
            if (
                named
                and not shared
                and any(name_matches(c.name, p) for c in keys for p in _ROLES[other])
            ):
                raise DataError(
                    f'The {role}s table has no "{named[0].name}", and seems to describe {other}s. '
                    f"Give it as the {other}s table, or give the {role} id the same name in both."
                )
            named = shared or keys
            if not named:
                raise DataError(
                    f"The {role}s table shares no column with the log. Give the {role} id the "
                    "same name in both."
                )
        elif role == "time":
            dated = [c for c in free if c.is_time and (c.numbers is None or _CLOCK & set(c.words))]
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
    return roles


def _owner(column: Profile, guess: Guess) -> str | None:
    ids = (role for role in ("item", "user") if role in guess.roles)
    return next((role for role in ids if column.describes(guess.roles[role])), None)


def _named_as_outcome(column: Profile) -> bool:
    words = column.words
    return any(map(_OUTCOME.fullmatch, words)) and not _BEFORE & set(words) and words[-1] != "id"


def _could_be_label(column: Profile) -> bool:
    logged = _SERVING & set(column.words)
    return column.numbers is not None and column.distinct > 1 and not (column.is_time or logged)


def _likeliest_label(columns: list[Profile]) -> Profile:
    usable = [c for c in columns if _could_be_label(c) and not _unfit(c) and "id" not in c.words]
    usable = usable or [c for c in columns if c.numbers is not None and c.distinct > 1]
    if not usable:
        raise DataError(
            "No column of the log could be a label. A ranker needs an outcome that varies from row "
            "to row, such as a click (0 or 1), a watch time or a rating."
        )
    return ([column for column in usable if column.is_binary] or usable)[-1]


def _unfit(column: Profile) -> str | None:
    """Why a column is of no use as a feature."""
    rows = len(column.text)
    if column.distinct + column.text.has_nulls() < 2:
        return "has one value throughout the sample" if column.distinct else "is blank"
    if column.name.startswith("@"):
        return 'has a name that begins with "@": rename it to use it'
    if (column.is_time and "id" not in column.words) or "hourmin" in column.words:
        return "is a date or a time of day"
    if re.fullmatch(r"column_1|unnamed: 0|index|__index_level_0__", column.name.lower()) or (
        len(column.known) == rows > 20 and (np.diff(column.known) == 1).all()
    ):
        return "numbers the rows"
    if column.kind == "categorical" and rows >= 50 and column.distinct > 0.95 * rows:
        prose = column.text.str.contains(" ").sum() > rows / 2
        return "is free text: list it under `text`" if prose else "differs on nearly every row"
    return None


def _counter(column: Profile) -> str | None:
    counts = _named_as_outcome(column) and column.kind == "numeric"
    return "may be a snapshot of a counter, which leaks the future" if counts else None


def _doubt(column: Profile, *, fixed: bool) -> str | None:
    """Why its name makes a log column suspect. `fixed` says that it describes a user or an item."""
    words = set(column.words)
    if _named_as_outcome(column):
        return (fixed and _counter(column)) or "is named like an outcome"
    if words & _SERVING:
        return "seems to come from the system that served the row"
    if words & _SPANS and column.kind == "numeric" and not (fixed or words & _BEFORE):
        return "is not seen to be fixed for an item, so it may measure what the user did"
    return None


def _giveaway(column: Profile, outcomes: list[Profile]) -> str | None:
    """Why the values of a column look as if they were recorded after an outcome."""
    usual = column.codes == np.bincount(column.codes).argmax()
    for outcome in outcomes:
        labels = np.asarray(outcome.numbers)
        known = np.isfinite(labels)
        labels = labels[known]
        happened = labels != 0
        for rows in (~usual[known], usual[known]) if column.distinct <= 2 else (~usual[known],):
            if _implies(rows, happened) or _implies(happened, rows):
                return f"is set only together with {outcome.name}"
        if len(labels) >= 50 and _explained(column, known, labels) > 0.5:
            return f"all but gives away {outcome.name}"
    return None


def _implies(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `second` all but always holds with `first`, where chance would often break that."""
    by_chance = first.sum() * (1 - second.mean())
    return bool(by_chance >= 12 and (first & ~second).sum() <= 0.01 * by_chance)


def _explained(column: Profile, known: np.ndarray, labels: np.ndarray) -> float:
    """The share of the variance of the labels' ranks that the column explains, less chance's."""
    groups = column.codes[known]
    if column.numbers is not None and column.kind == "numeric" and len(column.known):
        edges = np.quantile(column.known, np.linspace(0, 1, 21))
        groups = np.searchsorted(edges, column.numbers[known])
    ranks = np.searchsorted(np.sort(labels), labels) / len(labels)
    sizes = np.bincount(groups)
    spare = len(labels) - np.count_nonzero(sizes)
    if spare < 25 or not ranks.var():
        return 0.0
    means = np.bincount(groups, ranks) / np.maximum(sizes, 1)
    return float(1 - ((ranks - means[groups]) ** 2).sum() / spare / ranks.var(ddof=1))
