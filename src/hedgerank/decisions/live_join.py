"""Joining each feedback with its request as it comes, for the live state.

`joining` does the same for a whole log at once. Its fixed cost is far more than a request may
take, so this one works on dicts, and reads only the fields that the live state needs.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from hedgerank.core.keys import keys_of_values
from hedgerank.decisions.framing import RecordKind
from hedgerank.decisions.json_columns import row_of, unpacked
from hedgerank.decisions.latest_stamps import Stamp
from hedgerank.decisions.payloads import DecisionBatch, FeedbackBatch

MOST_CALLS = 64  # for one request; any further feedback waits for the next update

type Fields = dict[str, Any]


class Outcome(NamedTuple):
    """What came of one row, by an event or by feedback."""

    time: int  # when it became known, in milliseconds
    given: Fields  # what describes the row
    known: Fields  # all that its labels may be made of
    before: Fields | None = None  # the same as earlier feedback left it, if any was about this row
    request: int | None = None  # the key of its request's id, if feedback reported it


class Call(NamedTuple):
    """One call to /feedback."""

    digest: str
    page: Fields
    items: list[Fields]


def calls_in(batch: FeedbackBatch, names: Collection[str]) -> list[Call]:
    """The calls of a batch, with only some of their fields."""
    items = iter(batch.items.mappings({"item", "position", *names}))
    calls = zip(batch.digests, batch.pages.mappings(names), batch.reported, strict=True)
    return [Call(digest, page, list(islice(items, count))) for digest, page, count in calls]


class AnsweredRequests:
    """A batch of decisions, from which single requests are picked.

    Args:
        batch: The decisions.
        names: The fields that are wanted of requests.
    """

    def __init__(self, batch: DecisionBatch, names: Collection[str]) -> None:
        self._context, self._given = batch.context.lists(names), batch.given.lists(names)
        self._items, self._places = unpacked([batch.items]), batch.choices.column("returned_at")
        self._served = {
            name: batch.numbers.column(name) for name in batch.numbers.names if name in names
        }
        self._starts = list(accumulate(batch.logged, initial=0))

    def outcomes(
        self, request: Stamp, earlier: Sequence[Call], call: Call, time: int
    ) -> list[Outcome]:
        """The rows of which a call says something new.

        Args:
            request: One of the batch's.
            earlier: The feedback that it has had before, in order.
            call: The new feedback.
            time: When that came, in milliseconds.
        """
        if any(each.digest == call.digest for each in earlier):
            return []
        row_for, context = self._matcher(request.row), row_of(self._context, request.row)
        before, now = _merged(earlier, row_for), _merged([*earlier, call], row_for)
        outcomes = []
        for row, reported in now.items():
            if reported != (old := before.get(row)):
                given = context | row_of(self._given, row)
                served = given | {name: float(each[row]) for name, each in self._served.items()}
                old = None if old is None else served | old
                outcomes.append(Outcome(time, given, served | reported, old, request.key))
        return outcomes

    def _matcher(self, request: int) -> Callable[[Sequence[Fields]], list[int | None]]:
        """What finds the candidates that reports are about. One returned twice goes by position."""
        start, end = self._starts[request : request + 2]
        places = self._places[start:end]
        order = np.argsort(places)[: np.count_nonzero(places >= 0)].tolist()
        keys = keys_of_values(self._items[start:end]).tolist()
        first = {keys[row]: start + row for row in reversed(order)}
        exact = {(keys[row], place): start + row for place, row in enumerate(order)}

        def rows_for(reports: Sequence[Fields]) -> list[int | None]:
            items = keys_of_values([report["item"] for report in reports]).tolist()
            return [
                exact.get((item, report.get("position")), first.get(item))  # type: ignore[arg-type]
                for item, report in zip(items, reports, strict=True)
            ]

        return rows_for


def _merged(
    calls: Sequence[Call], rows_for: Callable[[Sequence[Fields]], list[int | None]]
) -> dict[int, Fields]:
    """All that some calls said of each candidate that was seen. A later one overrides."""
    page, seen = dict[str, Any](), dict[int, Fields]()
    for call in calls:
        page |= call.page
        for row, report in zip(rows_for(call.items), call.items, strict=True):
            if row is not None:
                seen[row] = seen.get(row, {}) | report
    return {row: page | report for row, report in seen.items()}


def request_and_calls(history: Iterable[Stamp]) -> tuple[Stamp | None, list[Stamp]]:
    """The latest request with some id, and the feedback that it has had, oldest first.

    Args:
        history: The stamps with that id, newest first. Feedback that has no request before it
            overtook its request on the way to the log, so it belongs to the first that follows.
    """
    request: Stamp | None = None
    calls, ahead_of_it = list[Stamp](), list[Stamp]()
    for number, stamp in enumerate(history):
        if number > MOST_CALLS or (request and stamp.kind == RecordKind.DECISIONS):
            return request, calls[::-1]
        if stamp.kind == RecordKind.DECISIONS:
            request = stamp
        else:
            (ahead_of_it if request else calls).append(stamp)
    return request, [*calls, *ahead_of_it][::-1]
