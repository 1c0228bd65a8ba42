"""The config of a debias branch."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, PositiveInt

from hedgerank.config.signal import SignalSection
from hedgerank.core.errors import suggest
from hedgerank.core.schema import Names

if TYPE_CHECKING:
    from hedgerank.config import Config


class Debias(SignalSection):
    """`[debias.NAME]`: how high a task's prediction is among rows that are alike in `given`."""

    package = "debias"

    task: str
    given: Names = Field(min_length=1)
    fit_on: Literal["candidates", "shown"] = "candidates"
    rows: int = Field(default=65_536, ge=256)
    hidden: PositiveInt = 32
    variance_loss: Literal["likelihood", "squared"] = "likelihood"
    skip: str | None = None

    def check(self, name: str, config: Config) -> None:
        if self.task not in config.tasks:
            hint = suggest(self.task, config.tasks)
            raise ValueError(f'debias.{name}.task: "{self.task}" is not a task. {hint}')
        known = list(dict.fromkeys([*config.log.ids, *config.feature_names, *config.facts]))
        for feature in self.given:
            if feature in config.tasks:
                raise ValueError(
                    f'debias.{name}.given: "{feature}" is a task, and only features can be given. '
                    f"{suggest('', known)}"
                )
            if feature not in known:
                raise ValueError(
                    f'debias.{name}.given: "{feature}" is not in [features], nor an id or a '
                    f"history column that this [log] can give. {suggest(feature, known)}"
                )
        binary = [task for task, kind in config.kinds.items() if kind == "binary"]
        if self.skip and self.skip not in binary:
            hint = suggest(self.skip, binary)
            raise ValueError(f'debias.{name}.skip: "{self.skip}" is not a binary task. {hint}')

    def columns(self, name: str, config: Config) -> list[str]:
        ratio = [] if config.kinds[self.task] == "real" else ["ratio"]
        return [f"{name}.{column}" for column in ("percentile", "z", "mean", "sd", "rps", *ratio)]

    def examines(self, config: Config) -> list[str]:
        plain = [*config.categorical, *config.features.numeric]
        return [name for name in map(config.column_of, self.given) if name in plain]
