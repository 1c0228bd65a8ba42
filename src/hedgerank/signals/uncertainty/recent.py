"""The rows that thresholds are taken from, as a stand-in for the next period's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.logs.rows import Array, Rows, concat, count, take
from hedgerank.signals.base import View

_KEPT = 8192  # a period with fewer rows is topped up with the latest before it
_MOST = 32_768
_WHOLE = ("slots", "tags", "position")
_REAL = ("numbers", "facts", "given")


class Recent(nn.Module):
    """The latest encoded rows, with the information I that their ids had before their period.

    Tomorrow will bring new ids as today did, so an id that was new in its row stays unknown here.
    Every other I is grown by as much as the total has grown since, which matters in a young log.
    """

    def __init__(self, tables: Sequence[str]) -> None:
        """`tables` are the entries of `View.tables` that hold I."""
        super().__init__()
        self._seen = {f"seen{number}": name for number, name in enumerate(tables)}
        for name in (*_WHOLE, *_REAL, *self._seen):
            self.register_buffer(
                name, torch.zeros(0, dtype=torch.int64 if name in _WHOLE else None)
            )

    def rows(self) -> Rows:
        """The rows that were kept."""
        return {name: buffer.numpy() for name, buffer in self.named_buffers()}

    def add(self, sample: Rows, honest: View, growth: Mapping[str, float]) -> Rows:
        """Take in a period, which multiplied each table's total by `growth`. Returns the rows to
        calibrate on."""
        rows = {name: sample[name][:_MOST] for name in (*_WHOLE, *_REAL)}
        seen = {key: honest.tables[name][:_MOST].cpu().numpy() for key, name in self._seen.items()}
        if seen:
            known = np.concatenate(list(seen.values()), axis=2).any(axis=2)
            rows["slots"] = rows["slots"].copy()
            rows["slots"][:, : known.shape[1]] *= known
        rows |= seen
        if count(older := take(self.rows(), slice(max(0, _KEPT - count(rows))))):
            rows = concat([rows, older])
        rows |= {key: rows[key] * growth[name] for key, name in self._seen.items()}
        for name, column in rows.items():
            setattr(self, name, torch.tensor(column[:_KEPT]))
        return rows

    def forget(self, evicted: Array) -> None:
        """These slots will stand for other ids."""
        for name in ("slots", "tags"):
            slots = self.get_buffer(name).numpy()
            slots[np.isin(slots, evicted)] = 0

    def view(self, rows: Rows, through: Callable[[Rows], View]) -> View:
        """Such rows through the weights as they are now."""
        view = through(rows)
        seen: dict[str, Tensor] = {
            name: torch.from_numpy(rows[key]).to(view.links) for key, name in self._seen.items()
        }
        return replace(view, tables=view.tables | seen)
