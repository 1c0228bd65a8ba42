"""Some thousands of requests with their feedback, as columns."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array, Columns
from hedgerank.core.keys import combine, keys_of_values
from hedgerank.decisions.json_columns import NO_ROW, JsonField, JsonTable, unpacked
from hedgerank.decisions.payloads import CHOICES, DecisionBatch, FeedbackBatch, stacked_numbers


class Joined:
    """Requests, their logged candidates, and what feedback said of both.

    Later feedback adds to earlier feedback, and overrides it field by field. With `learned=True`,
    a method gives only what a model has learned already.

    Args:
        decisions: The batches that hold the requests, and perhaps others.
        requests: For each request, its `slot` among all those in the batches, and its `time`,
            `repeated`, `answered` and `was_answered`.
        feedback: The batches that hold their feedback, and perhaps more.
        calls: For each feedback in the order of arrival, its `slot` among all in the batches,
            the row of its `request`, its `time`, and whether it was `learned`.

    Attributes:
        requests: The columns above, and `request` (the id), `arm`, `model_version`, `activity`,
            `shuffled`, `candidates`, `kept` and `logged`. The time is in milliseconds.
        candidates: The row of each one's `request`, the columns in `CHOICES` with NaN for none,
            `seen`, and `was_seen`.
        skipped: How much new feedback was a "duplicate", and how many items were "stray".
    """

    def __init__(
        self,
        decisions: Sequence[DecisionBatch],
        requests: pl.DataFrame,
        feedback: Sequence[FeedbackBatch],
        calls: pl.DataFrame,
    ) -> None:
        self._decisions, self.skipped = decisions, Counter[str]()
        self._request_slots = requests["slot"].to_numpy()
        logged = np.array(self._chained("logged"), np.int64)
        self._owners, self._slots = _expanded(logged, self._request_slots)
        described = self._described().with_columns(logged=logged)[self._request_slots]
        self.requests = requests.with_columns(pl.col("time") // 1000).hstack(described)
        self.candidates = pl.DataFrame(
            {"request": self._owners} | self._numbers("choices")
        ).with_columns(pl.col("withheld", "sampled") > 0)

        self._pages = JsonTable([batch.pages for batch in feedback])
        self._reports = JsonTable([batch.items for batch in feedback])
        self._calls = self._distinct(calls, feedback)
        counts = np.array([*chain.from_iterable(batch.reported for batch in feedback)], np.int64)
        call, self._report_slots = _expanded(counts, self._calls["slot"].to_numpy())
        self._report_learned = self._calls["learned"].to_numpy()[call]
        self._targets = self._matched(self._calls["request"].to_numpy()[call])
        self.skipped["stray"] = int(((self._targets == NO_ROW) & ~self._report_learned).sum())
        seen = np.zeros((2, len(self._slots) + 1), bool)
        seen[0, self._targets] = seen[1, self._targets[self._report_learned]] = True
        self.candidates = self.candidates.with_columns(seen=seen[0, :-1], was_seen=seen[1, :-1])

    @cached_property
    def users(self) -> JsonField:
        """The user of each request."""
        users = unpacked([batch.users for batch in self._decisions])
        return JsonField(users, self._request_slots)

    @cached_property
    def items(self) -> JsonField:
        """What the answer called each candidate."""
        return JsonField(unpacked([batch.items for batch in self._decisions]), self._slots)

    @cached_property
    def signals(self) -> Columns:
        """The model's numeric columns for each candidate, as served."""
        return self._numbers("signals")

    @cached_property
    def numbers(self) -> Columns:
        """The numbers and times that describe each candidate's user or item, as served."""
        return self._numbers("numbers")

    def context(self, name: str) -> JsonField:
        """A field that each request gave for all its candidates."""
        return self._context[name].take(self._request_slots)

    def given(self, name: str) -> JsonField:
        """A field that the request gave for each candidate, or else in its context."""
        own = self._given[name].take(self._slots)
        return self.context(name).take(self._owners).overridden_by(own)

    def reported(self, name: str, *, learned: bool = False) -> JsonField:
        """A field that feedback gave for each candidate."""
        counts = self._report_learned if learned else True
        targets = np.where(counts, self._targets, NO_ROW)
        return self._reports[name].take(self._report_slots).merged_into(len(self._slots), targets)

    def page(self, name: str, *, learned: bool = False) -> JsonField:
        """A field that feedback gave for each request's whole page."""
        calls = self._calls.filter("learned") if learned else self._calls
        values = self._pages[name].take(calls["slot"].to_numpy())
        return values.merged_into(len(self.requests), calls["request"].to_numpy())

    def has_page(self, *, learned: bool = False) -> Array:
        """Which requests have feedback on the whole page."""
        calls = self._calls.filter("learned") if learned else self._calls
        filled = self._pages.filled()[calls["slot"].to_numpy()]
        return np.isin(np.arange(len(self.requests)), calls["request"].to_numpy()[filled])

    def last_feedback(self) -> Array:
        """When each request's latest feedback came, in milliseconds; else the request's time."""
        times = self.requests["time"].to_numpy(writable=True)
        requests, arrivals = (self._calls[name].to_numpy() for name in ("request", "time"))
        np.maximum.at(times, requests, arrivals // 1000)
        return times

    def given_names(self, most: int) -> list[str]:
        """The fields that requests gave: at most so many of the context, and of candidates."""
        return list(dict.fromkeys([*self._context.commonest(most), *self._given.commonest(most)]))

    def reported_names(self, most: int) -> list[str]:
        """The fields that feedback gave for items, or the commonest if there are more."""
        return [name for name in self._reports.commonest(most) if name != "item"]

    def page_names(self, most: int) -> list[str]:
        """The fields that feedback gave for pages, or the commonest if there are more."""
        return self._pages.commonest(most)

    @cached_property
    def _context(self) -> JsonTable:
        return JsonTable([batch.context for batch in self._decisions])

    @cached_property
    def _given(self) -> JsonTable:
        return JsonTable([batch.given for batch in self._decisions])

    def _chained(self, attribute: str) -> list[Any]:
        return [*chain.from_iterable([getattr(batch, attribute) for batch in self._decisions])]

    def _described(self) -> pl.DataFrame:
        versions = [batch.model_version for batch in self._decisions for _ in batch.ids]
        return pl.DataFrame(
            [
                pl.Series("request", self._chained("ids"), pl.String),
                pl.Series("arm", self._chained("arms"), pl.String),
                pl.Series("model_version", versions, pl.String),
                pl.Series("activity", self._chained("activity"), pl.String),
                pl.Series("shuffled", self._chained("shuffled"), pl.Boolean),
                pl.Series("candidates", self._chained("candidates"), pl.Int64),
                pl.Series("kept", self._chained("kept"), pl.Int64),
            ]
        )

    def _numbers(self, attribute: str) -> Columns:
        parts = [getattr(batch, attribute) for batch in self._decisions]
        columns = stacked_numbers(parts, [batch.given.size for batch in self._decisions])
        names = CHOICES if attribute == "choices" else columns
        return {name: columns[name][self._slots] for name in names}

    def _distinct(self, calls: pl.DataFrame, feedback: Sequence[FeedbackBatch]) -> pl.DataFrame:
        """The calls that are no exact repeat of an earlier one."""
        digests = pl.Series([d for batch in feedback for d in batch.digests], dtype=pl.String)
        distinct = (
            calls.with_columns(digest=digests.gather(calls["slot"]))
            .group_by("request", "digest", maintain_order=True)
            .agg(pl.col("slot", "time").first(), pl.col("learned").any())
        )
        self.skipped["duplicate"] = len(calls.filter(learned=False)) - len(
            distinct.filter(learned=False)
        )
        return distinct

    def _matched(self, requests: Array) -> Array:
        """The candidate that each report is about, or NO_ROW if its request did not return it."""
        if not len(requests):
            return np.zeros(0, np.int64)
        places = self.candidates["returned_at"].to_numpy()
        rows = np.flatnonzero(places >= 0)
        rows = rows[np.argsort(places[rows], kind="stable")]
        keys = _pair_keys(self._owners[rows], self.items.take(rows))
        returned = pl.DataFrame({"pair": keys, "position": places[rows], "row": rows})
        reports = pl.DataFrame(
            {"pair": _pair_keys(requests, self._reports["item"].take(self._report_slots))}
        )
        first = returned.unique("pair", keep="first")
        found = reports.join(first, on="pair", how="left", maintain_order="left")["row"]
        if len(first) < len(returned):  # an item that was returned twice goes by its position
            positions = self._reports["position"].take(self._report_slots).numbers()
            exact = reports.with_columns(position=positions).join(
                returned, on=["pair", "position"], how="left", maintain_order="left"
            )
            found = exact["row"].fill_null(found)
        return found.fill_null(NO_ROW).to_numpy()


def _expanded(sizes: Array, picked: Array) -> tuple[Array, Array]:
    """The members of some consecutive groups: which of the picked each is in, and its number."""
    counts = sizes[picked]
    owners = np.arange(len(picked)).repeat(counts)
    shifts = (np.cumsum(sizes) - sizes)[picked] - (np.cumsum(counts) - counts)
    return owners, np.arange(len(owners)) + shifts[owners]


def _pair_keys(requests: Array, items: JsonField) -> Array:
    items = items.compacted()
    return combine(requests.astype(np.uint64), keys_of_values(items.values)[items.index])
