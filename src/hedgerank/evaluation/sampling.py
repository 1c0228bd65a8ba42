"""Bounded memory for a log of any size: all the rows of a share of its users."""

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import MISSING, Keys, uniform

MOST_ROWS = 5_000_000


class UserSample[Table: Columnar]:
    """Keeps the rows of a share of the users, and lowers the share as rows pile up.

    Args:
        most: How many rows it may hold; by default `MOST_ROWS`.
    """

    def __init__(self, most: int | None = None) -> None:
        self._most, self._share = most or MOST_ROWS, 1.0
        self._draws: list[Array] = []
        self.parts: list[Table] = []
        self.read = 0  # rows that were offered
        self.kept = 0

    def add(self, rows: Table, users: Keys | None) -> None:
        """Offer some rows. One with no user is sampled on its own."""
        units = np.arange(self.read, self.read + len(rows), dtype=np.uint64)
        self.read += len(rows)
        self._keep(
            rows, uniform(units if users is None else np.where(users == MISSING, units, users))
        )
        while self.kept > self._most:
            held = list(zip(self.parts, self._draws, strict=True))
            self._share *= 0.75
            self.parts, self._draws, self.kept = [], [], 0
            while held:
                self._keep(*held.pop(0))

    def table(self) -> Table:
        """The rows that are kept, in their order. Something must have been offered."""
        return self.parts[0].concat(self.parts)

    def _keep(self, rows: Table, draws: Array) -> None:
        if self._share < 1:
            rows, draws = rows.take(draws < self._share), draws[draws < self._share]
        self.parts.append(rows)
        self._draws.append(draws)
        self.kept += len(draws)
