"""Cheap summaries of a log's rows, by which one day is compared with earlier ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from hedgerank.core.arrays import Array, is_absent
from hedgerank.core.keys import MISSING
from hedgerank.core.links import to_link
from hedgerank.core.periods import name_of
from hedgerank.core.rows import LoggedRows
from hedgerank.features.attributes import is_missing
from hedgerank.features.parsing import Parser
from hedgerank.training.checks.id_sketch import IdSketch
from hedgerank.training.checks.prediction_interval import Estimate
from hedgerank.training.ingestion import rows_by_period

FEWEST_ROWS = 10  # of which a statistic is taken

_CLUSTERS = 32  # users are hashed into so many groups, whose spread gives the standard error
_SAMPLED_ROWS = 1024  # of a chunk's rows in a period; rates use all, since labels can be rare
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples sample evenly, and in step with no page's length
_LARGEST = 1e100

type Measure = Literal[
    "returning",  # the share of distinct ids that were seen in the days before
    "blank",  # the share of rows with no value
    "magnitude",  # the mean logarithm of the size of the values that are not 0
    "level",  # the mean; for a logged score, on the link scale
    "rate",  # the share of labels that are not 0
    "served rate",  # the same in the server's log, where some feedback is still to come
]


class Statistic(NamedTuple):
    """Something that is measured on each day."""

    measure: Measure
    of: Literal["label", "score", "feature", "id"]
    name: str  # of the task, the feature or the role; empty for all labels together

    @property
    def is_share(self) -> bool:
        """Whether it is a share of the rows or ids."""
        return self.measure not in ("magnitude", "level")

    @property
    def path(self) -> str:
        """The name under which its history is saved."""
        return "/".join(self)


@dataclass(frozen=True)
class RowSummary:
    """The statistics of some rows, and a sample of their users and items. Summaries add up."""

    statistics: list[Statistic]
    # For each statistic: the weight of its rows in each cluster, the weighted sum of their values
    # in each cluster, the weighted sum of all their squares, and their number.
    sums: Array
    ranges: Array  # for each statistic, the lowest value negated, and the highest
    weight: float  # of all the rows
    ids: dict[str, IdSketch]  # by role

    def __add__(self, other: Self) -> Self:
        ids = {role: IdSketch.union([own, other.ids[role]]) for role, own in self.ids.items()}
        sums, ranges = self.sums + other.sums, np.maximum(self.ranges, other.ranges)
        return type(self)(self.statistics, sums, ranges, self.weight + other.weight, ids)

    def estimates(self) -> dict[Statistic, Estimate]:
        """The statistics that rest on enough rows.

        A feature that most rows leave out is passed over: its values are a few clients' overrides.
        """
        sums = dict(zip(self.statistics, self.sums, strict=True))
        overridden = {
            statistic.name
            for statistic, own in sums.items()
            if statistic[:2] == ("blank", "feature") and own[:_CLUSTERS].sum() < self.weight / 2
        }
        return {
            statistic: _estimate(own, extremes, is_share=statistic.is_share)
            for (statistic, own), extremes in zip(sums.items(), self.ranges, strict=True)
            if own[-1] >= FEWEST_ROWS
            and not (statistic.of == "feature" and statistic.name in overridden)
        }


class Day(NamedTuple):
    """The new rows of one day, or of one week, or all those of a log with no times."""

    number: int | None  # since 1970
    summary: RowSummary

    @property
    def when(self) -> str:
        """How to refer to it in a message."""
        return "in the new rows" if self.number is None else f"on {name_of(self.number, 'day')}"


def summarise(
    parser: Parser, rows: LoggedRows, periods: Array, *, is_served: bool
) -> Iterator[tuple[int, RowSummary]]:
    """Each period of a chunk, with the summary of its rows.

    Args:
        parser: The model's parser.
        rows: The chunk.
        periods: The period of each row.
        is_served: Whether the rows are from the server's log.
    """
    log, members = parser.config.log, dict(rows_by_period(periods))
    cells = _clusters(rows, log.user)
    for place, chosen in enumerate(members.values()):
        cells[chosen] += place * _CLUSTERS
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    samples = [_evenly_sampled(chosen) for chosen in members.values()]
    stands_for = [len(whole) / len(s) for whole, s in zip(members.values(), samples, strict=True)]
    sample = np.concatenate(samples)
    sample_weight = weight[sample] * np.repeat(stands_for, list(map(len, samples)))

    statistics = list(_statistics(parser))
    sums = np.zeros((len(members), len(statistics), 2 * _CLUSTERS + 2))
    ranges = np.full((len(members), len(statistics), 2), -np.inf)
    starts = np.cumsum([0, *map(len, samples[:-1])])
    sampled_rows, unused_rate = rows.take(sample), "rate" if is_served else "served rate"
    for column, statistic in enumerate(statistics):
        if statistic.measure not in ("rate", "served rate"):
            values = _values(parser, statistic, sampled_rows)
            _add_up(values, sample_weight, cells[sample], sums[:, column])
            highest = np.fmax.reduceat(np.column_stack([-values, values]), starts)
            ranges[:, column] = np.fmax(highest, -np.inf)
        elif statistic.measure != unused_rate:
            _add_up(np.sign(_labels(rows, statistic.name)), weight, cells, sums[:, column])
    for place, (period, chosen) in enumerate(members.items()):
        ids = {role: IdSketch.of(rows.features[name][chosen]) for role, name in log.ids.items()}
        total = float(weight[chosen].sum())
        yield period, RowSummary(statistics, sums[place].copy(), ranges[place].copy(), total, ids)


def _statistics(parser: Parser) -> Iterator[Statistic]:
    """All that is measured of a model's rows, with causes before the symptoms that they have."""
    labelled = {name: task.kind for name, task in parser.config.tasks.items() if task.label}
    if labelled:
        yield Statistic("blank", "label", "")
    for name, kind in parser.types.items():
        yield Statistic("blank", "feature", name)
        if kind == "number":
            yield Statistic("magnitude", "feature", name)
    for column in parser.predictions:
        yield Statistic("level", "score", column.name)
    for name, label_kind in labelled.items():
        if label_kind != "binary":
            yield Statistic("magnitude", "label", name)
            yield Statistic("level", "label", name)
        if label_kind != "real":
            yield Statistic("rate", "label", name)
            yield Statistic("served rate", "label", name)


