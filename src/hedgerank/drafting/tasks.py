"""The tasks and the value model of a draft."""

import re

from hedgerank.config.root import RESERVED
from hedgerank.drafting.column_names import names_the_unwanted, words_of
from hedgerank.drafting.event_types import EventTypes
from hedgerank.drafting.guesses import Guess
from hedgerank.drafting.profiles import Profile
from hedgerank.drafting.toml_lines import setting

_MOST_TASKS = 8
_FEWEST_EVENTS = 20
_UNSURE = [
    "# No column is named like an outcome: this one is a guess. If each row is something that a",
    '# user did, remove this task and [policy], and write kind = "events" in [log].',
]
_FILLER_WORDS = ("is", "has", "was", "did", "ms", "id", "ids")


def task_sections(guess: Guess) -> list[list[str]]:
    """The lines of each task, and then of the policy. Outcomes with no task join those left out."""
    if guess.of_events:
        return _event_tasks(guess, guess.event_types) if guess.event_types else []
    tasks = _name_tasks(guess)
    return [
        *(_task(n, outcome, unsure=guess.unsure) for n, outcome in tasks.items()),
        _policy(tasks),
    ]


def _event_tasks(guess: Guess, types: EventTypes) -> list[list[str]]:
    taken, sections, weights = _taken_names(guess), [], {}
    for value in types.wanted[:_MOST_TASKS]:
        name = _new_name(words_of(value), f"type_{value}" if value.isdigit() else "type", taken)
        label = setting("label", types.condition([value]))
        sections.append([f"[tasks.{name}]", f"{label}  # {types.shares[value]:.1%} of events"])
        weights[name] = 1.0
    note = "# The score is this weighted sum. Raise the weight of the events that matter most."
    return [*sections, ["[policy]", note, setting("value", weights)]]


def _name_tasks(guess: Guess) -> dict[str, Profile]:
    """The outcomes that are worth a task, by its name. The others join those left out."""

    def events(outcome: Profile) -> int:
        return int((outcome.known != 0).sum())

    by_events = sorted(guess.outcomes, key=lambda outcome: -events(outcome))
    kept = [c for c in by_events if events(c) >= _FEWEST_EVENTS][:_MOST_TASKS] or by_events[:1]
    taken, tasks = _taken_names(guess), {}
    for outcome in guess.outcomes:
        if all(outcome is not column for column in kept):
            guess.left_out[outcome.name] = "is an outcome, and one of the rarest: it has no task"
            continue
        words = [word for word in outcome.words if word not in _FILLER_WORDS]
        tasks[_new_name(words, "outcome", taken)] = outcome
    return tasks


def _taken_names(guess: Guess) -> set[str]:
    columns = [*guess.features, *guess.roles.values()]
    return {*RESERVED, *(re.sub(r"[\s-]+", "_", c.name.strip().lower()) for c in columns)}


def _new_name(words: list[str], otherwise: str, taken: set[str]) -> str:
    """A task's name that is not yet taken, and then is."""
    name = "_".join(word for word in words if word.isascii()) or otherwise
    while name in taken:
        name += "_task"
    taken.add(name)
    return name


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
    lines = _UNSURE if unsure else []
    lines = [*lines, f"[tasks.{name}]", f"{setting('label', label)}  # {note}"]
    return lines if outcome.is_binary else [*lines, setting("kind", _kind(outcome))]


def _policy(tasks: dict[str, Profile]) -> list[str]:
    weights = {}
    for name, outcome in tasks.items():
        events = outcome.known[outcome.known != 0]
        typical = abs(events).mean() / _divisor(outcome) if len(events) else 1
        weight = float(f"{1 / typical:.1g}") if len(tasks) > 1 else 1.0
        weights[name] = -weight if names_the_unwanted(name) else weight
    return [
        "[policy]",
        "# The score is this weighted sum. For now, a typical event of any kind is worth 1.",
        setting("value", weights),
    ]
