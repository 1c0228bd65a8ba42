"""The model against other ways to order the same rows, with paired intervals by user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from hedgerank.config import Config
from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.evaluation.intervals import Estimate, clustered_interval
from hedgerank.evaluation.ordering import FEWEST_UNITS, METRICS, Measured, TaskOrdering

POPULARITY, LOGGED_ORDER, FROZEN = "popularity", "the logged order", "its frozen state"

_NOTABLE_GAPS = 0.01  # as a share of the rows


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """The model against one baseline, on one metric of one task."""

    task: str
    metric: str
    baseline: str
    of_model: float
    of_baseline: float
    difference: Estimate

    @property
    def outcome(self) -> Literal["better", "worse", "unclear"]:
        """Whether the interval shows the model to be above or below the baseline."""
        if self.difference.low > 0:
            return "better"
        return "worse" if self.difference.high < 0 else "unclear"

    @property
    def gap(self) -> str:
        """The difference with its interval, as in "+0.021 (+0.015 to +0.027)"."""
        gap = self.difference
        interval = "too few users to tell" if gap.note else f"{gap.low:+.3f} to {gap.high:+.3f}"
        return f"{gap.value:+.3f} ({interval})"


def baseline_names(given: Sequence[str] | str) -> list[str]:
    """The baselines that a user names, each once."""
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def baseline_columns(config: Config, names: Sequence[str]) -> list[LogColumn]:
    """What to read from a log for the baselines that a user names. A feature is read anyway."""
    return [
        LogColumn(
            target="extra",
            name=name,
            source=name,
            domain="real",
            purpose="a baseline",
            optional=True,
        )
        for name in names
        if name not in config.features.numeric
    ]


def contrasts(
    log: HeldOut, task: str, ordering: TaskOrdering, named: Sequence[str]
) -> list[Contrast]:
    """The model against each baseline that the log allows, on each metric that is defined."""
    if not (baselines := dict(_baselines(log, task, named))):
        return []
    ours = ordering.of_model() | ordering.auc(ordering.ranked)
    theirs = {name: ordering.of_scores(scores) for name, scores in baselines.items()}
    return [
        Contrast(
            task=task,
            metric=metric,
            baseline=name,
            of_model=ours[metric].value,
            of_baseline=measured[metric].value,
            difference=_difference(ours[metric], measured[metric]),
        )
        for metric in METRICS
        if metric in ours and not np.isnan(ours[metric].value)
        for name, measured in theirs.items()
    ]


def missing_values(log: HeldOut, named: Sequence[str]) -> Iterator[str]:
    """A warning for each baseline that is easy to beat because it has gaps."""
    for name in named:
        share = 1 - np.isfinite(_column(log, name)).mean()
        if share == 1:
            yield f'The baseline "{name}" has no value in any row, so it is left out.'
        elif share >= _NOTABLE_GAPS:
            yield (
                f'The baseline "{name}" has no value in {share:.0%} of the rows. They come last, '
                "which may flatter the model."
            )


def leading(found: Sequence[Contrast], task: str) -> list[Contrast]:
    """A task's contrasts on the first of the metrics for which the log has enough users."""
    own = [each for each in found if each.task == task]
    first = next((each for each in own if not each.difference.note), own[0] if own else None)
    return [each for each in own if first and each.metric == first.metric]


def baseline_section(found: Sequence[Contrast]) -> Section:
    """All the contrasts, of which there is at least one."""
    findings, warnings = [], []
    for task in dict.fromkeys(each.task for each in found):
        lead = leading(found, task)
        gaps = "; ".join(f"{each.gap} against {each.baseline}" for each in lead)
        findings.append(f"{task}, {METRICS[lead[0].metric]} {lead[0].of_model:.3f}: {gaps}.")
        warnings += [
            f"{task} is ordered worse than by {each.baseline}: {METRICS[each.metric]} {each.gap}."
            for each in lead
            if each.outcome == "worse"
        ]
    if live := [each for each in found if each.baseline == FROZEN and each.task == found[0].task]:
        gains = ", ".join(f"{each.gap} in {METRICS[each.metric]}" for each in live)
        findings.append(
            f"Replayed as the server would, the live state changes {live[0].task} by {gains}. "
            "Judge it by ordering: a gain in AUC is mostly the user's mood, which reorders nothing."
        )
    if any(each.baseline == LOGGED_ORDER for each in found):
        findings.append("Higher positions get more attention, which flatters the logged order.")
    table = pl.DataFrame(
        [
            {"task": each.task, "metric": each.metric, "against": each.baseline}
            | {"model": each.of_model, "baseline": each.of_baseline}
            | {"difference": gap.value, "low": gap.low, "high": gap.high, "note": gap.note}
            for each in found
            for gap in [each.difference]
        ],
        schema_overrides={"note": pl.String},
    )
    chart = Chart(
        title="The model less each baseline, with 95% intervals",
        table="differences",
        x="task",
        y=("difference",),
        series=("against",),
        panels="metric",
        band=("low", "high"),
        kind="points",
        guide="zero",
    )
    return Section(
        title="Baselines",
        findings=[*findings, *warnings],
        warnings=warnings,
        tables={"differences": table},
        charts=[chart],
        details=frozenset({"differences"}),
    )


def _baselines(log: HeldOut, task: str, named: Sequence[str]) -> Iterator[tuple[str, Array]]:
    if task in log.popularity:
        yield POPULARITY, log.popularity[task]
    if (position := log.rows.position) is not None and np.ptp(position):
        yield LOGGED_ORDER, -position
    for name in named:  # a row with no value comes last
        if (known := np.isfinite(column := _column(log, name))).any():
            yield f'"{name}"', np.where(known, column, -np.inf)
    if task in log.frozen:
        yield FROZEN, log.frozen_ranking.get(task, log.frozen[task])


def _column(log: HeldOut, name: str) -> Array:
    return (log.rows.features | log.rows.extra)[name]


def _difference(ours: Measured, theirs: Measured) -> Estimate:
    gap = Estimate(value=ours.value - theirs.value)
    if ours.units < FEWEST_UNITS:
        return replace(gap, note=f"Under {FEWEST_UNITS} users have rows to order: no interval.")
    return clustered_interval(gap.value, ours.influence - theirs.influence)
