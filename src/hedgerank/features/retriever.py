"""The state behind `recommend`, read and moved by the keys of users and items."""

import copy
from typing import Self

import numpy as np

from hedgerank.config import Config
from hedgerank.config.events import MOST_TASKS
from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING, UNKNOWN, Keys, uniform
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.core.saved import SavedArrays
from hedgerank.features.catalogue import Catalogue
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.retrieval.affinity import workspace
from hedgerank.retrieval.candidates import Shortlist, retrieve
from hedgerank.retrieval.numbers import describe_rows
from hedgerank.state.popularity import EVENTS
from hedgerank.state.recent_items import MOST_ITEMS
from hedgerank.state.traffic import Events, Traffic

RECENT = "user.recent"  # the feature in which a request names items that its user has just had
NO_ITEMS = np.zeros(0, np.uint64)

# A model of impressions only retrieves by this state, so it keeps less: shorter lists in a quarter
# of the memory, and in training, after its first events, the popularity and co-occurrence of a
# sample.
_RECENT_OF_IMPRESSIONS = 32
_ALL_COUNTED, _ROWS_PER_COUNTED = 16_384, 32
_ROUND = 1 << 16  # events; a user who was in the latest round is not evicted
_NO_RECENT = np.zeros((1, 0), np.int64)


