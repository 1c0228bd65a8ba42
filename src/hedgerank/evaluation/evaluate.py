"""What `evaluate` shows: the tasks and each signal, on a log that the model has not learned."""

from collections.abc import Sequence

from hedgerank.evaluation.held_out import score_held_out
from hedgerank.evaluation.overview import learning
from hedgerank.evaluation.tasks import task_section
from hedgerank.features.reading import names
from hedgerank.logs.sources import Source
from hedgerank.results import Report
from hedgerank.scoring.scorer import Scorer


def evaluate(scorer: Scorer, sources: Sequence[Source], *, threads: int) -> Report:
    """A section for the tasks, one for how learning went, and one for each signal."""
    log = score_held_out(scorer, sources, threads)
    sections = (
        {"tasks": task_section(log), "learning": learning(scorer)} if log.config.tasks else {}
    )
    for name, signal in log.config.signals.items():
        sections[name] = signal.module("checks").evaluate(name, log)
    return Report(f"Model {scorer.snapshot.version} on {names(sources)}", sections)
