"""What a log of events adds to a config, and what has no meaning for one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hedgerank.config.root import Config

EVERY_EVENT = "TRUE"  # the label of the task that a config with no task gets
MOST_TASKS = 30  # each has a bit in what the state keeps of a user and an item


def with_event_defaults(given: Any) -> Any:
    """A config's plain values. For a log of events, there is a task, and no delay."""
    log = given.get("log") if isinstance(given, Mapping) else None
    if not isinstance(log, Mapping) or log.get("kind") != "events":
        return given
    defaults: dict[str, Any] = {"tasks": given.get("tasks") or {"event": {"label": EVERY_EVENT}}}
    if log.get("time") and isinstance(live := given.get("live") or {}, Mapping):
        defaults["live"] = {"delay": 0.0, **live}
    return {**given, **defaults}


def check_events(config: Config) -> None:
    """Raise a ValueError if a config asks of a log of events what it cannot give."""
    log = config.log
    if not (log.user and log.item):
        raise ValueError(
            "a log of events needs [log] to name `user` and `item`. A session can be the user."
        )
    for key in ("position", "candidates"):
        if getattr(log, key):
            raise ValueError(
                f"log.{key} describes pages that were shown, and a log of events has none. Remove "
                'it, or remove kind = "events" if the log also has what users ignored.'
            )
    if config.live and (config.live.delay or config.live.after):
        raise ValueError("in a log of events, each event counts at once. Remove [live].")
    if len(config.tasks) > MOST_TASKS:
        raise ValueError(f"a log of events can have {MOST_TASKS} tasks, not {len(config.tasks)}.")
    for name, task in config.tasks.items():
        if task.prediction or task.kind != "binary":
            raise ValueError(
                f"tasks.{name}: in a log of events, a task has only a `label`, which says which "
                "events count. To make some count for more, name a `weight` in [log]."
            )
    needs = {
        "uncertainty": "measures the error of a click probability",
        "uplift": "compares items that were shown with items that were withheld",
    }
    for section in filter(lambda name: getattr(config, name), needs):
        raise ValueError(
            f"[{section}] {needs[section]}, which a log of events cannot give. Serve this model "
            "without it, and fit a model of impressions on the server's log."
        )
