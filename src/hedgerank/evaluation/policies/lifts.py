"""How each policy would change every task, against the model's own policy."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import polars as pl

from hedgerank.core.errors import RefusedError
from hedgerank.core.results import Chart, Section
from hedgerank.evaluation.intervals import Estimate
from hedgerank.evaluation.policies.plan import OWN
from hedgerank.evaluation.policies.position_based import REORDERED_ONLY, PositionBasedEstimator
from hedgerank.evaluation.policies.reranking import Placement

TITLE = "How each policy changes the tasks"


def lift_section(estimator: PositionBasedEstimator, placements: Mapping[str, Placement]) -> Section:
    """The position-based lifts. Raises a RefusedError if the model's own policy is not covered."""
    estimator.require_cover(placements[OWN])
    own, rows, summary = estimator.earnings(placements[OWN]), [], []
    if not estimator.rewards:
        raise RefusedError("The log has no labels.")
    findings = [
        f'Changes in percent from "{OWN}", on {estimator.requests:,} requests, with 95% intervals. '
        "A reward is taken to be its position's attention times the item's relevance."
    ]
    refused = []
    for policy in list(placements)[1:]:
        try:
            estimator.require_cover(placements[policy])
        except RefusedError as refusal:
            lifts = dict.fromkeys(estimator.rewards, Estimate(note=str(refusal)))
            refused.append(f'No estimate for "{policy}". {refusal}')
        else:
            sums = estimator.earnings(placements[policy])
            lifts = {
                n: replace(estimator.lift(sums[n], own[n]), note=estimator.note(n))
                for n in estimator.rewards
            }
            changes = (f"{name} {percent(lift)}" for name, lift in lifts.items())
            findings.append(f'"{policy}": {"; ".join(changes)}.')
            first = next(iter(lifts))
            summary.append(f'Policy "{policy}" changes {first} by {percent(lifts[first])}.')
        rows += [{"policy": policy, "reward": name} | asdict(lift) for name, lift in lifts.items()]
    table = pl.DataFrame(rows, schema_overrides={"note": pl.String}).rename({"value": "lift_pct"})
    chart = Chart(
        title=f'Change from "{OWN}" (%)',
        table="lifts",
        x="reward",
        y=("lift_pct",),
        series=("policy",),
        band=("low", "high"),
        kind="points",
        guide="zero",
    )
    limits = [REORDERED_ONLY] if estimator.reorders else []
    return Section(
        title=TITLE,
        summary=" ".join(summary),
        findings=[*findings, *refused, *limits],
        warnings=[*refused, *limits],
        tables={"lifts": table, "attention": estimator.attention()},
        charts=[chart],
        details=frozenset({"attention"}),
    )


def percent(lift: Estimate) -> str:
    """A change in percent with its interval, as in "+2.1% (+1.0% to +3.2%)"."""
    return f"{lift.value:+.1f}% ({lift.low:+.1f}% to {lift.high:+.1f}%)".replace("+nan%", "n/a")
