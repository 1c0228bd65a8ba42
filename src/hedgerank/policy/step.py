"""The frame that every policy step fills in."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from hedgerank.core.missing import MISSING_TEXTS
from hedgerank.core.schema import Table
from hedgerank.policy.candidates import Candidates, Mask, Scores
from hedgerank.policy.when import Condition, needs_number

LAST_PLACE = 1 << 31  # the largest place or count that a step may name


class Step(Table):
    """One adjustment of a ranking. A subclass in `policy/steps/` is found by its `do`.

    It overrides `change` to move scores or `drops` to remove candidates, and `numbers` or
    `categories` to name the columns that it reads. The policy takes care of `when` and `where`.

    A step that `withholds` needs live evidence about its own drops. They take effect after every
    other step's, and the server reverses a few of them at random, in both directions.
    """

    withholds: ClassVar[bool] = False

    do: str
    when: dict[str, Condition] = Field(default_factory=dict)
    where: str | None = None  # a SQL condition

    @property
    def where_column(self) -> str | None:
        """The name of the column that says which candidates meet `where`."""
        return None if self.where is None else f"where {self.where}"

    @model_validator(mode="after")
    def _known_activity(self) -> Self:
        levels = self.when.get("activity", [])
        if needs_number(levels) or not set(levels) <= {"low", "high"}:
            raise ValueError('`when`: activity is either "low" or "high".')
        return self

    def numbers(self) -> list[str]:
        """The signals and numeric features that the step reads."""
        return []

    def categories(self) -> list[str]:
        """The categorical and tag columns that the step reads."""
        return []

    def check(self, kinds: Mapping[str, Any], value: Mapping[str, float]) -> None:
        """Raise a ValueError if the step makes no sense with these tasks and this value model."""

    def change(self, candidates: Candidates) -> Scores | None:
        """What to add to each score, if the step moves scores."""
        return None

    def drops(self, candidates: Candidates, applies: Mask) -> Mask | None:
        """Which candidates to remove, of those still kept that the step `applies` to."""
        return None


class Rule(Step):
    """A step that makes sense only for some candidates, so it needs a condition."""

    @model_validator(mode="after")
    def _has_condition(self) -> Self:
        if self.where is None and not self.when:
            raise ValueError('say which candidates, such as where = "stock = 0".')
        for condition in self.when.values():
            for value in () if needs_number(condition) else condition:
                if str(value).strip().lower() in map(str.lower, MISSING_TEXTS):
                    raise ValueError(f'`when` cannot tell "{value}" from a null. Use `where`.')
        return self
