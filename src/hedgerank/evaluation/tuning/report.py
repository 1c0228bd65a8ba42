"""What `tune` shows: the verdict, the pick beside today's policy, and the trade-off curve."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

import polars as pl

from hedgerank.core.results import Chart, Headline, Report, Section, Verdict
from hedgerank.evaluation.intervals import Estimate
from hedgerank.evaluation.policies.lifts import percent
from hedgerank.evaluation.policies.position_based import PositionBasedEstimator
from hedgerank.evaluation.tuning.objective import Objective
from hedgerank.evaluation.tuning.policy_file import TRIAL_SHARE
from hedgerank.evaluation.tuning.trials import Trial
from hedgerank.evaluation.tuning.walk import Walk
from hedgerank.policy.policy import Policy

_WHAT_TO_LOG = (
    "The log has no propensities and candidates, so policies could only reorder the rows that "
    "were shown. Choosing among all candidates moves the figures further, and can break a "
    "guardrail. To tune in earnest, set `shuffle = 0.02` and `sample = 1` in [serving], and tune "
    "on the server's log."
)


def tuning_report(
    title: str,
    objective: Objective,
    today: Policy,
    walked: Walk,
    estimator: PositionBasedEstimator | None,
    notes: Sequence[str],
) -> Report:
    """The report on a walk. There is no estimator if the log could tell no policies apart."""
    pick, sections = walked.pick, {}
    reorders = bool(estimator and estimator.reorders)
    warnings = [_WHAT_TO_LOG] if reorders else []
    if pick:
        warnings += _unguarded_changes(objective, pick)
        sections["pick"] = _pick_section(today, pick)
    if walked.tried:
        sections["curve"] = _curve_section(objective, walked)
    sections["evidence"] = _evidence_section(estimator, notes)
    verdict = Verdict(
        summary=_summary(objective, walked, reorders=reorders),
        figures=list(_figures(objective, pick)) if pick else [],
        warnings=warnings,
    )
    return Report(title, sections, verdict)


def _summary(objective: Objective, walked: Walk, *, reorders: bool) -> str:
    if not walked.pick:
        return f"Keep today's policy. {walked.why_none}"
    change = f"changes {objective.goal} by {walked.pick.lifts[objective.goal].value:+.1f}%"
    kept = " and ".join(map(str, objective.guardrails))
    effect = f"{change}, and keeps {kept}" if kept else change
    if reorders:
        return (
            f"Keep today's policy, and try the tuned one on {TRIAL_SHARE:.0%} of the users. On "
            f"the logged lists it {effect}."
        )
    return f"The tuned policy {effect}."


def _figures(objective: Objective, pick: Trial) -> Iterator[Headline]:
    goal = pick.lifts[objective.goal]
    yield Headline(
        label=objective.goal,
        value=f"{goal.value:+.1f}%",
        against=f"{goal.low:+.1f}% to {goal.high:+.1f}% against today's policy",
        outcome=_outcome(goal, objective.direction),
    )
    for guardrail, estimate in pick.guarded.items():
        form = ("{:+.2f}%" if guardrail.relative else "{:.4g}").format
        limit = form(guardrail.limit)
        yield Headline(
            label=guardrail.metric,
            value=form(estimate.value),
            against=f"{form(estimate.low)} to {form(estimate.high)}, within the limit of {limit}",
        )


def _outcome(lift: Estimate, direction: int) -> Literal["better", "worse", "unclear"]:
    if lift.low <= 0 <= lift.high:
        return "unclear"
    return "better" if direction * lift.value > 0 else "worse"


def _unguarded_changes(objective: Objective, pick: Trial) -> list[str]:
    falls = [
        f"{name} {percent(lift)}"
        for name, lift in pick.lifts.items()
        if name not in objective.metrics and lift.high < 0
    ]
    return [f"These tasks fall, and no guardrail keeps them: {'; '.join(falls)}."] if falls else []


def _pick_section(today: Policy, pick: Trial) -> Section:
    before, after = _settings(today), _settings(pick.policy)
    settings = [
        {"setting": name, "today": before.get(name, 0.0), "tuned": after.get(name, 0.0)}
        for name in before | after
        if name.startswith("value.") or before[name] != after[name]
    ]
    lifts = pl.DataFrame({"metric": name} | asdict(lift) for name, lift in pick.lifts.items())
    chart = Chart(
        title="Change from today's policy (%)",
        table="lifts",
        x="metric",
        y=("lift_pct",),
        band=("low", "high"),
        kind="points",
        guide="zero",
    )
    tables = {
        "settings": pl.DataFrame(settings),
        "lifts": lifts.drop("note").rename({"value": "lift_pct"}),
    }
    return Section(title="The tuned policy", tables=tables, charts=[chart])


def _settings(policy: Policy) -> dict[str, float]:
    return {f"value.{name}": weight for name, weight in policy.value.items()} | {
        f"step{number}.{step.do}.{key}": setting
        for number, step in enumerate(policy.steps, 1)
        for key, setting in step
        if isinstance(setting, float)
    }


def _curve_section(objective: Objective, walked: Walk) -> Section:
    rows: list[dict[str, Any]] = []
    for number, trial in enumerate(walked.tried, 1):
        goal = trial.lifts[objective.goal]
        row = {"policy": number, "goal_pct": goal.value, "goal_low": goal.low}
        row |= {"goal_high": goal.high, "passed": number <= walked.passed}
        row |= {"picked": trial is walked.pick}
        limits = [
            {"guardrail": str(guardrail), "estimate": estimate.value, "low": estimate.low}
            | {"high": estimate.high, "limit": guardrail.limit}
            for guardrail, estimate in trial.guarded.items()
        ]
        value = " + ".join(f"{weight:g} × {name}" for name, weight in trial.policy.value.items())
        rows += [row | limit | {"value": value} for limit in limits or [{}]]
    goals = Chart(
        title=f"Change in {objective.goal} (%), from the safest policy to the boldest",
        table="curve",
        x="policy",
        y=("goal_pct",),
        band=("goal_low", "goal_high"),
        guide="zero",
    )
    trade_off = Chart(
        title=f"Each guardrail against the change in {objective.goal} (%)",
        table="curve",
        x="goal_pct",
        y=("estimate", "limit"),
        band=("low", "high"),
        panels="guardrail",
    )
    finding = f"Tried {len(walked.tried)} policies, from the safest to the boldest."
    if objective.guardrails:
        finding += f" The log vouches for the guardrails of the first {walked.passed}."
    return Section(
        title="The trade-off",
        findings=[finding, "`--report` draws the curve, and `--json` lists each policy."],
        tables={"curve": pl.DataFrame(rows)},
        charts=[trade_off, goals] if objective.guardrails else [goals],
        details=frozenset({"curve"}),
    )


def _evidence_section(estimator: PositionBasedEstimator | None, notes: Sequence[str]) -> Section:
    if not estimator:
        return Section(title="Evidence", findings=list(notes))
    finding = (
        f"From {estimator.requests:,} lists of {estimator.units:,} users. Intervals are 90% and "
        "allow for one user's rows being alike, so each end is a one-sided 95% bound. They cannot "
        "show what a policy does to later visits."
    )
    attention = estimator.attention()
    chart = Chart(
        title="Attention by position, as the log shows it",
        table="attention",
        x="position",
        y=("attention",),
        series=("reward",),
    )
    has_positions = attention["position"].n_unique() > 1
    return Section(
        title="Evidence",
        findings=[finding, *notes],
        tables={"attention": attention} if has_positions else {},
        charts=[chart] if has_positions else [],
        details=frozenset({"attention"}),
    )
