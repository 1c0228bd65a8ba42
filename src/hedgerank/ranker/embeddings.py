"""Per-id rows that are learned sparsely and stay outside the scoring graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Array, grown
from hedgerank.core.batches import FieldSlots
from hedgerank.core.compiled import compiled
from hedgerank.core.keys import UNKNOWN
from hedgerank.core.saved import SavedArrays
from hedgerank.ranker.group import ALONE, ProcessGroup


class SparseTable:
    """A row for each slot of the vocabulary, starting at zero, with row-wise Adagrad.

    It stays in main memory on any device: a step moves only the rows of its batch.
    """

    def __init__(
        self,
        width: int,
        fields: Sequence[int] | None = None,
        rate: float = 0.05,
        *,
        inertia: float = 0.3,
    ) -> None:
        """`fields` are the indices, ascending, of the fields that read it; None for all.

        `inertia` is where each row's sum of squared gradients starts. It keeps an id's first,
        faint gradient from moving it a whole step.
        """
        self._inertia = float(inertia)
        self.fields, self.rate = None if fields is None else list(fields), rate
        self.rows = np.zeros((1, width), np.float32)
        self._squares = np.zeros(1, np.float32)
        self._scratch = np.zeros(1, np.int32)

    def state(self, size: int) -> SavedArrays:
        """What `restore` needs."""
        return SavedArrays({"rows": self.rows[:size], "squares": self._squares[:size]})

    def restore(self, saved: SavedArrays) -> None:
        """Take on a copy of a saved state, with room for new ids."""
        room = len(saved["rows"]) + 1
        self.rows, self._squares = grown(saved["rows"], room), grown(saved["squares"], room)
        self._scratch = np.zeros(len(self.rows), np.int32)

    def resize(self, size: int, evicted: Array) -> None:
        """Follow the vocabulary."""
        self.rows, self._squares = grown(self.rows, size), grown(self._squares, size)
        self._scratch = grown(self._scratch, size)
        self.rows[evicted] = self._squares[evicted] = 0

    def read(self, batch: FieldSlots, device: torch.device | None = None) -> Tensor:
        """[n, fields, width], as the scorer will gather it."""
        return torch.from_numpy(batch.gather(self.rows, self.fields)).to(device)

    def step(
        self,
        batch: FieldSlots,
        gradient: Tensor,
        *,
        transform: Tensor | None = None,
        group: ProcessGroup = ALONE,
    ) -> None:
        """Descend the gradient of what `read` gave, of a loss that is a mean over the batch.

        Each field's gradients are first multiplied by its matrix in `transform`.
        """
        slots, tags = batch.of_fields(self.fields)
        unique, sums, fields = _sum_by_slot(
            np.ascontiguousarray(slots, np.int64),
            np.ascontiguousarray(tags, np.int64),
            gradient.cpu().contiguous().numpy(),
            self._scratch,
        )
        if transform is not None:
            _transform(sums, fields, transform.cpu().contiguous().numpy())
        sums *= len(gradient)
        if group.size > 1:
            pooled_slots, pooled = group.pool(unique, sums)
            unique, sums, _ = _sum_by_slot(
                pooled_slots.reshape(-1, 1),
                np.zeros((len(pooled), 0, 0), np.int64),
                np.ascontiguousarray(pooled[:, None]),
                self._scratch,
            )
        _adagrad(self.rows, self._squares, unique, sums, float(self.rate), self._inertia)


@compiled
def _sum_by_slot(
    slots: Array, tags: Array, gradient: Array, places: Array
) -> tuple[Array, Array, Array]:
    """The distinct known slots of a batch, each one's summed gradient, and each one's field.

    `places` has a zero for every slot, before and after. In between it holds 1 + the slot's place
    in the results.
    """
    (size, fields, width), first_tag = gradient.shape, slots.shape[1]
    room = min(len(places), slots.size + tags.size)
    unique, owners = np.empty(room, np.int64), np.empty(room, np.int64)
    sums, found = np.empty((room, width), np.float32), 0
    for row in range(size):
        for field in range(fields):
            values, share = 1, np.float32(1)
            if field >= first_tag:
                values, known = tags.shape[2], 0
                for index in range(values):
                    known += tags[row, field - first_tag, index] != UNKNOWN
                share = np.float32(1 / max(1, known))
            for index in range(values):
                slot = (
                    slots[row, field] if field < first_tag else tags[row, field - first_tag, index]
                )
                if slot == UNKNOWN:
                    continue
                if not places[slot]:
                    unique[found], owners[found] = slot, field
                    for column in range(width):
                        sums[found, column] = 0
                    places[slot] = found = found + 1
                place = np.uint32(places[slot] - 1)  # unsigned, so that it needs no wrapping
                for column in range(width):
                    sums[place, column] += share * gradient[row, field, column]
    for index in range(found):
        places[unique[index]] = 0
    return unique[:found], sums[:found], owners[:found]


@compiled
def _transform(sums: Array, fields: Array, matrices: Array) -> None:
    """Multiply each row of `sums` by its field's matrix, in place."""
    width = sums.shape[1]
    product = np.empty(width, np.float32)
    for place in range(len(sums)):
        field = np.uint32(fields[place])
        for column in range(width):
            total = np.float32(0)
            for inner in range(width):
                total += sums[place, inner] * matrices[field, inner, column]
            product[column] = total
        for column in range(width):
            sums[place, column] = product[column]


@compiled
def _adagrad(
    rows: Array, squares: Array, slots: Array, sums: Array, rate: float, inertia: float
) -> None:
    """Move each slot's row against its summed gradient."""
    width = rows.shape[1]
    for place in range(len(slots)):
        slot, total = np.uint32(slots[place]), np.float32(0)
        for column in range(width):
            total += sums[place, column] ** 2
        squares[slot] += total / width
        length = np.float32(rate / np.sqrt(squares[slot] + inertia))
        for column in range(width):
            rows[slot, column] -= length * sums[place, column]
