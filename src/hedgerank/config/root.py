"""A whole config, and the checks that span its sections."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from hedgerank.config.debias import Debias
from hedgerank.config.events import check_events, with_event_defaults
from hedgerank.config.policy_checks import KnownColumns
from hedgerank.config.sections import Activity, Features, Log, RankerShape, Task, Training
from hedgerank.config.serving import Serving
from hedgerank.config.signal import SignalSection
from hedgerank.config.state import Live, State
from hedgerank.config.uncertainty import Uncertainty
from hedgerank.config.uplift import Uplift
from hedgerank.core.errors import suggest
from hedgerank.core.links import Kind
from hedgerank.core.schema import Settings, Table, read_settings
from hedgerank.policy.policy import Policy

RESERVED = ("user", "item", "uplift", "activity", "score", "rank", "input", "value")
_FACTS = {
    "user.active_days": ("user", "time"),
    "item.views": ("item",),
    "item.age": ("item", "time"),
    "activity": ("user", "time"),
}


class Config(Table):
    """Everything that `fit` is told."""

    log: Log = Field(default_factory=Log)
    features: Features = Field(default_factory=Features)
    activity: Activity = Field(default_factory=Activity)
    state: State = Field(default_factory=State)
    live: Live | None = None
    tasks: dict[str, Task] = Field(default_factory=dict)
    ranker: RankerShape = Field(default_factory=RankerShape)
    training: Training = Field(default_factory=Training)
    uncertainty: Uncertainty | None = None
    debias: dict[str, Debias] = Field(default_factory=dict)
    uplift: Uplift | None = None
    policy: Policy = Field(default_factory=Policy)
    serving: Serving = Field(default_factory=Serving)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """The config in a TOML file or a mapping. A file's paths are relative to that file."""
        values, where = read_settings(settings, "config")
        config = cls.parse(values, where)
        folder = Path(settings).parent if isinstance(settings, str | os.PathLike) else Path()
        return config.model_copy(update={"log": config.log.relative_to(folder)})

    @cached_property
    def signals(self) -> dict[str, SignalSection]:
        """The signals by name: a section's own key, or NAME for `[section.NAME]`."""
        return dict(self._named_signals())

    @cached_property
    def categorical(self) -> list[str]:
        """The features that hold one key each, the user and item ids first."""
        implied = [name for signal in self.signals.values() for name in signal.categories()]
        return list(dict.fromkeys([*self.log.ids.values(), *self.features.categorical, *implied]))

    @cached_property
    def feature_names(self) -> list[str]:
        """Every column that a prediction depends on, apart from logged scores."""
        return list(dict.fromkeys([*self.categorical, *self.features.names]))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each task."""
        return {name: task.kind for name, task in self.tasks.items()}

    @cached_property
    def facts(self) -> list[str]:
        """The history columns that this log can give."""
        return [fact for fact, needs in _FACTS.items() if all(getattr(self.log, n) for n in needs)]

    @cached_property
    def columns(self) -> list[str]:
        """The columns that `score` adds."""
        added = (signal.columns(name, self) for name, signal in self.signals.items())
        return [*self.tasks, *self.facts, *(column for columns in added for column in columns)]

    @cached_property
    def history_columns(self) -> list[str]:
        """What a policy can ask about a user and an item: `seen`, and `done.TASK`."""
        if not (self.log.user and self.log.item):
            return []
        names = ["seen", *(f"done.{name}" for name, task in self.tasks.items() if task.label)]
        return [name for name in names if name not in (*self.tasks, *self.feature_names)]

    def column_of(self, name: str) -> str:
        """The name itself, or the id column that "user" or "item" stands for."""
        return self.log.ids.get(name, name)

    def adopt(self, policy: Policy, in_tables: Callable[[str], bool] | None = None) -> Policy:
        """A policy checked against this config, with the default value model if it has none.

        Args:
            policy: The policy to check.
            in_tables: Whether the model's tables have a column, if there is a model yet.
        """
        policy = policy.model_copy(update={"value": policy.value or self._default_value()})
        self.known_columns(in_tables).check(policy, self.kinds)
        return policy

    def known_columns(self, in_tables: Callable[[str], bool] | None = None) -> KnownColumns:
        """The columns that a policy can read with no help from the candidates."""
        numbers = [*self.columns, *self.features.numeric, *self.history_columns]
        absent = [fact for fact in _FACTS if fact not in self.facts]
        named = {fact: " and ".join(f"`{key}`" for key in _FACTS[fact]) for fact in absent}
        return KnownColumns(
            numbers=[name for name in numbers if name != "activity"],
            categories=[*self.categorical, *self.log.ids, *self.features.tags, "activity"],
            texts=self.features.dense,
            unavailable={fact: f"[log] names {keys}" for fact, keys in named.items()},
            families=[*self.tasks, *self.signals, "user", "item", "uplift", "done"],
            in_tables=in_tables or (lambda _: False),
        )

    def _default_value(self) -> dict[str, float]:
        offers = [signal.default_value() for signal in self.signals.values()]
        first_task = dict.fromkeys(list(self.tasks)[:1], 1.0)
        return next(filter(None, [self.policy.value, first_task, *offers]), {})

    def _named_signals(self) -> list[tuple[str, SignalSection]]:
        found = []
        for key in type(self).model_fields:
            value = getattr(self, key)
            for name, each in value.items() if isinstance(value, dict) else [(key, value)]:
                if isinstance(each, SignalSection):
                    found.append((name, each))
        return found

    @model_validator(mode="before")
    @classmethod
    def _event_defaults(cls, given: Any) -> Any:
        return with_event_defaults(given)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.log.of_events:
            check_events(self)
        if not self._default_value():
            raise ValueError('there is nothing to learn. Add a task: [tasks.click] label = "…".')
        if self.live and not self.log.time:
            raise ValueError(
                "[live] replays the log in time order, so it needs [log] to name the `time`."
            )
        self._check_names()
        self._check_features()
        for name, signal in self.signals.items():
            signal.check(name, self)
        self.adopt(self.policy)
        return self

    def _check_names(self) -> None:
        chosen = [
            *self.tasks,
            *(n for n, s in self._named_signals() if getattr(self, n, 0) is not s),
        ]
        for name in chosen:
            if not re.fullmatch(r"[^\W\d][\w-]*", name):
                raise ValueError(f'"{name}" cannot be a name: use letters, digits, "_" and "-".')
            if name in RESERVED or (name in self.signals and name in self.tasks):
                raise ValueError(f'the name "{name}" is reserved or used twice. Choose another.')
        for name in set(self.feature_names) & {*self.tasks, *self.facts}:
            raise ValueError(
                f'"{name}" is both a feature and a column that hedgerank adds. An outcome cannot '
                "be a feature; otherwise rename the task or the column."
            )

    def _check_features(self) -> None:
        features = self.features
        if not self.feature_names and not any(task.prediction for task in self.tasks.values()):
            raise ValueError("there are no features. Name `user` and `item`, or list [features].")
        for name in (name for name in self.feature_names if name.startswith("@")):
            raise ValueError(f'"{name}": an id or a feature cannot begin with "@". Rename it.')
        for name in set(self.categorical) & {*features.numeric, *features.tags, *features.dense}:
            raise ValueError(f'features: "{name}" is an id or a group, so it must be categorical.')
        if self.log.position in self.feature_names:
            raise ValueError(
                f'features: "{self.log.position}" is the position, which is not known when '
                "ranking. Remove it from the features."
            )
        for role, described in (("user", features.of_user), ("item", features.of_item)):
            if described and role not in self.log.ids:
                raise ValueError(f"features: `of_{role}` needs [log] to name `{role}`.")
        for name in (self.column_of(name) for key in features.history for name in key):
            if name not in self.categorical:
                hint = suggest(name, self.categorical)
                raise ValueError(f'features.history: "{name}" is not a categorical feature. {hint}')
