"""What the user asks of `tune`: a goal and guardrails, each over a task or over exposure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError
from hedgerank.evaluation.intervals import Estimate
from hedgerank.io.expressions import columns_needed, expression_columns

type Direction = Literal[1, -1]  # 1 if more of a metric is better

_LIMIT = re.compile(r"(?P<number>(?P<sign>[+-]?)(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)\s*(?P<percent>%?)")
_EXAMPLES = 'Write it like "click >= -1%", "duration_ms <= +5%" or "(item.age < 3) >= 0.1".'


@dataclass(frozen=True, kw_only=True)
class Guardrail:
    """A limit on one metric."""

    metric: str
    direction: Direction
    limit: float
    relative: bool  # the limit is in percent from today's policy, and not a mean for one place

    @classmethod
    def parse(cls, text: str) -> Self:
        """The guardrail in a text such as "click >= -1%"."""
        plain = text.replace("\N{MINUS SIGN}", "-").replace("≥", ">=").replace("≤", "<=")
        at = max(plain.rfind(">="), plain.rfind("<="))
        limit = _LIMIT.fullmatch(plain[at + 2 :].strip())
        if at < 0 or not limit or not (metric := plain[:at].strip()):
            raise ConfigError(f'keep: "{text[:200]}" is no guardrail. {_EXAMPLES}')
        number = float(limit["number"])
        if limit["percent"] and number and not limit["sign"]:
            raise ConfigError(
                f'keep: in "{text[:200]}", a percentage is a change from today\'s policy, so it '
                f"needs a sign. A number with no % is a level. {_EXAMPLES}"
            )
        direction: Direction = 1 if plain[at] == ">" else -1
        return cls(
            metric=metric, direction=direction, limit=number, relative=bool(limit["percent"])
        )

    def __str__(self) -> str:
        limit = f"{self.limit:+g}%" if self.relative else f"{self.limit:g}"
        return f"{self.metric} {'>=' if self.direction > 0 else '<='} {limit}"

    def margin(self, value: float) -> float:
        """How far a value is on the good side of the limit."""
        return self.direction * (value - self.limit)

    def holds(self, estimate: Estimate) -> bool:
        """Whether the whole interval is on the good side of the limit."""
        return self.margin(estimate.low) >= 0 and self.margin(estimate.high) >= 0


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A goal and its guardrails.

    A metric is a task, which is measured by its labels, or else a column or an expression of the
    candidates, whose mean over the top places is their exposure.
    """

    goal: str
    direction: Direction
    guardrails: list[Guardrail]

    @classmethod
    def parse(cls, maximize: str | None, minimize: str | None, keep: str | Sequence[str]) -> Self:
        """The objective in the arguments of `tune`."""
        if bool(maximize) == bool(minimize):
            raise ConfigError('Name one goal to `maximize` or to `minimize`, such as "watch".')
        texts = [keep] if isinstance(keep, str) else keep
        return cls(
            goal=str(maximize or minimize).strip(),
            direction=1 if maximize else -1,
            guardrails=list(dict.fromkeys(Guardrail.parse(str(text)) for text in texts)),
        )

    @property
    def directions(self) -> list[tuple[str, Direction]]:
        """The goal and each guardrail's metric, with the way in which it is pushed."""
        return [(self.goal, self.direction), *((g.metric, g.direction) for g in self.guardrails)]

    @property
    def metrics(self) -> list[str]:
        """Each metric once, the goal first."""
        return list(dict.fromkeys(metric for metric, _ in self.directions))

    def check(self, config: Config) -> None:
        """Raise a ConfigError for a metric on which a log could give no evidence."""
        for guardrail in self.guardrails:
            if guardrail.metric in config.tasks and not guardrail.relative:
                raise ConfigError(
                    f'keep: in "{guardrail}", the limit on a task is a change in percent from '
                    f'today\'s policy, as in "{guardrail.metric} >= -1%".'
                )
        for metric in self.metrics:
            if metric not in config.tasks:
                _check_exposure(metric, config)
            elif not config.tasks[metric].label:
                raise ConfigError(f'"{metric}" has no `label`, so a log cannot measure it.')


def _check_exposure(metric: str, config: Config) -> None:
    known = config.known_columns()
    columns = [metric] if known.has(metric) else expression_columns(metric)
    unknown = {column for column in columns if not known.has(column)}
    for task, section in config.tasks.items():
        if section.label and unknown & {*columns_needed(section.label, unknown.__contains__)}:
            raise ConfigError(f'"{metric}" reads an outcome. Name its task, such as "{task}".')
    for column in columns:
        if column in config.columns and column not in config.facts:
            raise ConfigError(
                f'"{metric}" reads "{column}", which is the model\'s own belief and no evidence. '
                "Name a task, or what is known of a candidate, such as its length or its age."
            )
