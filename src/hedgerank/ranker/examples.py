"""The rows of a log as the ranker learns them: impressions and corrections alike."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.batches import FieldSlots, LabelledBatch


@dataclass(frozen=True, kw_only=True)
class Examples(FieldSlots):
    """A task's gradient on the link scale is weight × (observed × prediction − label).

    An ordinary label is observed, and a missing one is 0 and not observed. `Corrections` says
    what the two hold where a part of the labels comes late.
    """

    numbers: Array  # [n, Layout.numbers]
    position: Array  # [n]
    labels: Array  # [n, tasks], never NaN
    observed: Array  # [n, tasks]
    weight: Array  # [n]

    @classmethod
    def of(cls, batch: LabelledBatch, tasks: Array) -> Self:
        """Every row of a batch, with the labels of the tasks in a mask."""
        observed = tasks & ~np.isnan(batch.labels)
        return cls(
            slots=batch.slots,
            tags=batch.tags,
            numbers=batch.numbers,
            position=batch.position,
            labels=np.where(observed, batch.labels, 0).astype(np.float32),
            observed=observed.astype(np.float32),
            weight=batch.weight,
        )


@dataclass(frozen=True, kw_only=True)
class ListExamples(Examples):
    """Whole lists of sampled candidates, one after another, which are learned by a softmax."""

    log_size: Array  # [n]: see `LabelledBatch`
