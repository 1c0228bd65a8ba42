"""The rows that thresholds are taken from, as a stand-in for the next period's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Columns, count
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.signals.base import View
from hedgerank.signals.window import Window

_KEPT = 8192  # a period with fewer rows is topped up with the latest before it
_MOST = 32_768
_WHOLE = ("slots", "tags", "position")
_REAL = ("numbers", "facts", "given")


class CalibrationRows(Window):
    """The latest encoded rows, with the information I that their ids had before their period.

    Tomorrow will bring new ids as today did, so an id that was new in its row stays unknown here.
    Every other I is grown by as much as the total has grown since, which matters in a young log.
    """

    def __init__(self, tables: Sequence[str]) -> None:
        """`tables` are the entries of `View.tables` that hold I."""
        seen = {f"seen{number}": name for number, name in enumerate(tables)}
        whole: dict[str, type] = dict.fromkeys(_WHOLE, np.int64)
        super().__init__(_KEPT, whole | dict.fromkeys([*_REAL, *seen], np.float32))
        self._seen = seen

    def take_in(
        self, sample: LabelledBatch, prequential: View, growth: Mapping[str, float]
    ) -> Columns:
        """Take in a period, which multiplied each table's total by `growth`. Returns the rows to
        calibrate on."""
        rows = {name: getattr(sample, name)[:_MOST] for name in (*_WHOLE, *_REAL)}
        seen = {
            key: prequential.tables[name][:_MOST].cpu().numpy() for key, name in self._seen.items()
        }
        if seen:
            known = np.concatenate(list(seen.values()), axis=2).any(axis=2)
            rows["slots"] = rows["slots"].copy()
            rows["slots"][:, : known.shape[1]] *= known
        rows |= {key: table.copy() for key, table in seen.items()}
        self.add(rows)
        for part in (rows, *self.parts()):
            for key, name in self._seen.items():
                part[key] *= growth[name]
        kept = self.read()
        return rows if count(rows) > count(kept) else kept

    def view(self, rows: Columns, through: Callable[[Batch], View]) -> View:
        """Such rows through the weights as they are now."""
        view = through(Batch(**{name: rows[name] for name in (*_WHOLE, *_REAL)}))
        seen: dict[str, Tensor] = {
            name: torch.from_numpy(rows[key]).to(view.links) for key, name in self._seen.items()
        }
        return replace(view, tables=view.tables | seen)
