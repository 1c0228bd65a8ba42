"""Parsed rows: what a file, a frame, a request and the server's log all become.

Ids, categories and tags are 64-bit keys by now, numbers are float64, and times are epoch
milliseconds. The encoder turns these rows into a `Batch`.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.columnar import Columnar
from hedgerank.core.keys import MISSING, Keys, combine


@dataclass(frozen=True, kw_only=True)
class Rows(Columnar):
    """Rows to score."""

    # By column: keys, numbers, a matrix of tags' keys padded with MISSING, or a matrix of vectors.
    # What describes a user or an item may be left out, or be absent in some rows.
    features: Columns
    scores: Columns = field(default_factory=dict)  # a team's own predictions, by task
    extra: Columns = field(default_factory=dict)  # further columns, by the name they were asked for
    time: Array | None = None
    request_id: Keys | None = None  # as logged: to tell requests apart, use `requests`
    position: Array | None = None  # where it was shown; None leaves the position out

    def requests(self, user_column: str | None) -> Keys:
        """The key of each row's request, MISSING if it has no id.

        Ids may start again for each user, so the key is made of both.
        """
        if self.request_id is None:
            return np.full(len(self), MISSING)
        if user_column is None:
            return self.request_id
        keys = combine(self.features[user_column], self.request_id)
        return np.where(self.request_id == MISSING, MISSING, keys)

    def viewers(self, user_column: str | None) -> Keys:
        """The key of each row's user, or else of its request."""
        requests = self.requests(user_column)
        if user_column is None:
            return requests
        return np.where(self.features[user_column] == MISSING, requests, self.features[user_column])

    def lists(self, user_column: str | None) -> Keys:
        """The key of the list that each row is ranked in: its request, or else its user."""
        requests = self.requests(user_column)
        if user_column is None:
            return requests
        return np.where(requests == MISSING, self.features[user_column], requests)


@dataclass(frozen=True, kw_only=True)
class Trial(Columnar):
    """What a log says of rows that were shown or withheld at random."""

    shown: Array  # 1 or 0
    propensity: Array  # of being shown
    rewards: Columns  # by the names in [uplift]; NaN where missing
    unit: Keys | None = None  # what was randomised, if the config says
    group: Array | None = None  # the value of `by`, as bytes to print
    observed: Array | None = None  # an uplift that was measured elsewhere


@dataclass(frozen=True, kw_only=True)
class LoggedRows(Rows):
    """Rows of a log, with what came of them."""

    impression: Array  # whether the user saw the row; only then do its labels count
    labels: Columns  # by task; NaN where missing
    weight: Array | None = None
    trial: Trial | None = None
    served: Array | None = None  # whether it is from the server's log, so its values are a client's
    after: Array | None = None  # seconds from `time` until the outcome was complete
    item_ids: pl.DataFrame | None = None  # as they were given, for the catalogue
    # Only in corrections: rows that were learned before, and whose labels have changed since.
    # These are the labels as they were learned, by task. No correction is an `impression`.
    learned_labels: Columns = field(default_factory=dict)
