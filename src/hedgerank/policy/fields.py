"""How a policy reads a column."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hedgerank.core.arrays import Array
from hedgerank.core.keys import Matching

FieldUse = Literal["number", "key", "text", "time"]


class CandidateField(NamedTuple):
    """A column of the candidates, and what it is read as. One column may be read in several ways.

    Numbers, and times in epoch milliseconds, are floats with NaN for null. Texts are Python
    strings, with None. Keys are MISSING for null, and lists of values give a matrix of keys.
    """

    name: str
    use: FieldUse
    matching: Matching | None = None  # for keys: in place of the column's own
    optional: bool = False  # whether candidates may leave it out, because a table has it

    @property
    def label(self) -> str:
        """Its name in `Rows.extra`."""
        if self.matching is not None:
            return f"{self.name} as {self.matching.name} key"
        return self.name if self.use == "key" else f"{self.name} as {self.use}"


FieldValues = Mapping[CandidateField, Array]  # a column of one value stands for all rows
