"""The config of a closed-loop experiment, checked in full before anything runs."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, create_model, model_validator

from hedgerank.config import Config
from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.schema import Settings, Table, read_settings
from hedgerank.policy.policy import Policy
from hedgerank.simulation.premises import ALL_ON
from hedgerank.simulation.surfaces import SURFACES, Surface
from hedgerank.simulation.world import World

_HERE = Path(__file__).parent


def shipped() -> dict[str, Path]:
    """The file of each experiment that comes with hedgerank."""
    return {path.stem: path for path in sorted(_HERE.glob("experiments/*.toml"))}


def file_of(name: str | os.PathLike[str]) -> Path:
    """The file of that name if there is one, else the shipped experiment."""
    if Path(name).is_file():
        return Path(name)
    if (text := os.fspath(name)) not in (known := shipped()):
        hint = suggest(text, known)
        raise ConfigError(f'"{text}" is neither a file nor a shipped experiment. {hint}')
    return known[text]


class ArmSection(Table):
    """`[arms.NAME]`: a policy in place of the model's own, and changes to the model's config."""

    policy: dict[str, Any] | None = None
    model: dict[str, Any] = Field(default_factory=dict)


class Sweep(Table):
    """`[sweep]`: one arm at several values of a step's key or, with no `step`, of a weight."""

    arm: str
    step: PositiveInt | None = None
    setting: str
    values: list[float | int] = Field(min_length=2)

    @property
    def arms(self) -> dict[str, float]:
        """The value in each of the arms that the sweep makes."""
        return {f"{self.setting} = {value:.12g}": value for value in self.values}

    def applied(self, policy: Policy, value: float) -> dict[str, Any]:
        """The policy with the setting at one value."""
        changed = policy.model_dump()
        if (self.step or 0) > len(policy.steps):
            raise ConfigError(f"sweep.step is {self.step}, but it has {len(policy.steps)} step(s).")
        (changed["steps"][self.step - 1] if self.step else changed["value"])[self.setting] = value
        return changed


@dataclass(frozen=True)
class SimulatedArm:
    """An arm, ready to run."""

    config: Config
    policy: Policy


class Experiment(Table):
    """Everything that `simulate` is told. The first arm is the control."""

    title: str = "A simulated experiment"
    world: Literal["video", "search", "table"] = "video"
    options: dict[str, Any] = Field(default_factory=dict)
    warm_up: PositiveInt = 14
    days: PositiveInt = 7
    seeds: PositiveInt = 5
    first_seed: NonNegativeInt = 0
    measures: list[str] | None = Field(default=None, min_length=1)
    activity: Literal["low", "high"] | None = None
    breakout_views: PositiveInt = 100
    base: str | None = None
    model: dict[str, Any] = Field(default_factory=dict)
    arms: dict[str, ArmSection]
    sweep: Sweep | None = None

    @classmethod
    def read(
        cls, settings: Settings, *, table: Any = None, premises: bool = False, **changes: int | None
    ) -> Self:
        """A shipped experiment by its name, or a TOML file, or a mapping.

        Args:
            settings: The experiment. A file's paths are relative to that file.
            table: The responses of a world that is a table, in place of `options.table`.
            premises: Whether to switch on the three premises of the video platform.
            changes: Values in place of the experiment's own, where they are not None.
        """
        settings = settings if isinstance(settings, Mapping) else file_of(settings)
        values, where = read_settings(settings, "experiment")
        if not isinstance(settings, Mapping):
            for holder, key in ((values, "base"), (values.get("options"), "table")):
                if isinstance(holder, dict) and isinstance(holder.get(key), str):
                    holder[key] = str(settings.parent / holder[key])
        if table is not None:
            values = _merged(values, {"options": {"table": table}})
        if premises:
            if values.get("world", "video") != "video":
                raise ConfigError(f"{where}: only the video world has premises to switch on.")
            values = _merged(values, {"options": ALL_ON})
        return cls.parse(values | {k: v for k, v in changes.items() if v is not None}, where)

    @property
    def surface(self) -> Surface[Any]:
        return SURFACES[self.world]

    def new_world(self, seed: int) -> World:
        """The world on its first day."""
        if self.world == "table" and self.options.get("table") is None:
            raise ConfigError(
                "This experiment replays a table of every user's response to every item. Give its "
                "file with --table, or as `table` in [options]."
            )
        return self.surface.kind(**self.options, seed=seed)

    def ready_arms(self) -> dict[str, SimulatedArm]:
        """Each arm's checked config and policy, with a sweep written out as arms."""
        base, _ = read_settings(self.base or _HERE / "models" / f"{self.world}.toml", "config")
        base = _merged(base | {"log": self.surface.roles}, self.model)
        arms: dict[str, SimulatedArm] = {}
        for name, arm in self.arms.items():
            config = Config.parse(_merged(base, arm.model), f'The model of arm "{name}"')
            try:
                own = config.policy if arm.policy is None else Policy.parse(arm.policy, "policy")
                policies = {name: config.adopt(own)}
                if self.sweep and self.sweep.arm == name:
                    policies = {
                        label: Policy.parse(self.sweep.applied(policies[name], value), "sweep")
                        for label, value in self.sweep.arms.items()
                    }
                arms |= {
                    label: SimulatedArm(config, config.adopt(p)) for label, p in policies.items()
                }
            except ConfigError as error:
                raise ConfigError(f'Arm "{name}": {error}') from None
        return arms

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if len(self.arms) < 2:
            raise ValueError("arms: give a control, and at least one arm to compare with it.")
        _, *others = self.arms
        if self.sweep and self.sweep.arm not in others:
            hint = suggest(self.sweep.arm, others)
            raise ValueError(f'sweep.arm: "{self.sweep.arm}" is no arm after the control. {hint}')
        for name in self.arms.keys() & (self.sweep.arms if self.sweep else ()):
            raise ValueError(f'arms: the sweep makes an arm called "{name}" too. Rename this one.')
        if any("log" in model for model in (self.model, *(a.model for a in self.arms.values()))):
            raise ValueError("model: the world writes the log, so remove `log`.")
        parameters = inspect.signature(self.surface.kind).parameters
        fields: Any = {n: (p.annotation, p.default) for n, p in parameters.items() if n != "seed"}
        create_model("Options", __base__=Table, **fields).parse(self.options, "options")
        return self


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key; any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both else value
    return merged
