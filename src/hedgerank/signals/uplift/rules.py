"""The threshold rule that a config names, set on rows that its estimates have not learned."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, cast

import numpy as np

from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, Columns
from hedgerank.signals.uplift.arguments import Groups
from hedgerank.signals.uplift.baselines import average_reward
from hedgerank.signals.uplift.certificate import certify, threshold_below
from hedgerank.signals.uplift.conformal import Variant, coco
from hedgerank.signals.uplift.evidence import Evidence
from hedgerank.signals.uplift.trials import evidence_arguments, total_reward


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """What the models say of some rows."""

    uplift: Array
    if_shown: Array
    models: Array  # [n, models]: each one's uplift


@dataclass(frozen=True, kw_only=True)
class FittedRule:
    """For each group a `threshold`, the `reason` if it is -inf, and what else the rule knows."""

    groups: dict[int, dict[str, Any]]
    ceilings: dict[Any, float] = field(default_factory=dict)  # by item, for a capped rule


def certified_rule(
    uplift: Uplift,
    trial: Columns,
    groups: Array,
    *,
    out_of_fold: tuple[Array, Array],
    final: Array,
    tests: int,
) -> FittedRule:
    """Certify a share of each group's rows, and find the final estimates' threshold for it.

    Args:
        uplift: The config.
        trial: The rows.
        groups: Their groups.
        out_of_fold: Their uplift and their reward if shown, by models that did not learn them.
        final: Their uplift by the model that will be used.
        tests: How many refreshes the window's days have had, with this one. The nth spends
            alpha / (n(n + 1)), so all those within any one window spend less than alpha.
    """
    alpha = uplift.alpha / (tests * (tests + 1))
    arguments = evidence_arguments(uplift, trial, *out_of_fold)
    verdicts = certify(out_of_fold[0], groups=groups, alpha=alpha, **arguments).verdicts
    by_group = {}
    for group, rows in Groups.of(groups, len(groups)).members().items():
        found = by_group[cast("int", group)] = asdict(verdicts[group])
        if share := found["share"]:
            found["threshold"] = threshold = threshold_below(np.sort(final[rows]), share)
            found["share"] = float(np.mean(final[rows] < threshold))
    return FittedRule(groups=by_group)


def set_rule(
    uplift: Uplift, trial: Columns, estimates: Estimates, groups: Array, items: Array | None
) -> FittedRule:
    """Under any rule, a group that lacks an arm or has no reward is never suppressed."""
    arguments = evidence_arguments(uplift, trial, estimates.uplift, estimates.if_shown)
    members = cast("dict[int, Array]", Groups.of(groups, len(groups)).members())
    ceilings = {}
    if uplift.rule == "zero":
        found = dict.fromkeys(members, (0.0, None))
    elif uplift.rule == "average":
        rule = average_reward(
            estimates.if_shown,
            reward=total_reward(uplift, trial),
            shown=trial["shown"],
            groups=groups,
            items=items,
            cap=uplift.cap,
        )
        found, ceilings = {g: (rule.by_group[g], None) for g in members}, dict(rule.by_item)
    else:
        found = _conformal(uplift, trial, estimates, groups, members)

    evidence, by_group = Evidence.of(**arguments), {}
    for group, rows in members.items():
        threshold, reason = found[group]
        if lack := evidence.lack(rows):
            threshold, reason = -math.inf, lack
        elif threshold == -math.inf:
            reason = reason or "The group has too few rows for this rule."
        by_group[group] = {"rows": len(rows), "threshold": threshold, "reason": reason}
    return FittedRule(groups=by_group, ceilings=ceilings)


def _conformal(
    uplift: Uplift, trial: Columns, estimates: Estimates, groups: Array, members: dict[int, Array]
) -> dict[int, tuple[float, Any]]:
    """CoCo-M pools the groups; the others are calibrated in each. CoCo-F gives its quantile."""
    variant = cast("Variant", uplift.rule.removeprefix("coco-").capitalize())
    scores = estimates.models if uplift.scales_by_row else estimates.uplift
    observed = trial.get("observed")
    found: dict[int, tuple[float, Any]] = {}
    pools = [(list(members), np.arange(len(groups)))]
    if variant[0] != "M":
        pools = [([group], rows) for group, rows in members.items()]
    for served, pool in pools:
        rows = pool if observed is None else pool[~np.isnan(observed[pool])]
        rule = coco(
            scores[rows],
            variant=variant,
            alpha=uplift.alpha,
            observed=None if observed is None else observed[rows],
            groups=groups[rows],
            mirror=uplift.mirror,
            prediction=uplift.prediction,
            centre=uplift.centre,
        )
        thresholds = rule.by_group if variant[0] == "M" else dict.fromkeys(served, rule.quantile)
        found |= {group: (thresholds.get(group, -math.inf), rule.reason) for group in served}
    return found
