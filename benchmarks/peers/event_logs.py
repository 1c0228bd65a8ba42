"""What the peers that recommend from a log of events share.

Each has ``fit(events)``, which takes a frame with the columns ``user``, ``item`` and ``time`` (an
integer), and gives a `Recommender`. A log with no times has 0 for its events and 1 for requests.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

Integers = NDArray[np.int64]

_RARE_REPEATS = 0.02  # if fewer of the training events are repeats, no item is recommended twice
_BLOCK_REQUESTS = 512


class Recommender(Protocol):
    """A trained peer."""

    def recommend(self, events: pl.DataFrame, requests: pl.DataFrame, top: int) -> list[list[Any]]:
        """The best items for each request, best first.

        Args:
            events: The whole log. A request knows only the events that are strictly earlier.
            requests: The ``user`` and the ``time`` of each.
            top: How many items each gets.
        """


def distinct(ids: pl.Series) -> pl.Series:
    """The ids in order of first appearance. An id's code is its place here."""
    return ids.unique(maintain_order=True)


def coded(ids: pl.Series, known: pl.Series) -> Integers:
    """The place of each id among the known ones, or -1."""
    places = pl.int_range(len(known), eager=True)
    return ids.replace_strict(known, places, default=-1).to_numpy().copy()


@dataclass(frozen=True)
class Histories:
    """Sequences of items as slices of one array, each with its oldest item first."""

    items: Integers
    starts: Integers
    ends: Integers

    @classmethod
    def of_users(cls, events: pl.DataFrame, catalogue: pl.Series) -> Histories:
        """All that each user did."""
        after_all = pl.col("time").max() + 1
        users = events.select(pl.col("user").unique(maintain_order=True), after_all)
        return cls.before(users, events, catalogue)

    @classmethod
    def before(
        cls, requests: pl.DataFrame, events: pl.DataFrame, catalogue: pl.Series
    ) -> Histories:
        """What each request's user did strictly earlier, with items of the catalogue."""
        events = events.filter(pl.col("item").is_in(catalogue.implode()))
        users, times = distinct(events["user"]), np.unique(events["time"])

        def places(rows: pl.DataFrame) -> tuple[Integers, Integers]:
            """Where each row's user begins in the order by user and time, and the row itself."""
            first = coded(rows["user"], users) * (len(times) + 1)
            return first, first + np.searchsorted(times, rows["time"])

        order = np.argsort(keys := places(events)[1], kind="stable")
        starts, ends = np.searchsorted(keys[order], places(requests))
        return cls(coded(events["item"], catalogue)[order], starts, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> Histories:
        return Histories(self.items, self.starts[rows], self.ends[rows])

    def sequences(self) -> list[Integers]:
        """Each history as an array."""
        return [self.items[start:end] for start, end in zip(self.starts, self.ends, strict=True)]

    def counts(self, width: int) -> sparse.csr_matrix:
        """How often each history has each of `width` items."""
        rows = np.repeat(np.arange(len(self)), self.ends - self.starts)
        cells = (rows, np.concatenate(self.sequences()))
        return sparse.csr_matrix((np.ones(len(rows), np.float32), cells), (len(self), width))


class CatalogueScorer:
    """A recommender that scores every item that it was trained on, given a user's history.

    A request with no history gets the most popular items.
    """

    def __init__(self, events: pl.DataFrame) -> None:
        self.catalogue = distinct(events["item"])
        self.training = Histories.of_users(events, self.catalogue)
        self._popularity = np.bincount(self.training.items)
        repeats = 1 - events.n_unique(["user", "item"]) / len(events)
        self._repeats_items = repeats >= _RARE_REPEATS

    def scores(self, histories: Histories) -> NDArray[np.float32]:
        """A score for each history and each item of the catalogue."""
        raise NotImplementedError

    def recommend(self, events: pl.DataFrame, requests: pl.DataFrame, top: int) -> list[list[Any]]:
        """See `Recommender`."""
        histories = Histories.before(requests, events, self.catalogue)
        top, lists = min(top, len(self.catalogue)), []
        for start in range(0, len(histories), _BLOCK_REQUESTS):
            block = histories[start : start + _BLOCK_REQUESTS]
            scores = self.scores(block)
            scores[block.starts == block.ends] = self._popularity
            if not self._repeats_items:
                scores[block.counts(len(self.catalogue)).nonzero()] = -np.inf
            for row, best in zip(scores, np.argpartition(scores, -top)[:, -top:], strict=True):
                lists.append(self.catalogue.gather(best[np.argsort(-row[best])]).to_list())
        return lists
