"""The latest randomised rows, kept with the model."""

from collections import deque

import numpy as np
import torch
from torch import nn

from hedgerank.config.uplift import Uplift
from hedgerank.features.vocabulary import UNKNOWN
from hedgerank.logs.rows import Array, Rows, concat, count, take

_TYPES: dict[str, type] = {
    **dict.fromkeys(["slots", "tags", "day"], np.int32),
    **dict.fromkeys(["numbers", "rewards", "weight"], np.float32),
    **dict.fromkeys(["shown", "reserved"], np.bool_),
    "chance": np.float64,
}


class Window(nn.Module):
    """Holds at most `window_rows` rows, the newest. They are saved as buffers in main memory."""

    def __init__(self, uplift: Uplift) -> None:
        super().__init__()
        self.cap, self._parts, self._rows = uplift.window_rows, deque[Rows](), 0
        self._types = _TYPES | ({"unit": np.int64} if uplift.unit else {})
        self._types |= {"observed": np.float64} if uplift.observed else {}
        for name, kind in self._types.items():
            self.register_buffer(name, torch.from_numpy(np.zeros(0, kind)).clone())

    def add(self, rows: Rows) -> None:
        """Take in rows, and let the oldest go."""
        parts = self._opened()
        parts.append({name: rows[name].astype(kind) for name, kind in self._types.items()})
        self._rows += count(rows)
        while self._rows - count(parts[0]) >= self.cap:
            self._rows -= count(parts.popleft())

    def forget(self, slots: Array) -> None:
        """Make ids unknown whose slots now stand for others."""
        for part in self._opened():
            for name in ("slots", "tags"):
                part[name][np.isin(part[name], slots)] = UNKNOWN

    def close(self, first_day: int) -> Rows:
        """The rows from this day on. From here they are what is saved."""
        rows = take(concat(self._opened()), slice(-self.cap, None))
        if not (recent := rows["day"] >= first_day).all():
            rows = take(rows, recent)
        for name, column in rows.items():
            self.register_buffer(name, torch.from_numpy(column))
        self._parts.clear()
        return rows

    def _opened(self) -> deque[Rows]:
        if not self._parts:
            saved = {name: buffer.numpy() for name, buffer in self.named_buffers()}
            self._rows = count(saved)
            self._parts += [saved] if self._rows else []
        return self._parts
