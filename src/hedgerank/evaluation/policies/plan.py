"""What is to be compared, with the defaults filled in."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from hedgerank.config import Config
from hedgerank.config.serving import Serving
from hedgerank.config.signal import LogColumn
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.schema import Settings, read_settings
from hedgerank.io.sources import Source
from hedgerank.policy.policy import Policy
from hedgerank.scoring.ranking import Decider, check_top
from hedgerank.scoring.scorer import Scorer

OWN, LOGGED = "model", "logged"
Policies = Sequence[Settings | Policy] | Mapping[str, Settings | Policy] | Settings | Policy

_PROPENSITIES = ("propensity", "propensity_score", "pscore")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `Model.evaluate` that concern policies."""

    policies: Policies | None = None
    candidates: Any = None
    top: int | None = None
    reward: str | None = None
    propensity: str | None = None
    length: str | None = None
    category: str | None = None
    watch: str | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def completed(self, config: Config) -> Self:
        """Checked against a config, with features and tasks found by their names if not given."""
        check_top(self.top)
        features = config.features
        amounts = [name for name, kind in config.kinds.items() if kind == "amount"]
        labelled = (name for name, task in config.tasks.items() if task.label)
        groups = [*features.categorical, *features.tags]
        return replace(
            self,
            reward=self.reward or next(labelled, None),
            length=_chosen("length", self.length, features.numeric, "duration|length"),
            category=_chosen("category", self.category, groups, "categor|genre|topic|tag"),
            watch=_chosen("watch", self.watch, amounts, "watch|play|dwell|time"),
        )

    def deciders(self, scorer: Scorer) -> dict[str, Decider]:
        """The model's own policy, and then the others, each checked against the model."""
        found = {OWN: Decider(scorer)}
        for name, policy in (each for pair in _named(self.policies) for each in _read(*pair)):
            if name in (*found, LOGGED):
                raise ConfigError(f'The name "{name}" is taken. Give that policy another one.')
            try:
                found[name] = Decider(scorer, policy)
            except ConfigError as error:
                raise ConfigError(f'"{name}": {error}') from None
        return found

    def reward_source(self, config: Config) -> str | None:
        """The column or expression that the reward is: a task stands for its label."""
        task = config.tasks.get(self.reward or "")
        return task.label if task else self.reward

    def log_columns(self, config: Config, sources: Sequence[Source]) -> list[LogColumn]:
        """What an estimate of the reward reads from a log. Nothing, if there can be none."""
        if reward := self.reward_source(config):
            for source in sources:
                for name in source.needs(reward):
                    source.require(name, "the reward")
        found = (name for name in _PROPENSITIES if all(source.has(name) for source in sources))
        # Beside [uplift], such a column is the chance of being shown at all.
        propensity = self.propensity or (None if config.uplift else next(found, None))
        if not propensity or not reward:
            return []
        return [
            LogColumn(
                target="extra",
                name="@earned",
                source=reward,
                domain="real",
                purpose="the reward",
                outcome=True,
            ),
            LogColumn(
                target="extra",
                name="@chance",
                source=propensity,
                domain="chance",
                purpose="the propensity",
                advice="It is the chance of that item at that position.",
                outcome=True,
            ),
        ]


def _chosen(option: str, given: str | None, known: Collection[str], pattern: str) -> str | None:
    if given is None:
        return next((name for name in known if re.search(pattern, name, re.IGNORECASE)), None)
    if given not in known:
        what = {"length": "numeric feature", "watch": "task of amounts"}.get(option, "category")
        raise ConfigError(f'{option}: "{given}" is no {what} of the model. {suggest(given, known)}')
    return given


def _named(policies: Any) -> list[tuple[str, Settings | Policy]]:
    """A mapping's keys, a file's stem, or else a number."""
    if isinstance(policies, Mapping) and not policies.keys() <= {"policy", *Policy.model_fields}:
        return [(str(name), policy) for name, policy in policies.items()]
    listed = policies if isinstance(policies, list | tuple) else [policies]
    return [
        (Path(each).stem if isinstance(each, str | os.PathLike) else f"policy {number}", each)
        for number, each in enumerate(listed, 1)
        if each is not None
    ]


def _read(name: str, given: Settings | Policy) -> Iterator[tuple[str, Policy]]:
    """A policy; from a server's file, also each arm that has one of its own."""
    if isinstance(given, Policy):
        yield name, given
        return
    values, where = read_settings(given, "policy")
    arms = Serving.parse(values.get("serving", {}), f"{where}, [serving]").arms
    if "policy" in values or not arms:
        yield name, Policy.read(given)
    yield from ((f"{name}.{arm}", each.policy) for arm, each in arms.items() if each.policy)
