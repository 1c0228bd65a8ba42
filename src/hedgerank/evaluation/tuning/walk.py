"""Testing the frontier's policies on the log's outcomes, and picking one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hedgerank.core.errors import RefusedError
from hedgerank.evaluation.tuning.trials import Trial, Trials
from hedgerank.policy.policy import Policy

_ERROR_RATE = 0.05  # of claiming a gain in the goal where there is none

_LOG_MORE = "Tune on a longer log, or raise `shuffle` in [serving]."


@dataclass(frozen=True, kw_only=True)
class Walk:
    """The policies that were tried, from the safest to the boldest, and what came of them."""

    tried: list[Trial] = field(default_factory=list)
    passed: int = 0  # so many of the first ones keep every guardrail
    pick: Trial | None = None
    why_none: str = ""


def walk(path: Sequence[Policy], trials: Trials) -> Walk:
    """Go along a path for as long as every guardrail holds, and pick the best policy so far.

    The policies beyond the first failure are tried only to draw the curve.
    """
    if not path:
        return Walk(why_none="By the model's own predictions, no other weights do better.")
    tried, refusal = list[Trial](), ""
    try:
        tried.extend(map(trials.of, path))
    except RefusedError as error:
        refusal = str(error)
    if not tried:
        return Walk(why_none=refusal)
    passed = next((index for index, trial in enumerate(tried) if trial.broken), len(tried))
    if not passed:
        why = f'The log cannot vouch for "{tried[0].broken[0]}" under even the safest change.'
        return Walk(tried=tried, why_none=f"{why} {_LOG_MORE} Or loosen that guardrail.")
    # The best of several is picked, so each one's gain is bounded at a share of the error rate.
    gains = [trials.least_gain(trial, _ERROR_RATE / passed) for trial in tried[:passed]]
    if not (max(gains) > 0 or trials.today.broken):
        why = "No policy that keeps the guardrails is clearly better."
        return Walk(tried=tried, passed=passed, why_none=f"{why} {_LOG_MORE}")
    return Walk(tried=tried, passed=passed, pick=tried[gains.index(max(gains))])
