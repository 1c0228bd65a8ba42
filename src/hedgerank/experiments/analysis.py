"""From data to report: every metric in every arm, at the end, day by day and slice by slice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from hedgerank.core.errors import ConfigError, suggest
from hedgerank.core.results import Report, Section
from hedgerank.decisions.segments import is_decision_log
from hedgerank.decisions.table import as_file
from hedgerank.experiments import lift_ratios, verdicts
from hedgerank.experiments.breakout import breakout
from hedgerank.experiments.contrasts import ArmSample, compare
from hedgerank.experiments.definitions import (
    BREAKOUT,
    HLT7,
    HLT_EFFICIENCY,
    LENGTH_EFFICIENCY,
    Metric,
    Summed,
    parse_metrics,
)
from hedgerank.experiments.design import Design
from hedgerank.experiments.exposures import ExposureReader
from hedgerank.experiments.totals import Totals
from hedgerank.experiments.units import Units
from hedgerank.experiments.validity import data_section, sample_ratio
from hedgerank.experiments.verdicts import Labelled
from hedgerank.io.sources import listed, open_sources

HALF_SPENT = 14  # the look by which the daily band has spent half of its error rate
_LOSSY = (
    "Over 1% of the feedback was late, stray or damaged, and counts as nothing seen. If the arms "
    "differ in that, trust none of these results: see Data."
)


def ab(
    data: Any,
    *,
    arm: str,
    control: Any,
    metrics: str | Sequence[str] | Mapping[str, str],
    unit: str | None = None,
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
        unit: The column of what was randomised, usually the user. By default, each row.
        options: The other fields of `Design`.

    Returns:
        The sections "effects" and "data", and as asked for "daily", "slices", "hlt_efficiency"
        and "length_efficiency".
    """
    known = [field.name for field in fields(Design)]
    if unknown := [name for name in options if name not in known]:
        raise ConfigError(f'ab has no option "{unknown[0]}". {suggest(unknown[0], known)}')
    folders = listed(data)
    if not any(map(is_decision_log, folders)):
        plan = Design(arm=arm, control=control, unit=unit, **options)
        return _analysed(ExposureReader(open_sources(data), plan), metrics)
    options["time"] = options.get("time") or "time"
    plan = Design(arm=arm, control=control, unit=unit or "user", **options)
    with as_file(folders) as seen:
        (source,) = open_sources(seen.path)
        source.name = ", ".join(map(str, folders))
        return _analysed(ExposureReader([source], plan, seen), metrics)


def _analysed(reader: ExposureReader, metrics: str | Sequence[str] | Mapping[str, str]) -> Report:
    asked = parse_metrics(metrics, reader.plan, reader.sources[0])
    analysis = _Analysis(reader, asked)
    if end := analysis.experiment.end_before_strays():
        reader.plan = replace(reader.plan, end=end)
        analysis = _Analysis(reader, asked)
    return analysis.report()


def share_of_alpha(look: int) -> float:
    """What the daily band spends on its 1st, 2nd, … look. The shares sum to 1 over all time.

    Users who return make the looks depend on each other in no fixed way, which rules out the
    usual martingale bounds. A union bound holds under any dependence.
    """
    return HALF_SPENT / ((look + HALF_SPENT - 1) * (look + HALF_SPENT))


class _Analysis:
    def __init__(self, reader: ExposureReader, asked: dict[str, Metric]) -> None:
        self.plan, self.asked = reader.plan, asked
        whole_arm = (BREAKOUT, HLT_EFFICIENCY, LENGTH_EFFICIENCY)
        self.metrics = {name: metric for name, metric in asked.items() if metric not in whole_arm}
        self.parts = {}
        if HLT_EFFICIENCY in asked.values():
            watch = Metric(Summed(str(self.plan.watch)))
            self.parts = {"hlt7 for hlt_efficiency": HLT7, "hlt_efficiency": watch}
        self.lengths = [lift_ratios.Lengths(self.plan)] * (LENGTH_EFFICIENCY in asked.values())
        summed = [*self.metrics.values(), *self.parts.values()]
        self.experiment = Units(reader, summed, also=self.lengths)
        self.covariates = {
            name: self.experiment.covariate(name, metric) for name, metric in self.metrics.items()
        }

    def report(self) -> Report:
        experiment, plan = self.experiment, self.plan
        totals, looks = self._walk()
        ratio = sample_ratio(experiment, totals)
        valid = not (ratio.mismatch and ratio.planned)
        lossy = experiment.reader.seen and experiment.reader.seen.lossy
        found: dict[str, Section] = {}
        if overall := [*self._comparisons(totals, plan.alpha), *self._breakout()]:
            found["effects"] = verdicts.effects_section(
                verdicts.judged(overall, plan, valid=valid),
                plan,
                warning=ratio.finding if ratio.mismatch else _LOSSY if lossy else None,
            )
        if looks:
            found["daily"] = verdicts.daily_section(looks, plan, valid=valid)
        if sliced := list(self._slices(totals)):
            found["slices"] = verdicts.slices_section(verdicts.judged(sliced, plan, valid=valid))
        if self.parts:
            hlt7, watch = map(totals.of, self.parts.values())
            found["hlt_efficiency"] = lift_ratios.hlt_efficiency(experiment, hlt7, watch)
        for lengths in self.lengths:
            found["length_efficiency"] = lift_ratios.length_efficiency(experiment, lengths)
        found["data"] = data_section(experiment, self.metrics | self.parts, totals, ratio)
        return Report(f'A/B test against "{experiment.control}"', found)

    def _walk(self) -> tuple[Totals, list[tuple[Labelled, float]]]:
        """The final totals, and each day's comparisons with the error rate spent on each."""
        experiment = self.experiment
        curves = len(self.metrics) * len(experiment.treatments)
        looks: list[tuple[Labelled, float]] = []
        daily = zip(experiment.days, experiment.daily_totals(), strict=True)
        for look, (day, totals) in enumerate(daily, 1):
            if self.plan.time and curves:
                alpha = self.plan.alpha * share_of_alpha(look) / curves
                looks += [
                    ((labels | {"day": day}, result), alpha)
                    for labels, result in self._comparisons(totals, alpha, band=True)
                ]
        return totals, looks

    def _comparisons(
        self, totals: Totals, alpha: float, *, among: np.ndarray | None = None, band: bool = False
    ) -> Iterator[Labelled]:
        for name, metric in self.metrics.items():
            values = totals.of(metric)
            if among is not None:
                values = replace(values, known=values.known & among)
            control, *treatments = (
                ArmSample(arm, values, self.covariates[name], span)
                for arm, span in self.experiment.spans.items()
            )
            for treatment in treatments:
                units = len(control.values) + len(treatment.values)
                labels = {"metric": name, "arm": treatment.arm, "units": units}
                yield labels, compare(control, treatment, alpha=alpha, band=band)

    def _slices(self, totals: Totals) -> Iterator[Labelled]:
        for by, of_units in self.experiment.slices().items():
            for label in of_units.unique().sort():
                among = (of_units == label).to_numpy()
                for labels, result in self._comparisons(totals, self.plan.alpha, among=among):
                    yield {"slice": f"{by} is {label}"} | labels, result

    def _breakout(self) -> Iterator[Labelled]:
        for name, metric in self.asked.items():
            if metric == BREAKOUT:
                for arm, result in breakout(self.experiment).items():
                    yield {"metric": name, "arm": arm, "units": None}, result
