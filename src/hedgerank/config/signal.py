"""What the config section of every signal tells the rest of hedgerank."""

import importlib
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar, Literal

from hedgerank.core.schema import Table

if TYPE_CHECKING:
    from hedgerank.config import Config

Domain = Literal["binary", "amount", "real", "chance", "key", "name"]
# The field of `LoggedRows`, or of its `Trial`, that a column of the log fills.
Target = Literal[
    "scores", "labels", "extra", "weight", "position", "after",
    "shown", "propensity", "rewards", "unit", "group", "observed",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class LogColumn:
    """Something other than a feature that is read from each row of a log."""

    target: Target
    name: str = ""  # within a target that holds several columns: a task's or a reward's
    source: str | float  # a column, a SQL expression or a constant
    domain: Domain  # 0 or 1; at least 0; finite; in [0, 1]; an id; text to print, blank if absent
    purpose: str  # for messages, such as 'task "click"'
    advice: str = ""  # what to do about a value outside the domain
    outcome: bool = False  # may be missing, and must not be made of features alone
    optional: bool = False  # may be missing


class SignalSection(Table):
    """The config of one signal. Its code is in two packages that have the name in `package`.

    `signals/PACKAGE/signal.py` defines `build(name, context)`, which gives a `Signal`.
    `evaluation/PACKAGE/checks.py` defines `evaluate(name, held_out)` and `describe(name, config,
    notes)`, which each give a `Section` of a report and do not import torch.
    """

    package: ClassVar[str]

    def check(self, name: str, config: Config) -> None:
        """Raise a ValueError if the section does not fit the rest of the config."""

    def columns(self, name: str, config: Config) -> list[str]:
        """The columns that the signal adds to a score."""
        raise NotImplementedError

    def default_value(self) -> dict[str, float]:
        """What to rank by when there is no task and no value model."""
        return {}

    def categories(self) -> list[str]:
        """Columns that must be categorical features, whether or not they are listed."""
        return []

    def log_columns(self, config: Config) -> list[LogColumn]:
        """What it reads from the log. A row that was not `shown` is no impression."""
        return []

    def examines(self, config: Config) -> list[str]:
        """The features whose raw values its `evaluate` needs."""
        return []

    def module(self, name: Literal["signal", "checks"]) -> ModuleType:
        """One of the signal's two modules, imported on demand."""
        layer = "signals" if name == "signal" else "evaluation"
        return importlib.import_module(f"hedgerank.{layer}.{self.package}.{name}")
