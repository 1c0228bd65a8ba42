"""Recognising learned rows that come again with other times.

An export in the wrong time zone moves every row by some hours, and two logs of the same
impressions disagree by some seconds. So a sample of the new rows is moved back by each such
offset, and looked up in the ingestion index.
"""

from dataclasses import dataclass, field

import numpy as np

from hedgerank.config.sections import Log
from hedgerank.core.arrays import Array
from hedgerank.core.periods import periods_of
from hedgerank.core.rows import Rows
from hedgerank.training.ingestion import IngestionIndex, rows_by_period, timed_identities

_MINUTE, _HOUR = 60_000, 3_600_000
_HOURS = np.array([*np.arange(0.5, 24, 0.5), 5.75])  # twice a zone's offset, if its sign was wrong
_ZONES = (np.concatenate([_HOURS, -_HOURS]) * _HOUR).astype(np.int64)
_CLOCKS = np.arange(-30, 31) * 1000
_OFFSETS = np.concatenate([_ZONES, _CLOCKS])
_WHOLE_HOURS = np.flatnonzero(_ZONES % _HOUR == 0)
_PERIODS_IN_A_DAY = {"hour": 24, "day": 1, "week": 1}

_FEWEST_SAMPLED, _SAMPLED_ONE_IN = 128, 32
_FEWEST_MATCHES = 5


def _no_counts() -> Array:
    return np.zeros(len(_OFFSETS), np.int64)


@dataclass
class ShiftCounts:
    """For each offset, how many rows the index could speak for, and how many of them it knew."""

    tested: Array = field(default_factory=_no_counts)
    matched: Array = field(default_factory=_no_counts)
    has_seconds: bool = False  # whether any time is finer than a minute

    def add(self, log: Log, index: IngestionIndex, period: int, rows: Rows, chosen: Array) -> None:
        """Look up a sample of the `chosen` rows, which all lie in one period."""
        day = _PERIODS_IN_A_DAY[log.period]
        near = [each for each in range(period - day, period + day + 1) if each in index]
        if not near or not log.ids or rows.time is None:
            return
        chosen = chosen[:: max(1, min(_SAMPLED_ONE_IN, len(chosen) // _FEWEST_SAMPLED))]
        self.has_seconds |= bool((rows.time[chosen] % _MINUTE).any())
        times = (rows.time[chosen] - _OFFSETS[:, None]).ravel()
        ids = {n: np.tile(rows.features[n][chosen], len(_OFFSETS)) for n in log.ids.values()}
        identities = timed_identities(ids, times)
        trials = np.flatnonzero(identities <= max(map(index.reach, near)))
        for learned, which in rows_by_period(periods_of(times[trials], log.period, log.timezone)):
            if learned in index:
                tested = trials[which][identities[trials[which]] <= index.reach(learned)]
                matched = tested[index.holds(learned, identities[tested])]
                self.tested += np.bincount(tested // len(chosen), minlength=len(_OFFSETS))
                self.matched += np.bincount(matched // len(chosen), minlength=len(_OFFSETS))

    def hours_off(self) -> float | None:
        """By how many hours the rows are later than learned ones that they repeat, if they do."""
        best = int(self.matched[: len(_ZONES)].argmax())
        tested, matched = self.tested[best], self.matched[best]
        # Where times are rounded, users who return to an item match at any whole number of hours.
        others = _WHOLE_HOURS[best != _WHOLE_HOURS]
        by_chance = tested * self.matched[others].sum() / max(1, self.tested[others].sum())
        is_clear = matched >= _FEWEST_MATCHES + by_chance + 5 * by_chance**0.5
        if is_clear and matched > (0.1 if self.has_seconds else 0.9) * tested:
            return float(_OFFSETS[best] / _HOUR)
        return None

    def are_seconds_off(self) -> bool:
        """Whether most rows repeat learned ones to within half a minute."""
        tested, matched = self.tested[len(_ZONES) :], self.matched[len(_ZONES) :]
        return bool(matched.sum() >= max(_FEWEST_MATCHES, tested.mean() / 2))
