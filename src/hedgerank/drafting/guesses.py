"""Guessing what the columns of a raw log are for. A doubtful column is left out, not leaked."""

import re
from dataclasses import dataclass, field

import numpy as np

from hedgerank.core.errors import DataError
from hedgerank.drafting.column_names import BEFORE, name_matches, names_an_outcome
from hedgerank.drafting.event_types import EventTypes
from hedgerank.drafting.profiles import Profile
from hedgerank.drafting.roles import CREATED_NAME, SESSION_NAME, find_roles
from hedgerank.io.options import ListColumns

_SERVING = {"propensity", "pscore", "score", "prediction", "pred", "predicted", "prob", "ctr"}
_SERVING |= {"probability", "pctr", "logit", "rand", "shown", "weight", "true", "truth"}
_SPANS = {"duration", "seconds", "secs", "sec", "ms", "time", "progress", "percent", "pct", "ratio"}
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
    of_events: bool = False  # the log holds only what users did, so it has no outcomes
    event_types: EventTypes | None = None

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


def guess_columns(
    log: list[Profile], tables: dict[str, list[Profile]], lists: ListColumns | None = None
) -> Guess:
    """Sort the columns of a log.

    Args:
        log: Its columns, with a row for each impression or event.
        tables: The columns of its "user" and "item" tables.
        lists: How its rows were made, if it stores them as lists.
    """
    guess = Guess(roles=find_roles(log, tables))
    rest = [column for column in log if all(column is not c for c in guess.roles.values())]
    owners = {column.name: _owner(column, guess) for column in rest}
    if lists:
        _find_outcomes_in_lists(guess, rest, lists)
    else:
        _find_outcomes(guess, rest, [column for column in rest if not owners[column.name]])
    used = [*guess.outcomes, *([guess.event_types.column] if guess.event_types else [])]
    for column in (column for column in rest if all(column is not other for other in used)):
        owner = owners[column.name]
        reason = _unfit(column) or _doubt(column, fixed=bool(owner))
        if guess.of_events and not owner:
            reason = _unfit(column) or "describes the event, and not its user or its item"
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


def _find_outcomes(guess: Guess, columns: list[Profile], of_rows: list[Profile]) -> None:
    """Find the outcomes, or that there are none. `of_rows` describe neither user nor item."""
    own, named = (
        [c for c in among if names_an_outcome(c.words) and _could_be_label(c)]
        for among in (of_rows, columns)
    )
    types = EventTypes.among(of_rows)
    guess.of_events = {"user", "item"} <= set(guess.roles) and _are_events(of_rows, types)
    if guess.of_events:
        guess.event_types = types
        if position := guess.roles.pop("position", None):
            guess.left_out[position.name] = "is a position, which a log of events cannot use"
    else:
        guess.outcomes, guess.unsure = own or named or [_likeliest_label(columns)], not named


def _are_events(columns: list[Profile], types: EventTypes | None) -> bool:
    """Whether no column could tell an item that the user wanted from one that they ignored."""
    numbers = [c for c in columns if len(c.known) and not (types and c is types.column)]
    outcomes = [c for c in numbers if names_an_outcome(c.words) and not c.is_time]
    if types and types.are_actions:  # then a purchase may well have a revenue
        return not any(column.is_binary for column in outcomes)
    if any(column.is_binary and column.distinct > 1 for column in numbers):
        return False
    # A click that is always 1, or a number of plays that is never 0, only counts the events.
    return all((c.is_amount or c.is_binary) and c.known.min() >= 1 for c in outcomes)


def _find_outcomes_in_lists(guess: Guess, columns: list[Profile], lists: ListColumns) -> None:
    """Only what differs within a list can be an item's outcome."""
    own = [c for c in columns if c.name not in lists.chosen and c.varies_within_stored_rows]
    named = [c for c in own if names_an_outcome(c.words) and _could_be_label(c)]
    guess.outcomes = [c for c in columns if c.name in lists.chosen] + named
    guess.outcomes = guess.outcomes or [_likeliest_label(own)]


def _add_attribute(guess: Guess, column: Profile, role: str) -> None:
    created = role == "item" and column.is_time and name_matches(column.name, CREATED_NAME)
    if created and "time" in guess.roles and "item_created" not in guess.roles:
        guess.roles["item_created"] = column
    elif reason := _unfit(column) or _counter(column):
        guess.left_out[column.name] = reason
    else:
        guess.features.append(column)
        guess.from_table[role].append(column.name)


def _owner(column: Profile, guess: Guess) -> str | None:
    ids = (role for role in ("item", "user") if role in guess.roles)
    return next((role for role in ids if column.describes(guess.roles[role])), None)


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
    if name_matches(column.name, SESSION_NAME):
        return "names a session, which will be a new one when you rank"
    if column.is_list and column.text.str.contains(r"^\[\s*[\[{]").any():
        return "holds lists of objects or of lists"
    if re.fullmatch(r"column_1|unnamed: 0|index|__index_level_0__", column.name.lower()) or (
        len(column.known) == rows > 20 and (np.diff(column.known) == 1).all()
    ):
        return "numbers the rows"
    if column.kind == "categorical" and rows >= 50 and column.distinct > 0.95 * rows:
        prose = column.text.str.contains(" ").sum() > rows / 2
        return "is free text: list it under `text`" if prose else "differs on nearly every row"
    return None


def _counter(column: Profile) -> str | None:
    counts = names_an_outcome(column.words) and column.kind == "numeric"
    return "may be a snapshot of a counter, which leaks the future" if counts else None


def _doubt(column: Profile, *, fixed: bool) -> str | None:
    """Why its name makes a log column suspect. `fixed` says that it describes a user or an item."""
    words = set(column.words)
    if names_an_outcome(column.words):
        return (fixed and _counter(column)) or "is named like an outcome"
    if words & _SERVING:
        return "seems to come from the system that served the row"
    if words & _SPANS and column.kind == "numeric" and not (fixed or words & BEFORE):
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
