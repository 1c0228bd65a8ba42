"""Learning from labels that arrive, or change, after their impression was learned.

A label is the sum of an early part, which was known when its row was learned, and a late part. If
a share c of a task's total comes early, then the early part has the mean c × prediction and the
late part (1 − c) × prediction, and each is learned as such:

- An impression from the server is `observed` with the share c.
- A correction is learned with the inputs that its row had then, beside a few other rows of that
  period, which stand for all that got no late label. Read afresh, the history would hold the row
  itself; and without those others, the network would learn that every old row is a positive.
"""

import math
from dataclasses import replace

import numpy as np

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.keys import MISSING, Keys
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker.correctable import CorrectableRows, KeptInputs
from hedgerank.ranker.examples import Examples
from hedgerank.ranker.pace import Pace

_DAY = 86_400_000
_MEMORY = 3 * _DAY  # over which the early share is judged
_CONTROLS = 4  # for each correction
_TINY = 1e-30


class Corrections:
    """Turns the server's impressions and corrections into examples."""

    def __init__(self, config: Config) -> None:
        self._is_real = np.array([kind == "real" for kind in config.kinds.values()])
        self._lifetime = (config.serving.late_days + 1) * _DAY
        self.restore(SavedArrays())

    def state(self) -> SavedArrays:
        """What `restore` needs."""
        if not self._totals.any():
            return SavedArrays()
        kept = SavedArrays.of({"kept": self._kept.state()})
        return SavedArrays(kept, totals=self._totals, clock=np.array([self._clock]))

    def restore(self, saved: SavedArrays) -> None:
        """Take on a saved state, which is not changed."""
        self._kept = CorrectableRows(saved.under("kept"))
        self._clock = float(saved["clock"][0]) if saved else 0.0
        # For each task, decayed sums over served rows: their weight, early labels and late changes.
        self._totals = saved["totals"] if saved else np.zeros((3, len(self._is_real)))

    def forget(self, evicted: Array) -> None:
        """These slots will stand for other ids from now on."""
        if len(evicted):
            self._kept.forget(evicted)

    def examples(
        self, batch: LabelledBatch, tasks: Array, pace: Pace
    ) -> tuple[Examples, Array | slice]:
        """The rows to learn from a chunk, and the places of its impressions among them.

        Args:
            batch: The chunk.
            tasks: A mask of those that the ranker learns.
            pace: Of the period.
        """
        rows, shown = Examples.of(batch, tasks), batch.impression
        impressions = rows if shown.all() else rows.take(shown)
        if batch.row_key is None:
            return impressions, slice(None)
        served, keys = batch.row_key[shown] != MISSING, batch.row_key
        changes = tasks * (0 if batch.label_changes is None else batch.label_changes)
        changes = np.broadcast_to(changes, rows.labels.shape)
        self._count(impressions.take(served), batch.weight @ changes, self._now(batch, pace))
        late = ~shown & (rows.observed.any(axis=1) | changes.any(axis=1))
        recalled = self._recalled(rows.take(late), changes[late], keys[late])
        self._keep(impressions.take(served), keys[shown][served])
        impressions = self._as_early(impressions, served)
        return _interleaved(impressions, recalled) if recalled else (impressions, slice(None))

    def _now(self, batch: LabelledBatch, pace: Pace) -> float:
        """The log's clock. Where there are no times, rows make it tick."""
        if batch.time is None:
            return self._clock + _MEMORY * np.count_nonzero(batch.impression) / pace.memory
        served = batch.row_key != MISSING
        return max(self._clock, float(batch.time.max(initial=0, where=served)))

    def _count(self, served: Examples, late: Array, now: float) -> None:
        sums = np.stack([served.weight @ served.observed, served.weight @ served.labels, late])
        self._totals = self._totals * math.exp((self._clock - now) / _MEMORY) + sums
        self._clock = now

    def _as_early(self, impressions: Examples, served: Array) -> Examples:
        """A real label has no share that comes late, so it gains the mean change instead."""
        weight, early, late = self._totals
        share = np.where(self._is_real | (early + late <= 0), 1, early / (early + late + _TINY))
        shift = np.where(self._is_real, late / (weight + _TINY), 0)
        observed, served = impressions.observed, served[:, None]
        return replace(
            impressions,
            labels=(impressions.labels + served * observed * shift).astype(np.float32),
            observed=np.where(served, observed * share, observed).astype(np.float32),
        )

    def _recalled(self, late: Examples, changes: Array, keys: Keys) -> Examples | None:
        """Each late row whose inputs are kept, and then its controls.

        A label that was missing is learned as any other. Of the changes, only gains are learned
        row by row; the rest count through the early share.
        """
        found, inputs = self._kept.find(keys, _CONTROLS)
        if not inputs:
            return None
        late, gains = late.take(found), changes[found].clip(0) * ~self._is_real
        weight, early, gained = self._totals
        mean = (early + gained) / (weight + _TINY)
        rows_per_gain = np.divide(1, mean, out=np.zeros_like(mean), where=mean > 0)
        labels, observed = np.zeros((2, len(late), 1 + _CONTROLS, len(mean)), np.float32)
        labels[:, 0], observed[:, 0] = late.labels + gains * (mean > 0), late.observed
        observed[:, 1:] = (gains * rows_per_gain / _CONTROLS)[:, None]
        return Examples(
            slots=inputs.slots.astype(late.slots.dtype),
            tags=inputs.tags.astype(late.tags.dtype),
            numbers=inputs.numbers.astype(np.float32),
            position=inputs.position.astype(late.position.dtype),
            labels=labels.reshape(len(inputs), -1),
            observed=observed.reshape(len(inputs), -1),
            weight=late.weight.repeat(1 + _CONTROLS),
        )

    def _keep(self, served: Examples, keys: Keys) -> None:
        inputs = KeptInputs(
            slots=served.slots.astype(np.int32),
            tags=served.tags.astype(np.int32),
            numbers=served.numbers.astype(np.float16),
            position=served.position.astype(np.int16),
            key=keys,
            time=np.full(len(keys), self._clock),
        )
        self._kept.add(inputs, since=self._clock - self._lifetime)


def _interleaved(impressions: Examples, recalled: Examples) -> tuple[Examples, Array]:
    """Both kinds of row, evenly mixed, and the places of the impressions."""
    parts = [impressions, recalled]
    progress = np.concatenate([(np.arange(len(part)) + 0.5) / max(1, len(part)) for part in parts])
    order = np.argsort(progress, kind="stable")
    return Examples.concat(parts).take(order), np.flatnonzero(order < len(impressions))
