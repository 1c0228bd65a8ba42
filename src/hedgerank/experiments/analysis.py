"""From data to report: every metric in every arm, overall, day by day and slice by slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.results import Report, Section
from hedgerank.decisions.segments import is_decision_log
from hedgerank.experiments import efficiency, validity, verdicts
from hedgerank.experiments.breakout import breakout
from hedgerank.experiments.contrasts import ArmSample
from hedgerank.experiments.design import EACH_ROW, Design
from hedgerank.experiments.dominant_units import dominant_units
from hedgerank.experiments.exposures import ExposureReader
from hedgerank.experiments.looks import DailyLook, FinalLook, Look
from hedgerank.experiments.metric_definitions import (
    BREAKOUT,
    HLT7,
    HLT_EFFICIENCY,
    LENGTH_EFFICIENCY,
    WHOLE_ARM_METRICS,
    Metric,
    MetricSpecs,
    Summed,
    parse_metrics,
)
from hedgerank.experiments.server_log import ServerLog
from hedgerank.experiments.totals import UnitTotals, UnitValues
from hedgerank.experiments.unit_detection import refuse_clustered_rows, repeated_user_column
from hedgerank.experiments.units import UnitTable
from hedgerank.experiments.verdicts import ContrastFamily, LabelledContrast
from hedgerank.io.options import ReadOptions
from hedgerank.io.sources import listed, open_sources


def ab(
    data: Any,
    *,
    arm: str,
    control: Any,
    metrics: str | Sequence[str] | Mapping[str, str],
    unit: str | None = None,
    final: bool = False,
    encoding: str | None = None,
    time_format: str | None = None,
    **options: Any,
) -> Report:
    """Compare each arm of an experiment with its control.

    Args:
        data: A path, a glob, a Polars, pandas or Arrow frame, or a list of these; or the server's
            log, whose unit and time are "user" and "time" by default.
        arm: The column that says which arm a row is in.
        control: That column's value for the control.
        metrics: Columns or SQL expressions (summed for each unit), ratios like "clicks/views",
            and built-in measures like "hlt7". A mapping gives them names.
        unit: The column of what was randomised, or "row" if each row was. By default it is the
            column of user ids if they repeat, and otherwise each row.
        final: Whether the test has reached its planned end. Until it has, a test whose times
            are known gets sequential verdicts, which may be read every day.
        encoding: The encoding of text files that are not UTF-8, such as "cp1252".
        time_format: How times are written, such as "%d/%m/%Y", where that is ambiguous.
        options: The other fields of `Design`, such as `time`, `shares` and `cap`.

    Returns:
        The sections "effects" and "data", and as asked for "daily", "slices", "hlt_efficiency"
        and "length_efficiency".
    """
    known = [field.name for field in fields(Design)]
    if unknown := [name for name in options if name not in known]:
        raise ConfigError(f'ab has no option "{unknown[0]}". {suggest(unknown[0], known)}')
    options |= {"arm": arm, "control": control, "final": final}
    folders = listed(data)
    if not any(map(is_decision_log, folders)):
        design = Design(unit=unit, **options)
        sources = open_sources(data, ReadOptions(encoding=encoding, time_format=time_format))
        return _analyse(ExposureReader(sources, design), metrics)
    options["time"] = options.get("time") or "time"
    design = Design(unit=unit or "user", **options)
    log = ServerLog(folders)
    return _analyse(ExposureReader([log.source], design, log), metrics)


def _analyse(reader: ExposureReader, specs: MetricSpecs) -> Report:
    sources, given = reader.sources, reader.design
    if given.unit is None:
        reader.design = replace(given, unit=repeated_user_column(sources, given))
    elif given.unit == EACH_ROW and not sources[0].has(EACH_ROW):
        reader.design = replace(given, unit=None)
    if given.start is not None:
        reader.design.require("start", "unit")
    metrics = parse_metrics(specs, reader.design, sources[0])
    if given.unit is None and reader.design.unit is None:
        inputs = [spec for metric in metrics.values() for spec in metric.inputs]
        refuse_clustered_rows(sources, given, inputs)
    analysis = _Analysis(reader, metrics)
    if end := analysis.table.end_before_strays():
        reader.design = replace(reader.design, end=end)
        analysis = _Analysis(reader, metrics)
    return analysis.report(unit_was_named=given.unit is not None)


class _Analysis:
    """One pass over the data, and the sections that follow from it."""

    def __init__(self, reader: ExposureReader, asked: dict[str, Metric]) -> None:
        self.design = design = reader.design
        self.metrics = {name: each for name, each in asked.items() if each not in WHOLE_ARM_METRICS}
        self.breakout_names = [name for name, each in asked.items() if each == BREAKOUT]
        self.hlt_parts = {}
        if HLT_EFFICIENCY in asked.values():
            watch = Metric(Summed(str(design.watch)))
            self.hlt_parts = {"hlt7 for hlt_efficiency": HLT7, "hlt_efficiency": watch}
        by_length = LENGTH_EFFICIENCY in asked.values()
        self.length_sums = [efficiency.LengthBucketSums(design)] if by_length else []
        summed = [*self.metrics.values(), *self.hlt_parts.values()]
        self.table = UnitTable(reader, summed, also=self.length_sums)
        self.covariates = {
            name: self.table.covariate(name, metric) for name, metric in self.metrics.items()
        }
        self.comparisons = len([*self.metrics, *self.breakout_names]) * len(self.table.treatments)

    def report(self, *, unit_was_named: bool) -> Report:
        table, cap = self.table, self.design.cap
        totals, days = self._day_by_day()
        values = self._values(totals)
        ratio = validity.sample_ratio(table, totals)
        valid = not (ratio.mismatch and ratio.planned)
        sections: dict[str, Section] = {}
        if self.comparisons:
            dominant = [
                found
                for name, each in values.items()
                for found in dominant_units(table, name, each, self.covariates[name])
            ]
            look = self._look(self.comparisons)
            family = ContrastFamily(look, [*self._contrasts(values, look), *self._breakout(look)])
            warnings = validity.warnings(table, ratio, dominant)
            sections["effects"] = verdicts.effects_section(
                family, self.design, valid=valid, warnings=warnings
            )
        if days:
            sections["daily"] = verdicts.daily_section(days, self.design, valid=valid)
        if slices := self._slices(values):
            sections["slices"] = verdicts.slices_section(slices, valid=valid)
        alpha = self._look(comparisons=1).interval_alpha
        if self.hlt_parts:
            hlt7, watch = (totals.of(metric).capped(cap) for metric in self.hlt_parts.values())
            sections["hlt_efficiency"] = efficiency.hlt_efficiency(table, hlt7, watch, alpha)
        for sums in self.length_sums:
            sections["length_efficiency"] = efficiency.length_efficiency(table, sums, alpha)
        sections["data"] = validity.data_section(
            table, self.metrics | self.hlt_parts, totals, ratio, unit_was_named=unit_was_named
        )
        return Report(f'A/B test against "{table.control}"', sections)

    def _look(self, comparisons: int) -> Look:
        """How to read a family of so many comparisons on the data's last day."""
        if self.design.time and not self.design.final:
            return DailyLook(self.design.alpha, len(self.table.days), comparisons)
        return FinalLook(self.design.alpha, self.design.correction)

    def _day_by_day(self) -> tuple[UnitTotals, dict[int, ContrastFamily]]:
        """The final totals, and what a look at the end of each day would have shown."""
        days = {}
        daily = zip(self.table.days, self.table.daily_totals(), strict=True)
        for number, (day, totals) in enumerate(daily, 1):
            if self.design.time and self.metrics:
                look = DailyLook(self.design.alpha, number, self.comparisons)
                days[day] = ContrastFamily(look, list(self._contrasts(self._values(totals), look)))
        return totals, days

    def _values(self, totals: UnitTotals) -> dict[str, UnitValues]:
        cap = self.design.cap
        return {name: totals.of(metric).capped(cap) for name, metric in self.metrics.items()}

    def _contrasts(
        self, values: Mapping[str, UnitValues], look: Look, slice_name: str | None = None
    ) -> Iterator[LabelledContrast]:
        for name, of_metric in values.items():
            control, *treatments = (
                ArmSample(arm, of_metric, self.covariates[name], arm_range)
                for arm, arm_range in self.table.arm_ranges.items()
            )
            for treatment in treatments:
                yield LabelledContrast(
                    metric=name,
                    arm=treatment.arm,
                    contrast=look.compare(control, treatment),
                    units=len(control.values) + len(treatment.values),
                    slice=slice_name,
                )

    def _slices(self, values: Mapping[str, UnitValues]) -> ContrastFamily | None:
        slices = [
            (column, labels, label)
            for column, labels in self.table.slices().items()
            for label in labels.unique().sort()
        ]
        if not (slices and values):
            return None
        look = self._look(len(slices) * len(values) * len(self.table.treatments))
        contrasts: list[LabelledContrast] = []
        for column, labels, label in slices:
            members = (labels == label).to_numpy()
            sliced = {name: each.among(members) for name, each in values.items()}
            contrasts += self._contrasts(sliced, look, f"{column} is {label}")
        return ContrastFamily(look, contrasts)

    def _breakout(self, look: Look) -> Iterator[LabelledContrast]:
        for name in self.breakout_names:
            for arm, contrast in breakout(self.table, look.interval_alpha).items():
                yield LabelledContrast(metric=name, arm=arm, contrast=contrast)
