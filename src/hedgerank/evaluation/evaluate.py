"""What `evaluate` shows: the tasks, each signal and other policies, on a log not yet learned."""

from typing import Any

from hedgerank.core.errors import ConfigError
from hedgerank.core.results import Report, Section
from hedgerank.decisions.lessons import lessons
from hedgerank.decisions.segments import is_decision_log
from hedgerank.evaluation.held_out import HeldOut, score_held_out
from hedgerank.evaluation.overview import learning
from hedgerank.evaluation.policies.compare import Comparison
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.tasks import task_section
from hedgerank.features.reading import names, open_log
from hedgerank.io.sources import listed
from hedgerank.scoring.scorer import Scorer


def evaluate(scorer: Scorer, data: Any, plan: Plan, *, threads: int) -> Report:
    """Sections for any policies in the plan, the tasks, how learning went, and each signal."""
    config = scorer.config
    comparison = Comparison(scorer, plan, threads) if plan else None
    named = listed(data)
    folders = [each for each in named if is_decision_log(each)]
    if comparison and 0 < len(folders) < len(named):
        raise ConfigError("Compare policies on the server's log or on other files, not on both.")
    with lessons(config, data, saved=scorer.snapshot.arrays) as given:
        given.require_rows()
        sources = given.log
        if comparison and not folders:
            files = open_log(config, data)
            more = comparison.plan.log_columns(config, files)
            log = score_held_out(scorer, sources, threads, comparison.features, more)
            sections = comparison.of_log(log, files)
        else:
            log = score_held_out(scorer, sources, threads)
            sections = comparison.of_served(folders) if comparison else {}
    where = ", ".join(map(str, folders)) if len(folders) == len(named) else names(sources)
    return Report(f"Model {scorer.snapshot.version} on {where}", sections | _of_model(log))


def _of_model(log: HeldOut) -> dict[str, Section]:
    sections = (
        {"tasks": task_section(log), "learning": learning(log.scorer)} if log.config.tasks else {}
    )
    for name, signal in log.config.signals.items():
        sections[name] = signal.module("checks").evaluate(name, log)
    return sections
