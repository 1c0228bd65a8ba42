"""The rows that thresholds are taken from, as a stand-in for the next period's."""

import numpy as np

from hedgerank.core.arrays import Columns, count
from hedgerank.core.batches import LabelledBatch
from hedgerank.signals.base import View
from hedgerank.signals.window import Window
from hedgerank.state.posterior_fields import PARTS

_KEPT = 8192  # a period with fewer rows is topped up with the latest before it
_MOST = 32_768
_OF_IDS = [PARTS.index("user"), PARTS.index("item")]
_TYPES: dict[str, type] = dict.fromkeys(("slots", "tags", "position"), np.int64)
_TYPES |= dict.fromkeys(("numbers", "facts", "given", "explained"), np.float32)


class CalibrationRows(Window):
    """The latest encoded rows, with the state as they read it.

    The next period will bring new ids as this one did, and will know the others better, which
    matters in a young log. So the evidence on each row's user and item grows as the log has since.
    """

    def __init__(self) -> None:
        super().__init__(_KEPT, _TYPES)

    def take_in(self, sample: LabelledBatch, prequential: View, growth: float) -> Columns:
        """Take in the sample of a period that multiplied the log's rows by `growth`. Returns the
        rows to calibrate on."""
        rows = {name: getattr(sample, name) for name in _TYPES}
        rows["explained"] = prequential.explained.cpu().numpy().copy()
        self.add(rows := {name: column[:_MOST] for name, column in rows.items()})
        for part in (rows, *self.parts()):
            if len(part["explained"]):
                shares = part["explained"][:, :, _OF_IDS]  # evidence is the odds of such a share
                part["explained"][:, :, _OF_IDS] = growth * shares / (1 + (growth - 1) * shares)
        kept = self.read()
        return rows if count(rows) > count(kept) else kept
