"""What a metric's name means: a sum for each unit, or the ratio of two such sums."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hedgerank.core.errors import ConfigError, DataError, suggest
from hedgerank.experiments.design import Design
from hedgerank.io.header import looks_like_data
from hedgerank.io.sources import Source

_BY_COLUMN = re.compile(r"/(?!\s*([\d.]|\([\d\s.*/+\-e]*\)))")  # a division by no plain number
_COMPARISON = re.compile(r"[<>=]")


@dataclass(frozen=True)
class Summed:
    """A column or an expression, summed over the rows on which `where` is above zero."""

    value: str
    where: str | None = None


# A plain string names a quantity that an aggregator gives, such as `ROW_COUNT` or "sessions".
Term = Summed | str
MetricSpecs = str | Sequence[str] | Mapping[str, str]

ROW_COUNT = "rows"


@dataclass(frozen=True)
class Metric:
    """The mean over units of `numerator`, or its sum over the sum of `denominator`."""

    numerator: Term
    denominator: Term | None = None

    @property
    def terms(self) -> tuple[Term, ...]:
        """The numerator, and the denominator if there is one."""
        return (self.numerator,) if self.denominator is None else (self.numerator, self.denominator)

    @property
    def inputs(self) -> list[str]:
        """The columns and expressions read. A row counts only when none of them is missing."""
        summed = [term for term in self.terms if isinstance(term, Summed)]
        return [spec for term in summed for spec in (term.value, term.where) if spec]

    @property
    def missing_quantity(self) -> str:
        """The name of the count of rows that lack one of the inputs."""
        return f"missing in {self!r}"

    def quantity(self, term: Term) -> str:
        """The name under which one of the terms is summed.

        Sums and row counts leave out the metric's incomplete rows, so each metric has its own.
        """
        if isinstance(term, Summed) or (term == ROW_COUNT and self.inputs):
            return f"{term!r} in {self!r}"
        return term


# The built-in measures, and the options that each one needs.
MEASURES = {
    "views": ("unit",),
    "sessions": ("unit", "time"),
    "active_days": ("unit", "time"),
    "app_stay": ("unit", "time"),
    "hlt7": ("unit", "time"),
    "vwr": ("watch", "engagement"),
    "tags_per_user": ("unit", "category"),
    "top_tag_ratio": ("unit", "category", "watch"),
    "search_abandonment": ("click",),
    "breakout": ("unit", "item", "new"),
    "hlt_efficiency": ("unit", "time", "watch"),
    "length_efficiency": ("watch", "length"),
}

# These compare whole arms, and are no ratio of sums over units.
BREAKOUT, HLT_EFFICIENCY, LENGTH_EFFICIENCY = map(
    Metric, ("breakout", "hlt_efficiency", "length_efficiency")
)
WHOLE_ARM_METRICS = (BREAKOUT, HLT_EFFICIENCY, LENGTH_EFFICIENCY)

HLT7 = Metric("hlt7")


def parse_metrics(metrics: MetricSpecs, design: Design, source: Source) -> dict[str, Metric]:
    """Each metric by its name. A column wins over a built-in measure of the same name."""
    listed = [metrics] if isinstance(metrics, str) else metrics
    specs = listed if isinstance(listed, Mapping) else {spec: spec for spec in listed}
    if not specs:
        raise ConfigError("Name at least one metric.")
    for name in design.covariates:
        if name not in specs:
            raise ConfigError(
                f'A covariate is given for no metric "{name}". {suggest(name, specs)}'
            )
    return {name: _parse(spec.strip(), design, source) for name, spec in specs.items()}


def _parse(spec: str, design: Design, source: Source) -> Metric:
    if source.has(spec):
        return Metric(Summed(spec))
    if spec in MEASURES:
        design.require(spec, *MEASURES[spec])
        return _measure(spec, design)
    if sides := _sides(spec, source):
        return Metric(*(_term(side, design, source) for side in sides))
    if re.fullmatch(r"\w+", spec):
        advice = suggest(spec, [*source.columns, *MEASURES])
        if looks_like_data(source.columns):
            advice = "Its first line looks like data: add a header. " + advice
        raise DataError(f'"{spec}" is no column of {source.name} and no built-in measure. {advice}')
    if re.fullmatch(r"\w+(\s*,\s*\w+)+", spec):
        raise ConfigError(f'"{spec}" is taken for one metric. Name each apart, with no commas.')
    bare = re.sub(r"'[^']*'|\"[^\"]*\"", "x", spec)
    if (
        design.unit
        and _BY_COLUMN.search(bare)
        and not (_bracketed(bare) or _COMPARISON.search(bare))
    ):
        raise ConfigError(
            f'"{spec}" can be read in two ways. For a ratio of two sums, write A/B, where each '
            "side is a name or is in brackets: (100 * clicks)/views. It needs no guard against "
            "zero. To divide in each row and then add up, put brackets around the whole."
        )
    return Metric(Summed(spec))


def _sides(spec: str, source: Source) -> tuple[str, str] | None:
    """Split A/B, where each side is a name or is in brackets. "ms / 1000" is no such ratio."""
    for slash in re.finditer("/", spec):
        sides = spec[: slash.start()].strip(), spec[slash.end() :].strip()
        whole = all(source.has(side) or side.isidentifier() or _bracketed(side) for side in sides)
        if whole and (source.has(sides[1]) or _BY_COLUMN.match(spec, slash.start())):
            return sides
    return None


def _bracketed(text: str) -> bool:
    depth = 0
    for place, letter in enumerate(text, 1):
        depth += (letter == "(") - (letter == ")")
        if depth == 0:
            return place == len(text) > 1
    return False


def _term(spec: str, design: Design, source: Source) -> Term:
    if spec == "views" and not source.has(spec):
        return ROW_COUNT
    metric = _parse(spec, design, source)
    if metric.denominator is not None or metric in WHOLE_ARM_METRICS:
        raise ConfigError(f'"{spec}" is itself a ratio, and cannot be one side of another.')
    return metric.numerator


def _measure(name: str, design: Design) -> Metric:
    match name:
        case "views":
            return Metric(ROW_COUNT)
        case "app_stay":
            return Metric("minutes", "active_days")
        case "vwr":
            return Metric(Summed(str(design.watch), design.engagement), Summed(str(design.watch)))
        case "top_tag_ratio":
            return Metric("concentrated", "watched")
        case "search_abandonment":
            return Metric("abandoned", "searches")
        case "breakout" if design.unit == design.item:
            return Metric("broke_out", "new_items")
    return Metric(name)
