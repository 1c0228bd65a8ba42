"""Finding the column that says what kind of event each row of a log is."""

import re
from dataclasses import dataclass
from typing import Self

from hedgerank.drafting.column_names import (
    name_matches,
    names_an_outcome,
    names_the_unwanted,
    words_of,
)
from hedgerank.drafting.profiles import Profile

_NAME = (
    r"((event|action|behaviou?r|interaction|activity)_?)?(type|kind)"
    r"|(event|action|behaviou?r|interaction)(_?name)?"
)
_SHOWING = re.compile("impression|shown|expos|display", re.IGNORECASE)
_MOST_TYPES = 12


@dataclass(frozen=True)
class EventTypes:
    """A column of event types, and the share of the rows that each value has, commonest first."""

    column: Profile
    shares: dict[str, float]

    @classmethod
    def among(cls, columns: list[Profile]) -> Self | None:
        """The first column that is named like one and has a few values."""
        for column in columns:
            if name_matches(column.name, _NAME) and 2 <= column.distinct <= _MOST_TYPES:
                counts = column.text.drop_nulls().alias("type").value_counts(normalize=True)
                return cls(column, dict(counts.sort("proportion", "type", descending=True).rows()))
        return None

    @property
    def are_actions(self) -> bool:
        """Whether some value names what a user did, as "purchase" does."""
        return any(names_an_outcome(words_of(value)) for value in self.shares)

    @property
    def unwanted(self) -> list[str]:
        """The types that show no interest: a mere impression, or a rejection."""
        found = [v for v in self.shares if _SHOWING.search(v) or names_the_unwanted(v)]
        return found if len(found) < len(self.shares) else []

    @property
    def wanted(self) -> list[str]:
        """The other types."""
        return [value for value in self.shares if value not in self.unwanted]

    def condition(self, values: list[str], *, negated: bool = False) -> str:
        """The SQL condition that a row has one of these types, or that it has none of them."""
        name = self.column.name
        name = name if re.fullmatch(r"\w+", name) else '"' + name.replace('"', '""') + '"'
        literals = ["'" + value.replace("'", "''") + "'" for value in values]
        literals = values if self.column.is_whole and all(map(str.isdigit, values)) else literals
        if len(values) == 1:
            return f"{name} {'<>' if negated else '='} {literals[0]}"
        return f"{name} {'NOT ' * negated}IN ({', '.join(literals)})"