class Retriever:
    """The catalogue and the traffic, with a number for each user. Users' ids stay hashed.

    Args:
        config: The model's. Its log names the item.
        saved: What `state` gave, or nothing.
    """

    def __init__(self, config: Config, saved: SavedArrays) -> None:
        log, cap = config.log, config.features.max_ids
        self._user, self._item = log.user, str(log.item)
        self.catalogue = Catalogue(cap, saved.under("catalogue"))
        self._cap, self._noted = cap, Catalogue(cap, saved.under("noted"))
        self._users = Vocabulary(["user"], cap, saved.under("users"))
        self.traffic = Traffic(
            timed=bool(log.time),
            most_recent=MOST_ITEMS if log.of_events else _RECENT_OF_IMPRESSIONS,
            most_bytes=(config.state.max_megabytes << 20) // (1 if log.of_events else 4),
            saved=saved.under("traffic"),
        )

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get this retriever again."""
        traffic = self.traffic.state(self._users.size, self.catalogue.size)
        parts = {"catalogue": self.catalogue.state(), "users": self._users.state()}
        noted = self._noted.state() if len(self._noted) else {}
        return SavedArrays.of({**parts, "traffic": traffic, "noted": noted})

    def copy(self) -> Self:
        """A retriever that goes its own way from here."""
        other = copy.copy(self)
        other.catalogue, other._users = self.catalogue.copy(), self._users.copy()
        other.traffic = self.traffic.copy()
        return other

    @property
    def counted(self) -> int:
        """How many events have moved the items' state."""
        return int(self.traffic.popularity.tally[EVENTS])

    def note_ids(self, rows: LoggedRows) -> None:
        """Keep the items' ids of rows that are being read, until `list_noted` learns them."""
        if rows.item_ids is not None:
            self._noted.add(rows.features[self._item], rows.item_ids)

    def list_noted(self, rows: Rows) -> None:
        """Put the items of rows that are being learned in the catalogue."""
        evicted = self.catalogue.adopt(rows.features[self._item], self._noted)
        self.traffic.resize_items(self.catalogue.size, evicted)

    def forget_noted(self) -> None:
        """All the rows that were read have been learned."""
        self._noted = Catalogue(self._cap, SavedArrays())

    def list_items(self, rows: LoggedRows) -> None:
        """Put the items of some rows in the catalogue, if the rows have their ids."""
        if rows.item_ids is not None:
            evicted = self.catalogue.add(rows.features[self._item], rows.item_ids)
            self.traffic.resize_items(self.catalogue.size, evicted)

    def events(self, rows: Rows, times: Array, done: Array, happened: Array) -> Events:
        """Rows as the traffic learns them, with numbers for new users.

        Args:
            rows: Their items must have been listed.
            times: Of each row.
            done: What `task_bits` gave.
            happened: Which rows are events. Of the others, only a new item's arrival is noted.
        """
        users = np.zeros(len(times), np.int64)
        if self._user:
            keys = rows.features[self._user]
            named = np.flatnonzero(happened & (keys != MISSING))
            users[named] = self._users.admit(0, keys[named], 1 + self.counted // _ROUND)
            self.traffic.resize_users(self._users.size, self._users.evicted())
        items = self.catalogue.find(rows.features[self._item])
        return Events(users=users, items=items, times=times.copy(), done=done, counted=happened)

    def learn_impressions(self, rows: Rows, times: Array, engaged: Array) -> None:
        """Learn a chunk of a log of impressions, whose `engaged` rows are events."""
        self.list_noted(rows)
        events = self.events(rows, times, np.zeros(len(times), np.int64), engaged)
        is_new = self.traffic.popularity.has_not_arrived(events.items)
        wanted = max(_ALL_COUNTED - self.counted, len(times) / _ROWS_PER_COUNTED)
        which = np.flatnonzero(engaged | is_new)
        events = events.take(which[np.argsort(times[which], kind="stable")])
        draws = uniform(np.arange(len(events), dtype=np.uint64), self.counted)
        events.counted[draws * np.count_nonzero(engaged) > wanted] = False
        self.traffic.add(events)

    def retrieve(self, user: Keys, recent: Keys, excluded: Keys, retired: Keys, size: int) -> Array:
        """The numbers of at most `size` candidates, the likelier first.

        Args:
            user: One key, which may be MISSING.
            recent: Items that the user has just had besides those that are known, oldest first.
            excluded: Items to leave out.
            retired: More of them, as `Catalogue.salted` gives them, in order.
            size: How many to find.
        """
        shortlist, catalogue = Shortlist.of(size), self.catalogue
        named = catalogue.find(np.concatenate([recent, excluded]))
        count = retrieve(
            self.traffic.arrays,
            workspace(),
            shortlist,
            int(self._numbers_of(user)[0]),
            named[: len(recent)],
            named[len(recent) :],
            catalogue.salted_keys,
            retired,
        )
        return shortlist.items[:count]

    def most_popular(self, half_life: int, top: int, excluded: Keys) -> Keys:
        """The `top` items at one of the `HALF_LIVES`, given by its index, besides some others."""
        popularity, left_out = self.traffic.popularity, self.catalogue.find(excluded)
        best = popularity.leaders[half_life]
        best = best[(best != UNKNOWN) & (best[:, None] != left_out).all(axis=1)]
        if len(best) < top:  # the leaders are too few, so look at the whole catalogue
            weights = popularity.items[: self.catalogue.size, half_life].copy()
            weights[left_out] = 0
            best = np.argpartition(-weights, min(top, len(weights) - 1))[:top]
            best = best[np.argsort(-weights[best], kind="stable")]
            best = best[weights[best] > 0]
        return self.catalogue.keys(best[:top])

    def latest_items(self, user: Keys) -> Keys:
        """The items that are remembered of one user, the latest last."""
        return self.catalogue.keys(self.traffic.items_of(int(self._numbers_of(user)[0])))

    def describe(self, rows: Rows, times: Array | int, usual_task: int, numbers: Array) -> None:
        """Write the `numbers` by which a model of events ranks rows, as of some times.

        The items that a request names as `RECENT` count as events of the task `usual_task`.
        """
        users = self._numbers_of(rows.features[str(self._user)])
        items, given = self.catalogue.find(rows.features[self._item]), rows.features.get(RECENT)
        recent = _NO_RECENT if given is None else self.catalogue.find(given)
        order = np.argsort(users, kind="stable") if len(users) > 1 else np.arange(len(numbers))
        requests = users, np.array(times, np.int64, ndmin=1), recent
        done, written = 1 << usual_task, np.empty(numbers.shape, np.float32)
        describe_rows(self.traffic.arrays, workspace(), requests, done, items, order, written)
        numbers[:] = written

    def _numbers_of(self, users: Keys) -> Array:
        return self._users.find(users + self._users.salts[0])


def task_bits(labels: Array) -> Array:
    """For [n, tasks] labels, a bit for each task that a row counts for."""
    labels = labels[:, :MOST_TASKS]
    return (labels > 0) @ (1 << np.arange(labels.shape[1]))
