"""Outcomes that a replayed log has shown, but that are not yet known."""

from dataclasses import replace

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.state.outcomes import Outcomes


class WaitingOutcomes:
    """Runs that are each in the order of time. It never changes, so copies of a history share it.

    A run is touched only when some of it is due. In a log with dates alone a whole day waits, and
    a chunk must not cost more for that.

    Args:
        runs: Any that are empty are dropped.
    """

    def __init__(self, *runs: Outcomes) -> None:
        self._runs = [run for run in runs if len(run)]

    def split(self, time: int, new: Outcomes) -> tuple[Outcomes, WaitingOutcomes]:
        """Of these and some `new` ones: those that are known by a time, in order, and the rest."""
        due = [run for run in self._runs if run.time[0] <= time]
        untouched = [run for run in self._runs if run.time[0] > time]
        joined = Outcomes.concat([*due, new])
        order = np.argsort(joined.time, kind="stable")
        known, rest = np.split(order, [np.count_nonzero(joined.time <= time)])
        return joined.take(known), WaitingOutcomes(*untouched, joined.take(rest))

    def without_slots(self, evicted: Array) -> WaitingOutcomes:
        """The same outcomes, with the unknown slot in place of the evicted ones."""
        return WaitingOutcomes(
            *(replace(run, slots=run.slots * ~np.isin(run.slots, evicted)) for run in self._runs)
        )
