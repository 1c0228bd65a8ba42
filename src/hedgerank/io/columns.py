"""One raw column of a chunk, with what a conversion needs to know about the rest of its source."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl

from hedgerank.core.errors import DataError
from hedgerank.core.missing import MISSING_NUMBERS
from hedgerank.io.tables import RawTable


@dataclass(frozen=True)
class Column:
    """`where` names the place of a row, and `purpose` what the column is read for."""

    values: pl.Series
    source: RawTable
    where: Callable[[int], str]
    purpose: str = ""

    def fault(self, row: int, needs: str, remedy: str) -> DataError:
        """The error for a value that cannot be read."""
        name, value = self.values.name, str(self.values[row : row + 1].to_list()[0])
        value = value if len(value) <= 60 else value[:60] + "…"
        subject = (
            f'{self.purpose} needs {needs} in column "{name}"'
            if self.purpose
            else f'column "{name}" needs {needs}'
        )
        return DataError(f'{self.where(row)}: {subject}, but found "{value}". {remedy}')

    def decided[T](self, question: str, decide: Callable[[], T]) -> T:
        """The answer to a question about how the column is spelled, settled once for the source."""
        key = (self.values.name, question)
        if key not in self.source.spellings:
            self.source.spellings[key] = decide()
        return self.source.spellings[key]

    def everywhere(self) -> Iterator[pl.Series]:
        """These values, then the whole column from its top, for as long as the caller looks."""
        yield self.values
        for frame in self.source.frames([self.values.name]):
            yield self.source.values(frame, self.values.name)


def present(text: pl.Series) -> pl.Series:
    """Trimmed text, with null for each way of writing "missing"."""
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(MISSING_NUMBERS).fill_null(False), None)
