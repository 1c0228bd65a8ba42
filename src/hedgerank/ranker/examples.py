"""The rows of a log as the ranker learns them: impressions and corrections alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.batches import FieldSlots, LabelledBatch


@dataclass(frozen=True, kw_only=True)
class Examples(FieldSlots):
    """A task's gradient on the link scale is weight × (observed × prediction − label).

    An ordinary label is observed, and a missing one is 0 and not observed. A correction is not
    observed either, and its label is the change. Its gradient is thus the old label less the new
    one whatever the prediction, and completes the gradient of the row that it corrects.
    """

    numbers: Array  # [n, Layout.numbers]
    position: Array  # [n]
    labels: Array  # [n, tasks], never NaN
    observed: Array  # [n, tasks]: 1 or 0
    weight: Array  # [n]

    @classmethod
    def of(cls, batch: LabelledBatch, tasks: Array) -> Self:
        """Every row of a batch, with the labels of the tasks in a mask."""
        observed = tasks & ~np.isnan(batch.labels)
        changes = 0 if batch.label_changes is None else tasks * batch.label_changes
        return cls(
            slots=batch.slots,
            tags=batch.tags,
            numbers=batch.numbers,
            position=batch.position,
            labels=np.where(observed, batch.labels, changes).astype(np.float32),
            observed=observed.astype(np.float32),
            weight=batch.weight,
        )

    def informative(self) -> Array:
        """Which rows have a label or a correction for some task."""
        return self.observed.any(axis=1) | self.labels.any(axis=1)


@dataclass(frozen=True, kw_only=True)
class ListExamples(Examples):
    """Whole lists of sampled candidates, one after another, which are learned by a softmax."""

    log_size: Array  # [n]: see `LabelledBatch`
