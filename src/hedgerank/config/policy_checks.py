"""Checking what a policy reads against a config."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.links import Kind
from hedgerank.io.expressions import columns_needed, expression_columns
from hedgerank.policy.policy import Policy
from hedgerank.policy.step import Step
from hedgerank.policy.when import check_conditions, needs_number

_TYPO = 0.8  # how alike two names must be for one to be taken as a misspelling of the other


@dataclass(frozen=True, kw_only=True)
class KnownColumns:
    """The columns that a model knows. A policy takes any other name for a field of the candidates.

    Attributes:
        numbers: The numeric signals and features.
        categories: The ids, the categorical and tag features, and `activity`.
        texts: The text and vector features.
        unavailable: Columns that this config does not give, each with the reason.
        families: What stands before the dot in the names of signals.
        in_tables: Whether the table of users or of items has a column.
    """

    numbers: Collection[str]
    categories: Collection[str]
    texts: Collection[str]
    unavailable: Mapping[str, str]
    families: Collection[str]
    in_tables: Callable[[str], bool]

    def has(self, name: str) -> bool:
        """Whether the name is a column's, so that it is never parsed as an expression."""
        groups = self.numbers, self.categories, self.texts, self.unavailable
        return any(name in group for group in groups) or self.in_tables(name)

    def is_name(self, text: str) -> bool:
        """Whether a key of `value`, or a `where`, names one column and is no expression."""
        return self.has(text) or columns_needed(text, self.has) == [text]

    def check(self, policy: Policy, kinds: Mapping[str, Kind]) -> None:
        """Raise a ConfigError for the first thing in a policy that cannot work."""
        try:
            for key in policy.value:
                self._check_term(key)
        except ValueError as error:
            raise ConfigError(f"policy: {error}") from None
        numbers = {*self.numbers, *policy.value, *policy.numbers()}
        for number, step in enumerate(policy.steps, 1):
            try:
                self._check_step(step, numbers)
                step.check(kinds, policy.value)
            except ValueError as error:
                raise ConfigError(f"policy, step {number} ({step.do}): {error}") from None

    def _check_term(self, key: str) -> None:
        if not self.is_name(key):
            self._check_expression(key)
        elif self.has(key):
            self._check_number(key)
        elif "." in key or difflib.get_close_matches(key, self.numbers, cutoff=_TYPO):
            advice = f"If it is a field of the candidates, write the key as '\"{key}\"'."
            raise ValueError(f"{self._no_number(key)} {advice}")

    def _check_step(self, step: Step, numbers: Collection[str]) -> None:
        for name in (*step.numbers(), *step.when, *step.categories()):
            self._check_available(name)
            if not self.has(name) and ("." in name or name in step.numbers()):
                raise self._no_number(name)
            if name in step.numbers() or needs_number(step.when.get(name)):
                self._check_number(name)
        for name in step.categories():
            if name in numbers or name in self.texts or name == "activity":
                raise ValueError(f'"{name}" must be a categorical or tag column.')
        check_conditions(step.when, numbers, self.texts)
        if step.where is not None:
            self._check_expression(step.where)

    def _check_expression(self, text: str) -> None:
        for name in [text] if self.has(text) else expression_columns(text):
            self._check_available(name)
            family, dot, _ = name.partition(".")
            if dot and family in self.families and not self.has(name):
                raise self._no_number(name)

    def _check_number(self, name: str) -> None:
        self._check_available(name)
        if name in self.categories or name in self.texts:
            raise self._no_number(name)

    def _check_available(self, name: str) -> None:
        if name in self.unavailable:
            raise ValueError(f'"{name}" exists only when {self.unavailable[name]}.')

    def _no_number(self, name: str) -> ValueError:
        hint = suggest(name, self.numbers)
        return ValueError(f'"{name}" is not a signal or a numeric feature. {hint}')
