"""`implicit`'s alternating least squares (Hu, Koren and Volinsky, 2008).

The items' factors stay frozen. A user's are solved anew for each request from all their earlier
events, so a new session and the latest click both count.
"""

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.peers.event_logs import CatalogueScorer, Histories


def fit(
    events: pl.DataFrame, *, factors: int = 64, regularisation: float = 30.0, alpha: float = 10.0
) -> Als:
    """Train. Of four settings tried on three logs' training rows, none beat these by over .002.

    A user's confidence in an item that they had n times is `alpha` × log₂(1 + n).
    """
    return Als(events, factors, regularisation, alpha)


class Als(CatalogueScorer):
    """The library's model, on one thread."""

    def __init__(
        self, events: pl.DataFrame, factors: int, regularisation: float, alpha: float
    ) -> None:
        super().__init__(events)
        self._model = AlternatingLeastSquares(
            factors, regularisation, alpha, num_threads=1, random_state=0
        )
        self._model.fit(self._confidence(self.training), show_progress=False)

    def scores(self, histories: Histories) -> NDArray[np.float32]:
        """See `CatalogueScorer`."""
        users = self._model.recalculate_user(np.arange(len(histories)), self._confidence(histories))
        return users @ self._model.item_factors.T

    def _confidence(self, histories: Histories) -> sparse.csr_matrix:
        counts = histories.counts(len(self.catalogue))
        counts.data = np.log2(1 + counts.data)
        return counts
