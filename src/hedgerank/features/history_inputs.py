"""The part of a batch that comes from the history and the calendar."""

import math
from typing import NamedTuple

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.compiled import compiled
from hedgerank.core.periods import local_days
from hedgerank.core.rows import Rows
from hedgerank.features.layout import FACTS, Layout
from hedgerank.features.parsing import CREATED
from hedgerank.state.activity import is_highly_active
from hedgerank.state.calendar import Calendar
from hedgerank.state.filtering import NOWHERE
from hedgerank.state.history import Readings
from hedgerank.state.posterior_fields import PARTS

AGE_GAIN = 0.3  # the network reads this times log(1 + an item's age in days)
# One impression explains about 1% of the variance of a user × item: too faint an input to learn
# from, though people seldom click what they have ignored. So a share s is read as
# log(1 + this × s) / 2.
REPEAT_GAIN = 100

_ACTIVE_DAYS, _VIEWS, _AGE, _ACTIVITY = range(len(FACTS))


class _Places(NamedTuple):
    """Columns of a batch's numbers, or `NOWHERE` for one that the model does not read."""

    first_counter: int
    active_days: int
    age: int
    activity: int
    first_posterior: int
    posteriors: int  # how many there are
    repeats: int
    item: int  # among the counted keys


class HistoryInputs:
    """Writes them in one compiled pass, since a request pays for each NumPy call.

    Args:
        config: The model's.
        layout: Of its batches.
        calendar: Its users' active days and its items' first days.
    """

    def __init__(self, config: Config, layout: Layout, calendar: Calendar) -> None:
        self._config, self._calendar = config, calendar
        self._ids = {role: column for column, role in enumerate(config.log.ids)}
        of_history = {n.name: at for at, n in enumerate(layout.numbers) if n.history}
        posteriors = layout.posteriors.outputs if layout.posteriors else 0
        self._places = _Places(
            first_counter=min(of_history.values(), default=0),
            active_days=of_history.get("user.active_days", NOWHERE),
            age=of_history.get("item.age", NOWHERE),
            activity=of_history.get("activity", NOWHERE),
            first_posterior=len(layout.numbers) - layout.from_events - posteriors,
            posteriors=posteriors,
            repeats=NOWHERE if layout.repeats is None else layout.repeats,
            item=self._ids.get("item", NOWHERE),
        )

    def write(
        self, rows: Rows, slots: Array, readings: Readings, today: int, numbers: Array
    ) -> Array:
        """Fill in a batch's `numbers`, and return its facts.

        Args:
            rows: Complete rows.
            slots: Of their categorical features.
            readings: What the history says of them.
            today: The day as of which activity and age count.
            numbers: The batch's.
        """
        config, calendar, size = self._config, self._calendar, len(numbers)
        if "activity" in config.facts:
            days = calendar.active_days(slots[:, self._ids["user"]], today)
            covered = calendar.days_covered(today)
            is_high = is_highly_active(days, covered, config.activity)
        else:
            days, covered, is_high = np.zeros(size, np.int64), 1, np.zeros(size, bool)
        ages = self._ages(rows, slots, today)
        facts = np.empty((size, len(FACTS)), np.float32)
        _write(self._places, *readings, days, covered, is_high, ages, numbers, facts)
        return facts

    def explained(self, readings: Readings) -> Array | None:
        """`Batch.explained`, which follows the ranker's inputs among what the posteriors give."""
        shares = readings.posteriors[:, self._places.posteriors :]
        return shares.reshape(len(shares), -1, len(PARTS)).copy() if shares.size else None

    def _ages(self, rows: Rows, slots: Array, today: int) -> Array:
        if "item.age" not in self._config.facts:
            return np.zeros(len(slots), np.int32)
        ages = self._calendar.age(slots[:, self._ids["item"]], today)
        if (created := rows.features.get(CREATED)) is None:
            return ages
        known = np.isfinite(created)
        days = local_days(np.where(known, created, 0).astype(np.int64), self._config.log.timezone)
        return np.where(known, np.maximum(0, today - days), ages).astype(np.int32)


@compiled
def _write(
    places: _Places,
    counters: Array,
    views: Array,
    posteriors: Array,
    days: Array,
    covered: int,
    is_high: Array,
    ages: Array,
    numbers: Array,
    facts: Array,
) -> None:
    for row in range(len(numbers)):
        facts[row, _ACTIVE_DAYS], facts[row, _ACTIVITY] = days[row], is_high[row]
        facts[row, _VIEWS] = views[row, places.item] if places.item != NOWHERE else 0
        facts[row, _AGE] = ages[row]
        at = places.first_counter
        for measure in range(counters.shape[1]):
            for key in range(counters.shape[2]):
                numbers[row, at], at = counters[row, measure, key], at + 1
        if places.active_days != NOWHERE:
            numbers[row, places.active_days] = days[row] / covered
        if places.activity != NOWHERE:
            numbers[row, places.activity] = is_high[row]
        if places.age != NOWHERE:
            numbers[row, places.age] = AGE_GAIN * math.log(1 + ages[row])
        for output in range(places.posteriors):
            numbers[row, np.uint64(places.first_posterior + output)] = posteriors[row, output]
        if places.repeats != NOWHERE:
            share = numbers[row, places.repeats]
            numbers[row, places.repeats] = math.log1p(REPEAT_GAIN * share) / 2
