"""How far each statistic of a feed may move, and what it means if it moves further.

A day must be both far from the usual value and outside the prediction interval. The first spares
large logs, in which any small change is significant; the second spares small ones.
"""

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.features.parsing import Parser
from hedgerank.training.checks.prediction_interval import Estimate, PredictionInterval
from hedgerank.training.checks.summaries import Statistic

LARGEST_FACTOR = 2.5  # by which a number's size, or a label's odds, may change

_ASSUMED_SPREAD = 0.15  # between days: in log odds, log size, or standard deviations of the rows
_LARGEST_MOVE = {"label": 1.5, "score": 3.0}  # of a level, in standard deviations of the rows
_MANY_ROWS = 200  # too many to be blank by chance
_FEWEST_CLUSTERS = 5
_TYPICAL_DAYS = 7  # that say how the rows of a day differ from each other
_FAMILIAR = 0.2  # a share of returning ids that does not vanish by itself


def breach(
    parser: Parser,
    statistic: Statistic,
    now: Estimate,
    history: Array,
    precedents: Array,
    *,
    after_gap: bool,
) -> str | None:
    """A sentence on what is wrong, if a statistic is beyond its limit.

    Args:
        parser: The model's parser.
        statistic: What was measured.
        now: Its value on the day in question.
        history: Its values on earlier days.
        precedents: Those of them that earlier updates accepted.
        after_gap: Whether days are missing before this one, in which ids may have turned over.
    """
    typical = Estimate(*np.median(history[-_TYPICAL_DAYS:], axis=0))
    spread = _ASSUMED_SPREAD * (max(typical.deviation, 1e-9) if statistic.measure == "level" else 1)
    if statistic[:2] == ("magnitude", "feature"):
        spread *= 2  # counts and ages grow fast in a young log
    interval = PredictionInterval(history, spread, statistic.is_share)
    usual, name = interval.usual, statistic.name
    match statistic.measure:
        case "rate" | "served rate":
            fault = _rate(parser.config, name, now.mean, usual)
        case "magnitude":
            fault = _magnitude(statistic, now, usual, typical)
        case "level":
            fault = _level(statistic, now.mean, usual, typical.deviation)
        case "blank":
            fault = _blank(parser, statistic, now, usual)
        case "returning":
            fault = _returning(parser, name, now.mean, usual, after_gap=after_gap)
    return fault if fault and interval.excludes(now, precedents) else None


def _rate(config: Config, task: str, now: float, usual: float) -> str | None:
    odds, usual_odds = now * (1 - usual), usual * (1 - now)  # each times the other's denominator
    if odds > LARGEST_FACTOR * usual_odds:
        cause = "Rows in which it is 0 may have been lost"
    elif usual_odds > LARGEST_FACTOR * odds:
        cause = "Labels may have been lost"
    else:
        return None
    what = "a mean label" if config.kinds[task] == "binary" else "a share of labels above zero"
    if config.log.of_events:
        what, cause = "a share of the events", "One kind of event may have been lost"
    return (
        f'task "{task}" has {what} of {now:.3g}, where about {usual:.3g} is usual. {cause}, or '
        "the label may mean something else now."
    )


def _magnitude(statistic: Statistic, now: Estimate, usual: float, typical: Estimate) -> str | None:
    if abs(now.mean - usual) < np.log(LARGEST_FACTOR):
        return None
    if statistic.of == "feature" and not _has_moved_as_a_whole(now, typical):
        return None
    what = 'the label of task "{}"' if statistic.of == "label" else '"{}"'
    return (
        f"{what.format(statistic.name)} is typically {np.exp(now.mean):.3g}, where about "
        f"{np.exp(usual):.3g} is usual. It looks like a number in another unit."
    )


def _has_moved_as_a_whole(now: Estimate, typical: Estimate) -> bool:
    """Another unit leaves the spread of the logarithms as it was, and moves their range.

    A feature that a day's rows share, such as the day of the month, has no spread and may well
    jump. The hour in a night's traffic is low, but stays within its range.
    """
    keeps_spread = max(1e-3, typical.deviation / 2) < now.deviation < 2 * typical.deviation
    is_higher = now.mean > typical.mean
    leaves_range = now.highest > typical.highest if is_higher else now.lowest < typical.lowest
    return keeps_spread and leaves_range and now.clusters >= _FEWEST_CLUSTERS


def _level(statistic: Statistic, now: float, usual: float, deviation: float) -> str | None:
    if not deviation or abs(now - usual) < _LARGEST_MOVE[statistic.of] * deviation:
        return None
    if statistic.of == "score":
        return f'the logged score of task "{statistic.name}" is far from its usual level.'
    return (
        f'task "{statistic.name}" has a mean label of {now:.4g}, where about {usual:.4g} is '
        "usual. It may be on another scale now."
    )


def _blank(parser: Parser, statistic: Statistic, now: Estimate, usual: float) -> str | None:
    if now.rows < _MANY_ROWS or now.mean < 0.9 or usual > 0.5:
        return None
    if statistic.of == "label":
        return "no impression has a label." if now.mean > 0.999 else None
    return (
        f'"{parser.column(statistic.name)}" is blank in {now.mean:.0%} of the rows, where about '
        f"{usual:.0%} is usual."
    )


def _returning(
    parser: Parser, role: str, now: float, usual: float, *, after_gap: bool
) -> str | None:
    if usual < _FAMILIAR or now >= usual / (10 if after_gap else 2):
        return None
    return (
        f'{now:.0%} of the {role}s in "{parser.config.log.ids[role]}" were seen before, where '
        f"about {usual:.0%} is usual. Their ids may be spelt anew, or come from another column."
    )
