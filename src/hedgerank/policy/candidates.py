"""What a policy step sees."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hedgerank.core.arrays import Array
from hedgerank.core.links import Kind

Scores = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(kw_only=True)
class Candidates:
    """The candidates of one or more requests, part of the way through a policy."""

    columns: Mapping[str, Array]  # signals, numeric features, and the keys of categories and tags
    request: NDArray[np.int64]  # which request each candidate belongs to, counted from 0
    kinds: Mapping[str, Kind]  # of each task
    value: Mapping[str, float]  # the value model's weights
    score: Scores  # after the steps so far
    kept: Mask  # not dropped by a step so far

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.request)

    def places(self, by: Array, among: Mask) -> NDArray[np.int64]:
        """Each candidate's place within its request, from 0 for the highest `by`.

        Those not `among` come after all that are. Ties keep the order of the input.
        """
        order = np.lexsort((-by, ~among, self.request))
        places = np.empty(len(self), np.int64)
        places[order] = places_in_runs(self.request[order])
        return places


def places_in_runs(request: NDArray[np.int64]) -> NDArray[np.int64]:
    """0, 1, 2, … along sorted request numbers, starting again at each new request."""
    sizes = np.bincount(request)
    return np.arange(len(request)) - (np.cumsum(sizes) - sizes)[request]
