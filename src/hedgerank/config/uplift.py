"""The config of the uplift signal."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from hedgerank.config.signal import LogColumn, SignalSection
from hedgerank.core.errors import suggest
from hedgerank.core.links import Kind
from hedgerank.core.schema import Names

if TYPE_CHECKING:
    from hedgerank.config import Config

Rule = Literal[
    "posterior",
    "certified",
    "coco-1-alpha",
    "coco-1-beta",
    "coco-m-alpha",
    "coco-m-beta",
    "coco-f-alpha",
    "coco-f-beta",
    "zero",
    "average",
]

_NETWORK_OPTIONS = ("learner", "models", "prediction", "hidden", "dimension", "learning_rate")
_RULE_OPTIONS: dict[str, Callable[[str], bool]] = {
    **dict.fromkeys(_NETWORK_OPTIONS, lambda rule: rule != "posterior"),
    "gate": lambda rule: rule == "posterior",
    "mirror": lambda rule: rule.startswith("coco"),
    "observed": lambda rule: rule.endswith("alpha"),
    "centre": lambda rule: rule == "coco-f-beta",
    "cap": lambda rule: rule == "average",
}


def _weighted(given: Any) -> Any:
    return {given: 1.0} if isinstance(given, str) else given


class Uplift(SignalSection):
    """`[uplift]`: what showing a row adds to the reward, and where to withhold it."""

    package = "uplift"

    shown: str
    propensity: float | str
    reward: Annotated[dict[str, float], BeforeValidator(_weighted), Field(min_length=1)]
    kinds: dict[str, Kind] = Field(default_factory=dict)  # of the rewards; "amount" if not given
    by: str | None = None
    unit: str | None = None
    window: PositiveInt = 28  # days
    window_rows: int = Field(default=1_000_000, ge=100)

    learner: Literal["direct", "two-model"] = "direct"
    features: Annotated[Names, Field(min_length=1)] | None = None
    models: PositiveInt | None = None
    prediction: Literal["main", "mean", "median"] = "mean"
    hidden: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    dimension: PositiveInt = 4
    learning_rate: PositiveFloat | None = None

    rule: Rule = "posterior"
    gate: bool = True  # suppress nothing until a test has shown that showing has some effect
    alpha: float = Field(default=0.05, gt=0, lt=1)
    mirror: bool = False
    observed: str | None = None
    centre: Literal["rows", "models"] = "rows"
    cap: float | None = Field(default=None, ge=0, lt=1)

    @property
    def reward_kinds(self) -> list[Kind]:
        """The kind of each reward, in order."""
        return [self.kinds.get(name, "amount") for name in self.reward]

    @property
    def scales_by_row(self) -> bool:
        """Whether the rule is CoCo-F, whose thresholds follow the spread between models."""
        return self.rule.startswith("coco-f")

    @property
    def ensemble(self) -> int:
        """How many models are learned."""
        return self.models or (5 if self.scales_by_row else 1)

    def columns(self, name: str, config: Config) -> list[str]:
        parts = ["if_shown", "threshold", "suppress"]
        if self.rule == "posterior":
            parts += ["sd", "p_harm"]
        return [name, *(f"{name}.{part}" for part in parts)]

    def default_value(self) -> dict[str, float]:
        return {"uplift.if_shown": 1.0}

    def categories(self) -> list[str]:
        return [self.by] if self.by else []

    def examines(self, config: Config) -> list[str]:
        return self.categories()

    def log_columns(self, config: Config) -> list[LogColumn]:
        columns = [
            LogColumn(target="shown", source=self.shown, domain="binary", purpose="uplift.shown"),
            LogColumn(
                target="propensity",
                source=self.propensity,
                domain="chance",
                purpose="uplift.propensity",
                advice="It is the chance of being shown: for 95%, write 0.95.",
            ),
        ]
        columns += [
            LogColumn(
                target="rewards",
                name=name,
                source=name,
                domain=kind,
                purpose="uplift.reward",
                advice='Set its kind in `kinds`: "binary", "amount" or "real".',
                outcome=True,
            )
            for name, kind in zip(self.reward, self.reward_kinds, strict=True)
        ]
        if self.unit:
            unit = config.column_of(self.unit)
            columns += [LogColumn(target="unit", source=unit, domain="key", purpose="uplift.unit")]
        if self.by:
            columns += [
                LogColumn(target="group", source=self.by, domain="name", purpose="uplift.by")
            ]
        if self.observed:
            columns += [
                LogColumn(
                    target="observed",
                    source=self.observed,
                    domain="real",
                    purpose="uplift.observed",
                    outcome=True,
                )
            ]
        return columns

    def check(self, name: str, config: Config) -> None:
        known = [*config.feature_names, *config.log.ids, *config.facts]
        for feature in self.features or ():
            if feature not in known:
                hint = suggest(feature, known)
                raise ValueError(f'uplift.features: "{feature}" is not a feature. {hint}')
        if self.shown in config.feature_names:
            raise ValueError(
                f'uplift.shown: "{self.shown}" is not known when ranking, so it cannot be a '
                "feature or a group. Take it out of [features] and `by`."
            )
        if self.by in config.log.ids and self.by != config.column_of(self.by):
            raise ValueError(f'uplift.by: name the column, "{config.column_of(self.by)}".')
        if self.unit and config.column_of(self.unit) == self.by:
            raise ValueError("uplift: a group that is randomised as a whole has only one arm.")
        if not config.feature_names:
            raise ValueError(
                "uplift: there are no features to learn from. List some in [features]."
            )

    @model_validator(mode="before")
    @classmethod
    def _networks_imply_a_rule(cls, given: Any) -> Any:
        """The default rule has no networks, so a config that shapes them gets one that does."""
        if isinstance(given, Mapping) and not given.keys().isdisjoint(_NETWORK_OPTIONS):
            return {"rule": "certified", **given}
        return given

    @model_validator(mode="after")
    def _describes_a_trial(self) -> Self:
        if not isinstance(self.propensity, str) and not 0 < self.propensity < 1:
            raise ValueError(
                f"`propensity` is the chance of being shown, so it must lie strictly between 0 and "
                f"1, but is {self.propensity:g}. For 95%, write 0.95."
            )
        if not any(self.reward.values()):
            raise ValueError("every weight in `reward` is 0. Give one a weight.")
        for name in self.kinds.keys() - self.reward.keys():
            raise ValueError(f'`kinds`: "{name}" is no reward. {suggest(name, self.reward)}')
        return self

    @model_validator(mode="after")
    def _options_suit_the_rule(self) -> Self:
        for key, suits in _RULE_OPTIONS.items():
            if getattr(self, key) != type(self).model_fields[key].default and not suits(self.rule):
                raise ValueError(f'`{key}` means nothing to rule "{self.rule}". Remove it.')
        if self.rule.endswith("alpha") and not self.observed:
            raise ValueError(
                f'rule "{self.rule}" needs each row\'s observed uplift, and a logged row has none: '
                "it was shown or it was not. Name a column of paired or pooled estimates as "
                "`observed`, or use a beta variant or the default rule."
            )
        if self.rule.startswith("coco-m") and not self.by:
            raise ValueError(f'rule "{self.rule}" scales by group, so it needs `by`.')
        if self.ensemble < 2 and (self.scales_by_row or self.prediction != "mean"):
            raise ValueError("CoCo-F and `prediction` need `models` to be 2 or more.")
        if (self.centre, self.prediction) == ("models", "mean"):
            raise ValueError('centre = "models" needs `prediction` to be "main" or "median".')
        return self
