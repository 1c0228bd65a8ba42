"""Joined requests as the rows that training and evaluation read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hedgerank.config.signal import LogColumn
from hedgerank.core.arrays import Array, take
from hedgerank.core.keys import keys_of
from hedgerank.core.rows import LoggedRows, Rows
from hedgerank.decisions.joined import Joined
from hedgerank.decisions.json_columns import JsonField
from hedgerank.decisions.sent_fields import SentFields
from hedgerank.features.log_columns import valid
from hedgerank.features.parsing import Parser
from hedgerank.policy.fields import CandidateField


class JoinedRows:
    """Reads joined requests as a parser's config says. Methods take the numbers of candidates.

    Attributes:
        known: How many values of each label or reward were read.
        invalid: How many were left out, as they are out of range.
    """

    def __init__(self, parser: Parser, joined: Joined) -> None:
        self._parser, self._joined = parser, joined
        self._candidates = {each.name: each.to_numpy() for each in joined.candidates}
        self._owners = self._candidates["request"]
        self.known, self.invalid = Counter[LogColumn](), Counter[LogColumn]()

    def news(self) -> Iterator[LoggedRows]:
        """The rows that are newly known to have been seen, or to be evidence for uplift."""
        seen = self._candidates["seen"] & ~self._candidates["was_seen"]
        in_trial = self._in_trial() & ~self._in_trial(learned=True)
        if len(which := np.flatnonzero(seen | in_trial)):
            yield self._logged(which, seen[which], in_trial[which])

    def corrections(self, latest: int | None = None) -> Iterator[LoggedRows]:
        """The learned rows whose labels have changed since, or have become known.

        Args:
            latest: Date each by its feedback, so that it is learned among the rows of that time,
                but no later than this. By default it has its request's time.
        """
        which = np.flatnonzero(self._candidates["was_seen"] & ~self._candidates["withheld"])
        tasks = [column for column in self._parser.outcomes if column.target == "labels"]
        if not (len(which) and tasks):
            return
        before = {c.name: self._outcome(c, which, learned=True) for c in tasks}
        now = {c.name: self._outcome(c, which) for c in tasks}
        # A label that has been taken back stays as it was learned.
        now = {name: np.where(np.isnan(each), before[name], each) for name, each in now.items()}
        changes = [(now[name] != before[name]) & ~np.isnan(now[name]) for name in now]
        if not (changed := np.any(changes, axis=0)).any():
            return
        which, no = which[changed], np.zeros(changed.sum(), bool)
        rows = self._logged(which, no, no)
        if latest is not None and rows.time is not None:
            arrivals = self._joined.last_feedback()[self._owners[which]]
            rows = replace(rows, time=np.minimum(arrivals, latest))
        yield replace(
            rows,
            labels={name: each[changed] for name, each in now.items()},
            learned_labels={name: each[changed] for name, each in before.items()},
        )

    def of_items(self, column: LogColumn, which: Array) -> Array:
        """An outcome by what was reported of each candidate itself, whatever its page earned."""
        return self._outcome(column, which, pages=False)

    def rows(self, which: Array, fields: Sequence[CandidateField] = ()) -> Rows:
        """Candidates without outcomes, and with the fields that a policy reads in `extra`.

        What their requests left out is still to be looked up.
        """
        times = self._joined.requests["time"].to_numpy()[self._owners[which]]
        return self._given(which).rows(times, fields)

    def _given(self, which: Array) -> SentFields:
        return self._sent(which, lambda name: self._joined.given(name).take(which))

    def _sent(self, which: Array, values_of: Callable[[str], JsonField]) -> SentFields:
        return SentFields(self._parser, len(which), values_of, take(self._joined.numbers, which))

    @cached_property
    def _request_keys(self) -> Array:
        matching = self._parser.matching(self._parser.config.log.request or "request_id")
        return keys_of(self._joined.requests["request"], matching)

    def _in_trial(self, *, learned: bool = False) -> Array:
        """A flipped decision is evidence once its page's reward is known, if the page was fair."""
        requests = self._joined.requests
        unfair = (requests["shuffled"] | requests["repeated"]).to_numpy()
        fair = self._joined.has_page(learned=learned) & ~unfair
        return fair[self._owners] & (self._candidates["propensity"] > 0)

    def _logged(self, which: Array, seen: Array, in_trial: Array) -> LoggedRows:
        values = {c: self._values(c, which, seen, in_trial) for c in self._parser.outcomes}
        requests = self._request_keys[self._owners[which]]
        rows = self._parser.logged_rows(self.rows(which), values, seen, requests)
        if self._parser.keeps_item_ids:
            rows = replace(rows, item_ids=self._given(which).item_ids())
        return replace(rows, served=np.ones(len(which), bool))

    def _values(self, column: LogColumn, which: Array, seen: Array, in_trial: Array) -> Array:
        joined, name = self._joined, str(column.source)
        if column.target == "shown":
            return 1.0 - self._candidates["withheld"][which]
        if column.target == "propensity":
            return np.where(in_trial, self._candidates["propensity"][which], 1.0)
        if column.target == "position":
            place = np.fmax(0, self._candidates["returned_at"][which])
            for field in (name, "position"):
                reported = joined.reported(field).take(which).numbers()
                place = np.where(reported >= 0, reported, place)
            return place
        if column.domain == "name":
            return self._given(which).names(name)
        if column.domain == "key":  # with no unit of its own, a row belongs to its request
            return self._given(which).keys(name, self._request_keys[self._owners[which]])
        values = self._outcome(column, which, count=True)
        if column.target in ("labels", "rewards"):
            return np.where(seen if column.target == "labels" else in_trial, values, np.nan)
        return np.nan_to_num(values, nan=1.0) if column.target == "weight" else values

    def _outcome(
        self,
        column: LogColumn,
        which: Array,
        *,
        learned: bool = False,
        count: bool = False,
        pages: bool = True,
    ) -> Array:
        """A field or an expression, with NaN where it is unknown or out of range."""
        joined = self._joined

        def values_of(name: str) -> JsonField:
            known = joined.given(name).take(which)
            if pages:
                page = joined.page(name, learned=learned).take(self._owners[which])
                known = known.overridden_by(page)
            if column.target == "rewards":  # of the whole page
                return known
            return known.overridden_by(joined.reported(name, learned=learned).take(which))

        values = self._sent(which, values_of).numbers(column)
        good = valid(column, values)
        if count:
            self.known[column] += int(good.sum())
            self.invalid[column] += int((~good & ~np.isnan(values)).sum())
        return np.where(good, values, np.nan)
