"""Encoded rows: what the network and the signals read. A `Layout` says where each feature is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import Keys
from hedgerank.core.rows import Trial

LIST_SIZE = 32  # rows in each list of candidates that a model of events learns from


@dataclass(frozen=True, kw_only=True)
class FieldSlots(Columnar):
    """Each row's slots, which are its rows in the per-id tables. Slot 0 is unknown."""

    slots: Array  # [n, categorical features]
    tags: Array  # [n, tag features, width], padded with 0

    def gather(self, table: Array, fields: Sequence[int] | None) -> Array:
        """A per-id table's rows as [n, fields, width]. A tag field gives the mean over its tags."""
        slots, tags = self.of_fields(fields)
        if not tags.shape[1]:
            return table.take(slots, axis=0)
        rows = table.take(np.concatenate([slots, tags[:, :, 0]], axis=1), axis=0)
        _average_tags(table, np.ascontiguousarray(tags, np.int64), rows)
        return rows

    def of_fields(self, fields: Sequence[int] | None) -> tuple[Array, Array]:
        """The slots of some fields (None for all): those of categories, and those of tags."""
        if fields is None:
            return self.slots, self.tags
        chosen, first_tag = np.array(fields, np.int64), self.slots.shape[1]
        return (
            self.slots.take(chosen[chosen < first_tag], axis=1),
            self.tags.take(chosen[chosen >= first_tag] - first_tag, axis=1),
        )


def tag_shares(tags: Array) -> Array:
    """For [n, fields, width] slots of tags, 1 / the number of each row's tags in each field."""
    if not tags.size:
        return tags
    return 1 / np.maximum(1, np.count_nonzero(tags, axis=2, keepdims=True)).astype(np.float32)


@compiled
def _average_tags(table: Array, tags: Array, rows: Array) -> None:
    """Write the mean over each field's tags into the last fields of `rows`."""
    first_tag, width = rows.shape[1] - tags.shape[1], table.shape[1]
    for row in range(len(rows)):
        for field in range(tags.shape[1]):
            at, count = np.uint64(first_tag + field), 0
            for column in range(width):
                rows[row, at, column] = 0
            for place in range(tags.shape[2]):
                slot = np.uint64(tags[row, field, place])
                count += slot != 0
                for column in range(width if slot else 0):
                    rows[row, at, column] += table[slot, column]
            for column in range(width if count > 1 else 0):
                rows[row, at, column] /= count


@dataclass(frozen=True, kw_only=True)
class Batch(FieldSlots):
    """The inputs of the scoring graph."""

    numbers: Array  # [n, Layout.numbers]: scaled numbers, missing flags, vectors and history
    facts: Array  # [n, FACTS], unscaled; activity is 1 for high
    given: Array  # [n, tasks]: a team's own scores on the link scale, NaN where there is none
    position: Array  # [n]: 0 when left out, else 1 + the position, up to a limit
    # [n, tasks with a `link_sd`, parts]: the share of each part's prior variance that the
    # posteriors have explained. None if no task has a `link_sd`.
    explained: Array | None = None


@dataclass(frozen=True, kw_only=True)
class LabelledBatch(Batch):
    """Rows of a log, encoded for learning."""

    impression: Array  # [n]: whether the user saw the row
    labels: Array  # [n, tasks]: NaN where missing, and in a row that is no impression
    weight: Array  # [n], about 1 on average
    ids: Array  # [n, user and item]: their slots, 0 for a missing id
    time: Array | None = None
    request: Keys | None = None
    trial: Trial | None = None
    # [n, tasks]: in a correction, the label as it is now less the label as it was learned; else 0.
    label_changes: Array | None = None
    # [n]: what a row from the server shares with its later corrections. MISSING in other rows.
    row_key: Keys | None = None
    # [n], in a live model: whether the row read the state of the period's start, and so knew
    # nothing of the period's other outcomes. In any other model every row does.
    stale: Array | None = None
    # [n], if the rows are sampled lists: the log of the number of candidates that each stands for.
    log_size: Array | None = None

    def impressions(self) -> LabelledBatch:
        """The rows that the user saw."""
        return self if self.impression.all() else self.take(self.impression)
