"""What `evaluate` shows: the tasks, baselines, signals and policies, on a log not yet learned."""

from collections.abc import Sequence
from typing import Any

from hedgerank.core.results import Report, Section
from hedgerank.decisions.lessons import lessons
from hedgerank.decisions.segments import is_decision_log
from hedgerank.evaluation.baselines import Contrast, baseline_columns, baseline_section, contrasts
from hedgerank.evaluation.held_out import HeldOut, score_held_out
from hedgerank.evaluation.ordering import LogGroups, TaskOrdering
from hedgerank.evaluation.overview import learning
from hedgerank.evaluation.policies.compare import compare_policies
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.tasks import TaskMetrics
from hedgerank.evaluation.verdict import verdict_of
from hedgerank.features.reading import names
from hedgerank.io.sources import listed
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
    config, named = scorer.config, listed(data)
    baselines = [baselines] if isinstance(baselines, str) else list(dict.fromkeys(baselines))
    policies = compare_policies(scorer, data, plan, threads) if plan else {}
    with lessons(config, data, saved=scorer.snapshot.arrays) as given:
        given.require_rows()
        more = baseline_columns(config, baselines)
        log = score_held_out(scorer, given.log, threads, more, features=baselines)
    where = ", ".join(map(str, named)) if all(map(is_decision_log, named)) else names(given.log)
    return report_on(log, f"Model {scorer.snapshot.version} on {where}", baselines, policies)


def report_on(
    log: HeldOut, title: str, baselines: Sequence[str], policies: dict[str, Section]
) -> Report:
    """The verdict on a scored log, and then the sections on policies, tasks and signals."""
    sections, found = dict(policies), list[Contrast]()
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
    return Report(title, sections, verdict_of(found, sections))
