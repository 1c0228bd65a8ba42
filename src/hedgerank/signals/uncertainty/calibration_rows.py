"""The rows that thresholds are taken from, as a stand-in for the next period's."""

import numpy as np

from hedgerank.core.arrays import Columns, count
from hedgerank.core.batches import LabelledBatch
from hedgerank.signals.base import View
from hedgerank.signals.window import Window

_KEPT = 8192  # a period with fewer rows is topped up with the latest before it
_MOST = 32_768
_TYPES: dict[str, type] = dict.fromkeys(("slots", "tags", "position"), np.int64)
_TYPES |= dict.fromkeys(("numbers", "facts", "given", "explained"), np.float32)


class CalibrationRows(Window):
    """The latest encoded rows, with the state as they read it."""

    def __init__(self) -> None:
        super().__init__(_KEPT, _TYPES)

    def take_in(self, sample: LabelledBatch, prequential: View) -> Columns:
        """Take in a period's sample. Returns the rows to calibrate on."""
        rows = {name: getattr(sample, name) for name in _TYPES}
        rows["explained"] = prequential.explained.cpu().numpy()
        self.add(rows := {name: column[:_MOST] for name, column in rows.items()})
        kept = self.read()
        return rows if count(rows) > count(kept) else kept
