"""EASE (Steck, 2019): a linear model from item to item, in closed form, over the whole catalogue.

With X the users' items as 0 or 1 and P = (XᵀX + λI)⁻¹, a user x gets the scores x − xP / diag(P).
A log with fewer users than items gives the same P from a smaller inverse, by Woodbury's identity.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import linalg, sparse

from benchmarks.peers.event_logs import CatalogueScorer, Histories


def fit(events: pl.DataFrame, *, regularisation: float = 30.0) -> Ease:
    """Train. The default was the best on artists held out of Last.fm's training rows."""
    return Ease(events, regularisation)


class Ease(CatalogueScorer):
    """Holds one square matrix, as wide as the users or the items, whichever are fewer."""

    def __init__(self, events: pl.DataFrame, regularisation: float) -> None:
        super().__init__(events)
        self._had = had = self.training.counts(len(self.catalogue)).sign()
        self._by_users = had.shape[0] < had.shape[1]
        if self._by_users:  # λP = I − Xᵀ(XXᵀ + λI)⁻¹X, and the scores do not depend on P's scale
            self._inverse = _ridge_inverse(had @ had.T, regularisation)
            self._diagonal = 1 - had.T.multiply(had.T @ self._inverse).sum(axis=1).A1
        else:
            self._inverse = _ridge_inverse(had.T @ had, regularisation)
            self._diagonal = self._inverse.diagonal()

    def scores(self, histories: Histories) -> NDArray[np.float32]:
        """See `CatalogueScorer`."""
        had = histories.counts(len(self.catalogue)).sign()
        if self._by_users:
            product = had.toarray() - (had @ self._had.T).toarray() @ self._inverse @ self._had
        else:
            product = had @ self._inverse
        return had.toarray() - product / self._diagonal


def _ridge_inverse(gram: sparse.csr_matrix, regularisation: float) -> NDArray[np.float32]:
    matrix = gram.toarray()
    matrix[np.diag_indices_from(matrix)] += regularisation
    return linalg.inv(matrix, overwrite_a=True, assume_a="pos")
