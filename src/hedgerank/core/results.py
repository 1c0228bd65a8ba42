"""What `evaluate`, `inspect`, `ab` and `simulate` return: findings, tables and charts.

One shape serves the terminal, JSON and the HTML page, so an analysis never draws anything itself.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import polars as pl
import polars.selectors as cs


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A picture of one of its section's tables: `y` against `x`."""

    title: str
    table: str
    x: str
    y: tuple[str, ...]
    series: tuple[str, ...] = ()  # columns whose values tell the lines apart
    panels: str | None = None  # a column whose values each get axes of their own
    band: tuple[str, str] | None = None  # the columns of an interval around the first `y`
    kind: Literal["line", "bar", "points"] = "line"
    guide: Literal["zero", "diagonal"] | None = None


@dataclass(frozen=True, kw_only=True)
class Section:
    """One topic: plain sentences first, then the figures behind them.

    An undefined statistic is NaN, with its reason in the table's `note` column or in a finding.
    """

    title: str
    summary: str = ""  # what it adds to the opening of a report that has a verdict
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # those of the findings that need attention
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    details: frozenset[str] = frozenset()  # tables too long for a terminal, such as curves


@dataclass(frozen=True, kw_only=True)
class Headline:
    """One headline figure beside its baseline, as text to print."""

    label: str
    value: str
    against: str  # the baseline, and the difference from it with its interval
    outcome: Literal["better", "worse", "unclear"] | None = None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What a report opens with: the answer, a few figures, and what needs attention."""

    summary: str
    figures: list[Headline] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """Named sections: `report["tasks"].tables["metrics"]` is a Polars frame."""

    title: str
    sections: dict[str, Section]
    verdict: Verdict | None = None

    def __getitem__(self, name: str) -> Section:
        return self.sections[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sections)

    def other_findings(self, section: Section) -> list[str]:
        """A section's findings, less those that the verdict has already given."""
        given = [self.verdict.summary, *self.verdict.warnings] if self.verdict else []
        return [finding for finding in section.findings if finding not in given]

    def to_dict(self) -> dict[str, Any]:
        """The verdict and each section as plain values, with None for what is not finite."""
        opening = {}
        if verdict := self.verdict:
            opening["verdict"] = {"findings": [verdict.summary]} | asdict(verdict)
        return opening | {
            name: {"findings": section.findings}
            | {key: _plain(table) for key, table in section.tables.items()}
            for name, section in self.sections.items()
        }


def _plain(table: pl.DataFrame) -> list[dict[str, Any]]:
    floats = cs.float()
    finite = pl.when(floats.is_finite()).then(floats)
    return table.with_columns(finite, cs.temporal().cast(pl.String)).to_dicts()
