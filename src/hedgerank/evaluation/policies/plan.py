"""What is to be compared, with the defaults filled in."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hedgerank.config import Config
from hedgerank.config.serving import Serving
from hedgerank.config.signal import Domain, LogColumn
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.rows import LoggedRows
from hedgerank.core.schema import Settings, read_settings
from hedgerank.evaluation.policies.logged import Outcomes
from hedgerank.io.sources import Source
from hedgerank.policy.policy import Policy
from hedgerank.scoring.ranking import Decider, check_top
from hedgerank.scoring.scorer import Scorer

OWN, LOGGED = "model", "logged"
Policies = Sequence[Settings | Policy] | Mapping[str, Settings | Policy] | Settings | Policy

_PROPENSITIES = ("propensity", "propensity_score", "pscore")
_REWARD, _PROPENSITY = "the reward", "the propensity"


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

    def reward_columns(self, config: Config) -> list[LogColumn]:
        """What must be read from a log for a reward that is no task."""
        if not self.reward or self.reward in config.tasks:
            return []
        return [_extra(_REWARD, self.reward, "real")]

    def propensity_columns(self, config: Config, sources: Sequence[Source]) -> list[LogColumn]:
        """The log's column of propensities, if it has one."""
        found = (name for name in _PROPENSITIES if all(source.has(name) for source in sources))
        # Beside [uplift], such a column is the chance of being shown at all.
        if not (name := self.propensity or (None if config.uplift else next(found, None))):
            return []
        advice = "It is the chance of that item at that position."
        return [replace(_extra(_PROPENSITY, name, "chance"), advice=advice)]

    def outcomes(self, config: Config, rows: LoggedRows, requests: Keys) -> Outcomes:
        """What came of shown rows that were read with those columns, given their requests' keys."""
        missing, log = np.full(len(rows), MISSING), config.log
        users = rows.features.get(log.user or "", missing)
        other = {str(self.reward): rows.extra[_REWARD]} if _REWARD in rows.extra else {}
        return Outcomes(
            request=requests,
            unit=np.where(users == MISSING, requests, users),
            item=rows.features.get(log.item or "", missing),
            request_rows=np.zeros(len(rows), np.int64),
            shown=np.ones(len(rows), bool),
            position=rows.position,
            propensity=rows.extra.get(_PROPENSITY),
            weight=np.ones(len(rows)) if rows.weight is None else rows.weight,
            rewards=rows.labels | other,
        )


def _extra(purpose: str, source: str, domain: Domain) -> LogColumn:
    """A column that is read into `Rows.extra`, under its purpose."""
    return LogColumn(
        target="extra", name=purpose, source=source, domain=domain, purpose=purpose, outcome=True
    )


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
