"""`tune`: score a log once, trace the frontier from the predictions, and test it on outcomes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hedgerank.config.policy_file import read_policy_file
from hedgerank.config.serving import Serving
from hedgerank.core.errors import ConfigError, RefusedError
from hedgerank.core.results import Report
from hedgerank.core.schema import Settings, name_of
from hedgerank.evaluation.policies.candidates import logged_requests
from hedgerank.evaluation.policies.plan import Plan
from hedgerank.evaluation.policies.position_based import PositionBasedEstimator
from hedgerank.evaluation.policies.reranking import Places, RequestBlock, Reranker
from hedgerank.evaluation.policies.served import NoRequestsError
from hedgerank.evaluation.sampling import MOST_ROWS
from hedgerank.evaluation.tuning.frontier import trace
from hedgerank.evaluation.tuning.objective import Objective
from hedgerank.evaluation.tuning.policy_file import policy_file, write_policy_file
from hedgerank.evaluation.tuning.report import tuning_report
from hedgerank.evaluation.tuning.space import SearchSpace, check_fixed
from hedgerank.evaluation.tuning.trials import Forecaster, Trials
from hedgerank.evaluation.tuning.walk import Walk, walk
from hedgerank.policy.policy import Policy
from hedgerank.scoring.ranking import Decider
from hedgerank.scoring.scorer import Scorer


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `Model.tune` found.

    Attributes:
        policy: The policy to rank by: the pick if the log vouches for it, and else today's.
        changed: Whether that is the pick.
        pick: The best policy that keeps the guardrails, or None. From a log with no propensities,
            it is only worth a trial online.
        report: The verdict, the pick's lifts, and the trade-off curve.
        toml: The text of a policy file, with arms that set the pick against today's policy.
    """

    policy: Policy
    changed: bool
    pick: Policy | None
    report: Report
    toml: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy file, which `rank`, `evaluate` and `serve` take."""
        write_policy_file(self.toml, Path(path))


def tune(
    scorer: Scorer,
    log: Any,
    objective: Objective,
    plan: Plan,
    *,
    start: Settings | Policy | None,
    fixed: str | Sequence[str],
    threads: int,
) -> Tuning:
    """Find the policy that does best on a goal while the log vouches for every guardrail.

    Args:
        scorer: The model.
        log: Files or frames, or the server's logs.
        objective: The goal and the guardrails.
        plan: Says where the candidates and the propensities are.
        start: Today's policy, if it is not the model's own.
        fixed: Terms of the value, and steps such as "step1", to leave as they are.
        threads: How many threads score.
    """
    config, fixed = scorer.config, [fixed] if isinstance(fixed, str) else fixed
    policy, serving = _todays(scorer, start)
    today, plan = Decider(scorer, policy), plan.completed(config)
    deciders = [today, _reading(today, objective)]
    objective.check(config)
    check_fixed(fixed, today.policy, objective.metrics)
    requests = logged_requests(scorer, log, plan, deciders)
    reranker = Reranker(requests, deciders, top=plan.top, threads=threads)
    try:
        blocks = list(reranker.blocks(MOST_ROWS))
    except NoRequestsError as refusal:
        estimator, walked, notes = None, Walk(why_none=str(refusal)), []
    else:
        estimator, walked = _search(reranker, blocks, today, objective, fixed)
        notes = reranker.notes()
    pick = walked.pick.policy if walked.pick else None
    vouched = estimator is not None and not estimator.reorders
    title = f"Tuning the policy of model {scorer.snapshot.version}"
    return Tuning(
        policy=pick if pick and vouched else today.policy,
        changed=bool(pick and vouched),
        pick=pick,
        report=tuning_report(title, objective, today.policy, walked, estimator, notes),
        toml=policy_file(today.policy, pick, serving, vouched=vouched),
    )


def _search(
    reranker: Reranker,
    blocks: Sequence[RequestBlock],
    today: Decider,
    objective: Objective,
    fixed: Sequence[str],
) -> tuple[PositionBasedEstimator | None, Walk]:
    """The walk along the frontier, and its estimator unless the log can tell no policies apart."""
    places = Places.concat([block.places for block in blocks])
    try:
        reranker.require_sound(places)
        estimator = PositionBasedEstimator(places, today.scorer.config.kinds)
        trials = Trials(blocks, estimator, today, objective)
    except RefusedError as refusal:
        return None, Walk(why_none=str(refusal))
    sample = Forecaster(blocks, estimator, today, objective)
    space = SearchSpace(today.policy, objective.directions, fixed, sample.columns, sample.request)
    return estimator, walk(trace(space, sample, trials), trials)


def _todays(scorer: Scorer, start: Settings | Policy | None) -> tuple[Policy | None, Serving]:
    """Today's policy, or None for the model's own, and the server's settings."""
    if start is None or isinstance(start, Policy):
        return start, scorer.config.serving
    tables, where = read_policy_file(start), name_of(start, "policy")
    serving = scorer.config.serving
    if "serving" in tables:
        serving = Serving.parse(tables["serving"], f"{where}, [serving]")
    return Policy.parse(tables["policy"], where) if "policy" in tables else None, serving


def _reading(today: Decider, objective: Objective) -> Decider:
    """Today's policy with each metric in its value, as the pick may have."""
    value = today.policy.value | dict.fromkeys(objective.metrics, 1.0)
    try:
        return Decider(today.scorer, today.policy.model_copy(update={"value": value}))
    except ConfigError as error:
        cause = str(error).removeprefix("policy").lstrip(":, ")
        raise ConfigError(f"The goal or a guardrail: {cause}") from None
