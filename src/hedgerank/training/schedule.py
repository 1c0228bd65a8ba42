"""Which rows are learned together, in what order, and in what steps."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from hedgerank.config import Config
from hedgerank.core.periods import days_of, merged, name_of, span_without_strays
from hedgerank.ranker.pace import Pace
from hedgerank.training.intake import FOLDS

_FEWEST_PERIODS = 8  # merging leaves a small log about this many


@dataclass(kw_only=True)
class Period:
    """What the loop learns in one round: a period of the log, several small ones, or a fold."""

    name: str
    rows: int
    parts: list[int]  # of the log's spool
    candidates: list[int] = field(default_factory=list)  # parts of the candidates' spool
    days: tuple[int, int] | None = None  # its first and last
    strays: int = 0  # rows dated far from all others
    next_day: int = 0  # on which the following period begins
    pace: Pace = field(default_factory=Pace)
    last: bool = False  # of its `fit` or `update`


def plan(
    config: Config,
    parts: Mapping[int, int],
    candidates: Mapping[int, int],
    *,
    learned: int,
    in_folds: bool,
    on_gpu: bool = False,
) -> list[Period]:
    """The periods for spooled parts with these sizes, after `learned` earlier rows."""
    parts = {part: rows for part, rows in parts.items() if rows}
    total = learned + sum(parts.values())
    if in_folds:
        periods = [
            Period(name=f"fold {part % FOLDS + 1}", rows=rows, parts=[part])
            for part, rows in parts.items()
        ]
    else:
        least = min(config.training.min_period_rows, max(1, total // _FEWEST_PERIODS))
        periods = _by_period(config, parts, least)
    if config.log.time and parts:
        _date(config, periods, parts)
    for period in periods:
        learned += period.rows
        period.pace = Pace.of(
            period.rows,
            learned=learned,
            total=total,
            batch_size=config.training.batch_size,
            on_gpu=on_gpu,
        )
        if config.log.of_events:
            period.pace = period.pace.for_lists(config.training.batch_size)
    periods = _with_candidates(periods, [part for part, rows in candidates.items() if rows])
    for period in periods[-1:]:
        period.last = True
    return periods


def _sizes(parts: Mapping[int, int]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for part, rows in parts.items():
        sizes[part // FOLDS] += rows
    return sizes


def _by_period(config: Config, parts: Mapping[int, int], least: int) -> list[Period]:
    sizes, periods = _sizes(parts), []
    for group in merged(sizes, least):
        ends = dict.fromkeys(name_of(number, config.log.period) for number in (group[0], group[-1]))
        periods.append(
            Period(
                name=" to ".join(ends) if config.log.time else "update",
                rows=sum(sizes[number] for number in group),
                parts=[p for n in group for p in range(n * FOLDS, (n + 1) * FOLDS) if p in parts],
            )
        )
    return periods


def _date(config: Config, periods: list[Period], parts: Mapping[int, int]) -> None:
    """A few rows dated far from all others are learned, but do not move the model's clock."""
    length = config.log.period
    earliest, latest = span_without_strays(_sizes(parts), length)
    for period in periods:
        numbers = [min(latest, max(earliest, part // FOLDS)) for part in period.parts]
        period.days = days_of(numbers[0], length)[0], days_of(numbers[-1], length)[1]
        period.next_day = days_of(numbers[-1] + 1, length)[0]
        period.strays = sum(parts[p] for p in period.parts if not earliest <= p // FOLDS <= latest)


def _with_candidates(periods: list[Period], parts: list[int]) -> list[Period]:
    """Give candidates to the period that holds their time, and those with no time to all."""
    if parts and not periods:
        return [Period(name="candidates", rows=0, parts=[], candidates=parts)]
    for part in parts:
        later = [s for s in periods if max(s.parts) // FOLDS >= part // FOLDS]
        for period in periods if part // FOLDS == 0 else later[:1] or periods[-1:]:
            period.candidates.append(part)
    return periods
