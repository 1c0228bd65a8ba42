"""The checks on a feed: each day's rows are compared with earlier days, before any is learned."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.saved import SavedArrays
from hedgerank.features.encoder import Encoder
from hedgerank.features.strangers import is_learned
from hedgerank.training.checks.feed_limits import breach
from hedgerank.training.checks.id_faults import are_swapped, with_thousands_separator
from hedgerank.training.checks.id_sketch import IdSketch
from hedgerank.training.checks.prediction_interval import Estimate, PredictionInterval
from hedgerank.training.checks.summaries import FEWEST_ROWS, Day, Measure, Statistic

_DAYS_KEPT = 400  # so that what happens once a year has happened before
_SKETCHED_DAYS = 7
_COUNTERPARTS: dict[Measure, Measure] = {"rate": "served rate", "served rate": "rate"}
_NO_DAYS = np.zeros((0, len(Estimate._fields)))


class FeedHistory:
    """What the days that a model has learned looked like.

    Args:
        encoder: The model's, before it learns the new rows.
        saved: What `state` gave, or nothing to start with no days. It is not changed.
    """

    def __init__(self, encoder: Encoder, saved: SavedArrays) -> None:
        self._encoder, self._log = encoder, encoder.config.log
        self._precedents = saved.under("statistics")
        self._statistics = SavedArrays(self._precedents)
        self._sketches: dict[int, dict[str, IdSketch]] = {}  # by day and role
        for place, day in enumerate(saved.get("days", ())):
            ids = saved.under(f"ids/{place}")
            self._sketches[int(day)] = {
                role: IdSketch(ids[f"{role}/keys"], ids[f"{role}/counts"]) for role in self._log.ids
            }

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this history again."""
        days = sorted(self._sketches)
        sketches = {
            f"ids/{place}/{role}": vars(sketch)
            for place, day in enumerate(days)
            for role, sketch in self._sketches[day].items()
        }
        saved = SavedArrays.of({"statistics": self._statistics} | sketches)
        saved["days"] = np.array(days, np.int64)
        return saved

    def usually_returning(self) -> dict[str, float]:
        """For each role, the usual share of a day's ids that were seen in the days before."""
        histories = {r: self._history(Statistic("returning", "id", r)) for r in self._log.ids}
        return {
            role: round(PredictionInterval(history, 1, is_share=True).usual, 3)
            for role, history in histories.items()
            if len(history)
        }

    def fault(self, day: Day) -> str | None:
        """What is wrong with a day's rows, beyond chance and the spread between days, or None."""
        return next(self._faults(day), None)

    def add(self, day: Day) -> None:
        """Count a day's rows among the earlier ones from now on."""
        estimates = day.summary.estimates() | self._returning(day, count_learned=False)
        for statistic, estimate in estimates.items():
            history = np.vstack([self._history(statistic)[1 - _DAYS_KEPT :], estimate])
            self._statistics[statistic.path] = history
        earlier = self._sketches.get(number := day.number or 0)
        self._sketches[number] = {
            role: IdSketch.union([sketch, earlier[role]]) if earlier else sketch
            for role, sketch in day.summary.ids.items()
        }
        self._sketches = dict(sorted(self._sketches.items())[-_SKETCHED_DAYS:])

    def _faults(self, day: Day) -> Iterator[str]:
        """The more specific causes come first, since one fault often has several symptoms."""
        columns, ids = self._log.ids, day.summary.ids
        if are_swapped(ids, self._earlier_ids()):
            yield (
                f'"{columns["user"]}" holds what were items, and "{columns["item"]}" what were '
                "users: the two columns look swapped."
            )
        for role, sketch in ids.items():
            is_known = partial(is_learned, self._encoder, role)
            if example := with_thousands_separator(sketch.keys, is_known):
                yield f'ids in "{columns[role]}" have gained a thousands separator: {example}.'
        estimates = self._returning(day, count_learned=True) | day.summary.estimates()
        for statistic, now in estimates.items():
            if fault := self._breach(statistic, now, after_gap=self._is_after_gap(day)):
                yield fault

    def _breach(self, statistic: Statistic, now: Estimate, *, after_gap: bool) -> str | None:
        """The first rate from the server's log is compared with those from files, and vice versa.

        Then it may well be lower in the server's log, since feedback is still to come.
        """
        counterpart = _COUNTERPARTS.get(statistic.measure)
        is_first = not len(self._history(statistic))
        earlier = statistic._replace(measure=counterpart) if is_first and counterpart else statistic
        if not len(history := self._history(earlier)):
            return None
        if earlier != statistic:
            is_lower = now.mean < PredictionInterval(history, 1, is_share=True).usual
            if is_lower == (statistic.measure == "served rate"):
                return None
        precedents = self._precedents.get(earlier.path, _NO_DAYS)
        parser = self._encoder.parser
        return breach(parser, statistic, now, history, precedents, after_gap=after_gap)

    def _is_after_gap(self, day: Day) -> bool:
        number, period = day.number or 0, 7 if self._log.period == "week" else 1
        return number > max(self._sketches, default=number) + period + 1

    def _returning(self, day: Day, *, count_learned: bool) -> dict[Statistic, Estimate]:
        """The share of a day's distinct ids that were in the latest days.

        With `count_learned`, so do all the ids that the model knows, which spares a day on which
        lapsed users come back.
        """
        estimates, earlier = {}, self._earlier_ids()
        if day.number is not None and day.number < min(self._sketches, default=day.number):
            return {}  # very late rows belong among other ids
        for role, sketch in day.summary.ids.items():
            seen = np.zeros(0, bool)
            if earlier:
                keys = sketch.keys[sketch.keys <= earlier[role].reach]
                seen = earlier[role].holds(keys)
                seen |= count_learned and is_learned(self._encoder, role, keys)
            elif day.number is None:  # a first log with no days can only be compared with itself
                seen = sketch.counts > 1
            if (ids := len(seen)) >= FEWEST_ROWS:
                estimate = Estimate(float(seen.mean()), ids**-0.5, ids, ids, float(seen.std()))
                estimates[Statistic("returning", "id", role)] = estimate
        return estimates

    def _earlier_ids(self) -> dict[str, IdSketch]:
        days = list(self._sketches.values())
        return {r: IdSketch.union([day[r] for day in days]) for r in self._log.ids} if days else {}

    def _history(self, statistic: Statistic) -> Array:
        return self._statistics.get(statistic.path, _NO_DAYS)
