"""What `evaluate` shows: the tasks, baselines, signals and policies, on a log not yet learned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hedgerank.core.errors import RefusedError
from hedgerank.core.results import Report, Section
from hedgerank.decisions.row_sources import OpenedLogs
from hedgerank.evaluation.baselines import (
    Contrast,
    baseline_columns,
    baseline_names,
    baseline_section,
    contrasts,
    missing_values,
)
from hedgerank.evaluation.held_out import score_held_out
from hedgerank.evaluation.ordering import LogGroups, TaskOrdering
from hedgerank.evaluation.overview import learning
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.recommendations import recommendation_report
from hedgerank.evaluation.tasks import TaskMetrics
from hedgerank.evaluation.verdict import verdict_of
from hedgerank.features.reading import RowSource, names
from hedgerank.scoring.scorer import Scorer


def evaluate(
    scorer: Scorer, data: Any, plan: Plan, *, baselines: Sequence[str] | str = (), threads: int
) -> Report:
    """Measure a model on a log.

    Args:
        scorer: The model.
        data: Files or frames, or the server's logs.
        plan: The policies to compare, if any.
        baselines: Columns or expressions by which the rows could be ordered instead.
        threads: How many threads score.
    """
    baselines = baseline_names(baselines)
    # For a model of events, `top` alone is the length of a page, and asks for no comparison.
    policies = {}
    if replace(plan, top=None) if scorer.config.log.of_events else plan:
        from hedgerank.evaluation.policies.compare import compare_policies  # slow to load

        policies = compare_policies(scorer, data, plan, threads)
    log = OpenedLogs(scorer.config, data, model=scorer.snapshot).log
    return report_on(scorer, log, names(log), baselines, threads, policies=policies, top=plan.top)


def report_on(
    scorer: Scorer,
    sources: Sequence[RowSource],
    where: str,
    baselines: Sequence[str],
    threads: int,
    *,
    policies: Mapping[str, Section] | None = None,
    top: int | None = None,
    checked: bool = True,
) -> Report:
    """The verdict on a log, and then the sections on policies, baselines, tasks and signals.

    Args:
        scorer: The model.
        sources: The log.
        where: What the title calls the log.
        baselines: Columns or expressions by which the rows could be ordered instead.
        threads: How many threads score.
        policies: The sections that compare policies, if any.
        top: For a model of events, the length of a page.
        checked: False if the caller has itself kept these rows from the model.
    """
    if scorer.config.log.of_events:
        if baselines:
            raise RefusedError(
                "A baseline orders the items that were shown, and a log of events has none. "
                "Leave it out: the report has popularity and recent popularity."
            )
        return recommendation_report(scorer, sources, where, top=top, checked=checked)
    more = baseline_columns(scorer.config, baselines)
    log = score_held_out(scorer, sources, threads, more, features=baselines, checked=checked)
    log.warnings.extend(missing_values(log, baselines))
    sections, found = dict(policies or {}), list[Contrast]()
    if log.config.tasks:
        groups = LogGroups(log)
        tasks = TaskMetrics(log, groups)
        for task in (task for task in log.config.tasks if log.labelled(task).any()):
            ordering = TaskOrdering(log, groups, task)
            tasks.add(task, ordering)
            found += contrasts(log, task, ordering, baselines)
        if found:
            sections["baselines"] = baseline_section(found)
        sections |= {"tasks": tasks.section(), "learning": learning(log.scorer)}
    for name, signal in log.config.signals.items():
        sections[name] = signal.module("checks").evaluate(name, log)
    return Report(
        f"Model {scorer.snapshot.version} on {where}", sections, verdict_of(found, sections)
    )
