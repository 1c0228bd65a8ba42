"""The ingestion index: which rows a model has learned, without keeping them.

Rows have no identity, so each delivery (one source's rows in one period) leaves a count and an
order-independent digest, and each period a sketch: the smallest hashes of who saw what and when.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hedgerank.core.arrays import Array, Columns, fingerprints
from hedgerank.core.keys import Keys
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.parsing import CREATED, Parser

_SKETCH = 4096
_OLD_SKETCH = 256  # for all but the latest periods
_LATEST = 90
_ALL_BITS = (1 << 64) - 1


@dataclass
class Delivery:
    """Some rows of one period."""

    rows: int = 0
    digest: int = 0
    sketch: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))

    def __add__(self, other: Delivery) -> Delivery:
        sketch = np.sort(np.concatenate([self.sketch, other.sketch]))[:_SKETCH]
        return Delivery(self.rows + other.rows, (self.digest + other.digest) & _ALL_BITS, sketch)

    @property
    def reach(self) -> np.uint64:
        """The sketch holds every hash up to this one."""
        return np.uint64(_ALL_BITS) if len(self.sketch) == self.rows else self.sketch[-1]


def deliveries(parser: Parser, rows: Rows, periods: Array) -> Iterator[tuple[int, Delivery]]:
    """A chunk of a log, summed up by period."""
    hashed, ids = _hashed_columns(rows), list(parser.config.log.ids.values())
    own = [name for name in hashed if name in parser.types and name not in parser.described]
    telling = {name: hashed[name] for name in (ids if ids and rows.time is not None else own)}
    digests = fingerprints(hashed)
    if rows.time is not None:
        identities = timed_identities(telling, rows.time)
    else:
        identities = fingerprints(telling) if telling else digests
    for period, chosen in rows_by_period(periods):
        sketch = identities[chosen]
        if len(sketch) > _SKETCH:
            sketch = np.partition(sketch, _SKETCH)[:_SKETCH]
        yield period, Delivery(len(chosen), int(digests[chosen].sum()), np.sort(sketch))


def timed_identities(ids: Columns, time: Array) -> Keys:
    """The hashes of which sketches are made. Another export may have dropped the milliseconds."""
    return fingerprints(ids | {"@time": time // 1000 * 1000})


def rows_by_period(periods: Array) -> Iterator[tuple[int, Array]]:
    """Each period that occurs, with the indices of its rows."""
    order = np.argsort(periods, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(periods[order])) + 1):
        if len(chosen):
            yield int(periods[chosen[0]]), chosen


def _hashed_columns(rows: Rows) -> Columns:
    """All that a row says, less texts and vectors. The names salt the digests in saved models."""
    columns = {"@created" if name == CREATED else name: c for name, c in rows.features.items()}
    columns |= {f"@prediction.{task}": scores for task, scores in rows.scores.items()}
    optional: dict[str, Array | None] = {"@time": rows.time, "@position": rows.position}
    if isinstance(rows, LoggedRows):
        columns |= {f"@label.{task}": labels for task, labels in rows.labels.items()}
        optional |= {"@request": rows.request_id, "@weight": rows.weight}
        optional |= {"@impression": rows.impression}
        if trial := rows.trial:
            columns |= {f"@reward.{name}": rewards for name, rewards in trial.rewards.items()}
            optional |= {"@shown": trial.shown, "@propensity": trial.propensity}
            optional |= {"@unit": trial.unit, "@observed": trial.observed}
    columns |= {name: column for name, column in optional.items() if column is not None}
    return {name: column for name, column in columns.items() if column.dtype != np.float32}


class IngestionIndex:
    """The deliveries that a model has learned."""

    def __init__(self, saved: SavedArrays | None = None) -> None:
        self._known: set[tuple[int, int, int]] = set()  # period, rows, digest
        self._periods: defaultdict[int, Delivery] = defaultdict(Delivery)
        if saved:
            self._known = {(p, n, d & _ALL_BITS) for p, n, d in saved["deliveries"].tolist()}
            sketches = np.split(saved["sketches"], np.cumsum(saved["periods"][:, 3]))
            for (period, rows, digest, _), sketch in zip(
                saved["periods"].tolist(), sketches, strict=False
            ):
                self._periods[period] = Delivery(rows, digest & _ALL_BITS, sketch)

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this index again."""
        periods = sorted(self._periods.items())
        old = len(periods) - _LATEST
        sketches = [
            d.sketch[: _OLD_SKETCH if n < old else None] for n, (_, d) in enumerate(periods)
        ]
        totals = [
            (p, d.rows, d.digest, len(s)) for (p, d), s in zip(periods, sketches, strict=True)
        ]
        return SavedArrays(
            {
                "deliveries": _table(sorted(self._known), 3),
                "periods": _table(totals, 4),
                "sketches": np.concatenate([np.zeros(0, np.uint64), *sketches]),
            }
        )

    def __len__(self) -> int:
        return len(self._periods)

    def __contains__(self, period: int) -> bool:
        return period in self._periods

    def has(self, period: int, delivery: Delivery) -> bool:
        """Whether exactly these rows were learned, as one source's or as all of the period's."""
        total = self._periods.get(period, Delivery())
        summary = delivery.rows, delivery.digest
        return (period, *summary) in self._known or summary == (total.rows, total.digest)

    def overlap(self, period: int, delivery: Delivery) -> float:
        """The estimated share of these rows that were learned before, or of the learned ones that
        are here again, whichever is larger. 0 unless it is clearly more than chance."""
        if period not in self._periods:
            return 0.0
        learned = self._periods[period]
        reach = min(learned.reach, delivery.reach)
        old, times = np.unique(learned.sketch[learned.sketch <= reach], return_counts=True)
        new = np.unique(delivery.sketch[delivery.sketch <= reach])
        shared = len(np.intersect1d(old, new, assume_unique=True))
        if not shared:
            return 0.0
        # Different rows can look alike; repeats among the learned ones show how often they do.
        by_chance = 2 * np.mean(times > 1) * max(1, delivery.rows / learned.rows)
        share = shared / min(len(old), len(new))
        clear = shared >= min(3, len(new)) and share > 0.1 + 1.5 * by_chance
        return share if clear else 0.0

    def reach(self, period: int) -> np.uint64:
        """The largest identity that a learned period's sketch can vouch for."""
        return self._periods[period].reach

    def holds(self, period: int, identities: Keys) -> Array:
        """Which of these identities are in a learned period's sketch."""
        sketch = self._periods[period].sketch
        if not len(sketch):
            return np.zeros(len(identities), bool)
        return sketch.take(np.searchsorted(sketch, identities), mode="clip") == identities

    def add(self, period: int, delivery: Delivery) -> None:
        """Record a delivery as learned."""
        self._known.add((period, delivery.rows, delivery.digest))
        reach = min(self._periods[period].reach, delivery.reach)
        total = self._periods[period] + delivery
        total.sketch = total.sketch[total.sketch <= reach]
        self._periods[period] = total


def _table(rows: Sequence[tuple[int, ...]], width: int) -> Array:
    wrapped = [[value & _ALL_BITS for value in row] for row in rows]
    return np.array(wrapped, np.uint64).reshape(-1, width).view(np.int64)