def _values(parser: Parser, statistic: Statistic, rows: LoggedRows) -> Array:
    """What a statistic is the mean of. It is NaN in the rows that do not count."""
    match statistic:
        case Statistic("blank", "label"):
            has_none = np.isnan(list(rows.labels.values())).all(axis=0)
            return np.where(rows.impression, has_none, np.nan)
        case Statistic("magnitude", "label", task):
            return _log_size(_labels(rows, task))
        case Statistic("level", "label", task):
            return _labels(rows, task).clip(-_LARGEST, _LARGEST)
        case Statistic("level", "score", name):
            settings, scores = parser.config.tasks[name], rows.scores[name]
            links = to_link(settings.kind, scores) if settings.scale == "mean" else scores
            return links.clip(-_LARGEST, _LARGEST)
        case Statistic(measure, "feature", name) if name in rows.features:
            column = rows.features[name]
            values = is_missing(column) if measure == "blank" else _log_size(column)
            return np.where(is_absent(column), np.nan, values)
    return np.full(len(rows), np.nan)


def _labels(rows: LoggedRows, task: str) -> Array:
    return np.where(rows.impression, rows.labels[task], np.nan)


def _log_size(values: Array) -> Array:
    return np.log(np.where(values == 0, np.nan, np.abs(values)))


def _clusters(rows: LoggedRows, user_column: str | None) -> Array:
    """The cluster of each row. A user's rows share one."""
    units = np.arange(len(rows))
    if user_column:
        users = rows.features[user_column]
        units = np.where(users == MISSING, units, users.view(np.int64))
    return units & (_CLUSTERS - 1)


def _evenly_sampled(indices: Array) -> Array:
    if len(indices) <= _SAMPLED_ROWS:
        return indices
    places = np.arange(_SAMPLED_ROWS) * _GOLDEN_RATIO % 1 * len(indices)
    return indices[np.sort(places.astype(np.int64))]


def _add_up(values: Array, weight: Array, cells: Array, sums: Array) -> None:
    """Fill in one statistic's `sums` for each period. A cell is a cluster in a period."""
    if not (counts := ~np.isnan(values) & (weight > 0)).all():
        values, weight, cells = values[counts], weight[counts], cells[counts]

    def by_cell(amounts: Array | None) -> Array:
        return np.bincount(cells, amounts, len(sums) * _CLUSTERS).reshape(len(sums), _CLUSTERS)

    weighted = weight * values
    sums[:, :_CLUSTERS], sums[:, _CLUSTERS:-2] = by_cell(weight), by_cell(weighted)
    sums[:, -2], sums[:, -1] = by_cell(weighted * values).sum(axis=1), by_cell(None).sum(axis=1)


def _estimate(sums: Array, extremes: Array, *, is_share: bool) -> Estimate:
    """The mean, with an error that allows for each user's rows being alike."""
    weights, totals, (squares, rows) = sums[:_CLUSTERS], sums[_CLUSTERS:-2], sums[-2:]
    weight = weights.sum()
    mean = totals.sum() / weight
    deviation = max(0, squares / weight - mean**2) ** 0.5
    # How far the mean would move without each cluster: a jackknife, so that one heavy user shows.
    moves = (totals - mean * weights) / np.maximum(weight - weights, 1e-6 * weight)
    error = max((moves @ moves) ** 0.5, deviation / rows**0.5)
    if is_share:
        error = error / deviation if deviation > 1e-6 else rows**-0.5
    clusters = int(np.count_nonzero(weights))
    return Estimate(mean, error, rows, clusters, deviation, -extremes[0], extremes[1])
