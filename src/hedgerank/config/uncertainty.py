"""The config of the uncertainty signal."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from hedgerank.config.signal import SignalSection
from hedgerank.core.errors import suggest
from hedgerank.core.schema import Names
from hedgerank.policy.estimators import (
    BASELINES,
    DEFAULTS,
    INTERVAL,
    NEED_THE_RANKER,
    PART_OF,
    Estimator,
    flag_of,
)

if TYPE_CHECKING:
    from hedgerank.config import Config


class Uncertainty(SignalSection):
    """`[uncertainty]`: how sure each prediction is, and which are unusually unsure."""

    package = "uncertainty"

    tasks: Names | None = Field(default=None, min_length=1)
    estimators: list[Estimator] = Field(default=list(DEFAULTS), min_length=1)
    risky: list[Estimator] | None = Field(default=None, min_length=1)
    prior: Literal["repeats", "paper"] = "repeats"
    quantile: float = Field(default=0.95, gt=0, lt=1)
    within: list[Literal["activity", "prediction"]] = Field(default=["activity", "prediction"])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("tasks", "estimators"):
            if len(names := getattr(self, key) or []) > len(set(names)):
                raise ValueError(f"`{key}` names something twice. List each once.")
        for name in set(self.risky or ()) - set(self.estimators):
            raise ValueError(f'`risky` names "{name}", so add it to `estimators` too.')
        return self

    @property
    def raising(self) -> list[Estimator]:
        """The estimators that can raise `.risky`: unless told, all but the baselines."""
        return self.risky or [e for e in self.estimators if e not in BASELINES] or self.estimators

    def tasks_in(self, config: Config) -> list[str]:
        """The tasks that get an uncertainty: unless told, all that have a label."""
        return self.tasks or [name for name, task in config.tasks.items() if task.label]

    def with_link_sd(self, config: Config) -> list[str]:
        """The tasks whose variance is read from the posteriors."""
        return self.tasks_in(config) if "link_sd" in self.estimators else []

    def estimates(self, config: Config) -> list[str]:
        """What follows a task's name in each column that measures uncertainty."""
        names: list[str] = list(self.estimators)
        if "link_sd" in names:
            after = names.index("link_sd") + 1
            names[after:after] = [PART_OF[role] for role in config.log.ids]
        return names

    def columns(self, name: str, config: Config) -> list[str]:
        interval = INTERVAL if "link_sd" in self.estimators else ()
        endings = [*self.estimates(config), *interval, "risky", *map(flag_of, self.estimators)]
        return [f"{task}.{ending}" for task in self.tasks_in(config) for ending in endings]

    def check(self, name: str, config: Config) -> None:
        if not self.tasks_in(config):
            raise ValueError(f"{name}: it learns from errors, so it needs a task with a `label`.")
        if "link_sd" in self.estimators and not config.state.posteriors:
            raise ValueError(
                f'{name}: "link_sd" is read from the posteriors, which [state] switches off. '
                "Switch them on, or list `estimators` without it."
            )
        for key in self.tasks_in(config):
            if not (task := config.tasks.get(key)):
                raise ValueError(f'{name}: there is no task "{key}". {suggest(key, config.tasks)}')
            if not task.label:
                raise ValueError(f'{name}: it learns from errors, so give task "{key}" a `label`.')
            if task.prediction and (inner := set(NEED_THE_RANKER) & set(self.estimators)):
                raise ValueError(
                    f'{name}: "{min(inner)}" needs the layers of the built-in ranker, but task '
                    f'"{key}" is a logged score. Remove one of the two from [{name}].'
                )
            if task.kind == "real" and self.prior == "paper":
                raise ValueError(
                    f'{name}: the paper has no prior for task "{key}", which is of kind "real". '
                    'Set prior = "repeats", or leave the task out of `tasks`.'
                )
