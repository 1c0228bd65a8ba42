"""What `evaluate` shows for a model of events: its recommendations beside popular items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.errors import DataError
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.results import Chart, Headline, Report, Section, Verdict
from hedgerank.core.rows import LoggedRows
from hedgerank.evaluation.intervals import Estimate, clustered_interval
from hedgerank.evaluation.next_event import BASELINES, HeldOutEvents, Pages, page_metrics
from hedgerank.evaluation.overview import learning
from hedgerank.evaluation.unlearned import UnlearnedRows
from hedgerank.evaluation.verdict import RELATIONS
from hedgerank.features.reading import RowSource
from hedgerank.scoring.recommending import TOP
from hedgerank.scoring.scorer import Scorer

_METRICS = {"ndcg": "nDCG", "recall": "recall", "mrr": "MRR"}


@dataclass(frozen=True)
class _Method:
    """How one way of recommending did on one task's requests."""

    name: str
    metrics: Array  # [requests, _METRICS]
    distinct_items: int


def recommendation_report(
    scorer: Scorer,
    sources: Sequence[RowSource],
    where: str,
    *,
    top: int | None = None,
    checked: bool = True,
) -> Report:
    """Measure a model of events by the next-event protocol.

    Args:
        scorer: The model.
        sources: Events that come after those that it has learned.
        where: What the title calls them.
        top: The length of a page.
        checked: False if the caller has itself kept these rows from the model.
    """
    top, unlearned = TOP if top is None else top, UnlearnedRows(scorer, sources, checked=checked)
    events = HeldOutEvents.of(scorer, LoggedRows.concat(list(unlearned)))
    requests = {task: events.requests(task) for task in scorer.config.tasks}
    if not len(wanted := np.unique(np.concatenate(list(requests.values())))):
        raise DataError(f"{where} has no event that counts for a task.")
    pages = dict(zip(wanted.tolist(), events.replay(wanted, top), strict=True))
    catalogue = len(events.scorer.retriever.catalogue)
    rows, figures, summaries = [], list[Headline](), []
    for task, own in ((task, own) for task, own in requests.items() if len(own)):
        answers = [events.answers(request, task) for request in own.tolist()]
        model, *others = _methods([pages[request] for request in own.tolist()], answers, top)
        users = events.rows.features[str(scorer.config.log.user)][events.bounds[own]]
        rows += [{"task": task} | _row(each, users, catalogue) for each in (model, *others)]
        best = max(others, key=lambda each: each.metrics[:, 0].mean())
        headlines = _headlines(task, top, model, best, users)
        figures += headlines[:1] if figures else headlines
        relation = " ".join(RELATIONS[headlines[0].outcome or "unclear"])
        summaries.append(f"On {task}, the model is {relation} {best.name}.")
    section = Section(
        title="Recommendations",
        findings=[*_protocol(events, len(wanted), catalogue, top), *unlearned.warnings],
        warnings=unlearned.warnings,
        tables={"metrics": pl.DataFrame(rows)},
        charts=[
            Chart(title="nDCG", table="metrics", x="method", y=("ndcg",), panels="task", kind="bar")
        ],
    )
    return Report(
        f"Model {scorer.snapshot.version} on {where}",
        {"recommendations": section, "learning": learning(scorer)},
        Verdict(summary=summaries[0], figures=figures, warnings=unlearned.warnings),
    )


def _methods(pages: Sequence[Pages], answers: Sequence[Keys], top: int) -> list[_Method]:
    """The model, and each baseline with or without the user's own items, whichever does better."""

    def measured(name: str, own: Sequence[Keys]) -> _Method:
        metrics = [page_metrics(page, right, top) for page, right in zip(own, answers, strict=True)]
        return _Method(name, np.array(metrics), len(np.unique(np.concatenate(own))))

    methods = [measured("model", [each.model for each in pages])]
    for name in BASELINES:
        with_own = measured(name, [each.popular[name] for each in pages])
        without = measured(name, [each.popular_and_new[name] for each in pages])
        methods.append(max(with_own, without, key=lambda each: each.metrics[:, 0].mean()))
    return methods


def _row(method: _Method, users: Keys, catalogue: int) -> dict[str, Any]:
    ndcg, (_, recall, mrr) = _mean(method.metrics[:, 0], users), method.metrics.mean(axis=0)
    return {
        "method": method.name,
        "requests": len(users),
        "ndcg": ndcg.value,
        "low": ndcg.low,
        "high": ndcg.high,
        "recall": float(recall),
        "mrr": float(mrr),
        "coverage": method.distinct_items / max(1, catalogue),
    }


def _headlines(task: str, top: int, model: _Method, other: _Method, users: Keys) -> list[Headline]:
    headlines = []
    for column, label in enumerate(_METRICS.values()):
        gap = _mean(model.metrics[:, column] - other.metrics[:, column], users)
        outcome: Literal["better", "worse", "unclear"]
        outcome = "better" if gap.low > 0 else "worse" if gap.high < 0 else "unclear"
        interval = f" ({gap.low:+.3f} to {gap.high:+.3f})" if np.isfinite(gap.low) else ""
        headlines.append(
            Headline(
                label=f"{task}, {label}@{top}",
                value=f"{model.metrics[:, column].mean():.3f}",
                against=f"{gap.value:+.3f}{interval} against {other.name}",
                outcome=outcome,
            )
        )
    return headlines


def _mean(values: Array, users: Keys) -> Estimate:
    """With an interval that allows for one user's requests being alike."""
    units = np.where(users == MISSING, np.arange(len(users), dtype=np.uint64), users)
    influence = np.bincount(np.unique(units, return_inverse=True)[1], values - values.mean())
    return clustered_interval(float(values.mean()), influence / len(values))


def _protocol(events: HeldOutEvents, requests: int, catalogue: int, top: int) -> list[str]:
    request = (
        "A request is one user's events at one time. It knew every earlier event, and the weights "
        "stayed as they were saved."
        if events.rows.time is not None
        else "With no times, a request is all of one user's events, and knew none of them."
    )
    return [
        f"{requests:,} of {len(events.bounds) - 1:,} requests each got {top} items out of the "
        f"whole catalogue of {catalogue:,}. {request}",
        "Each baseline leaves out the items that a user has had if that makes it better. Coverage "
        "is the share of the catalogue that was recommended at all.",
    ]
