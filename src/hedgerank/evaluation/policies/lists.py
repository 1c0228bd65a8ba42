"""The candidates of the logged requests, unscored: from a file, a catalogue, or the log itself.

Each way gives parsed rows with the key of their request under "@list".
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hedgerank.core.arrays import Array, Columns, concat, count, fingerprints, take
from hedgerank.core.errors import DataError, RefusedError
from hedgerank.core.keys import MISSING, mix
from hedgerank.core.rows import Rows
from hedgerank.features.parsing import Parser
from hedgerank.features.reading import chunks_of, names
from hedgerank.io.sources import CHUNK_ROWS, Source

MOST_PAIRS = 50_000_000  # of a request and an item of a catalogue; beyond it, users are sampled


def find(keys: Array, among: Array) -> tuple[Array, Array]:
    """Where some keys are in sorted ones, and whether they are there at all."""
    places = np.searchsorted(among, keys).clip(max=len(among) - 1)
    return places, among[places] == keys


def from_files(
    parser: Parser, sources: Sequence[Source], by: str, keys: Sequence[str], wanted: Array
) -> Iterator[Rows]:
    """The rows whose value of `by` is among the sorted `wanted`. `keys` are further columns."""

    def check(source: Source) -> list[str]:
        for name in (by, *keys):
            source.require(name, "for grouping, or for a policy")
        return [*parser.require_features(source), by, *keys]

    for _, chunk in chunks_of(sources, check, "Ranking"):
        rows = replace(parser.features(chunk), extra={name: chunk.keys(name) for name in keys})
        user = parser.config.log.user
        lists = (
            chunk.keys(by)
            if by in (user, "@list")
            else replace(rows, request_id=chunk.keys(by)).requests(user)
        )
        if (kept := find(lists, wanted)[1] & (lists != MISSING)).any():
            yield replace(rows, extra=rows.extra | {"@list": lists}).take(kept)


class Catalogue:
    """Items that were all candidates for every request. The rest of a row is the request's."""

    def __init__(self, parser: Parser, sources: Sequence[Source], keys: Sequence[str]) -> None:
        config, self._name = parser.config, names(sources)
        self._item = item = str(config.log.item)
        self._user = config.log.user
        per_request = config.log.user and any(source.has(config.log.user) for source in sources)
        if per_request or parser.predictions or not config.log.item:
            raise DataError(
                f"{self._name}: candidates are matched with the log by their request. They need "
                "the column that `request` in [log] names, unless they are a catalogue: one row "
                "for each item, with no user, for a model that needs no logged score."
            )

        def check(source: Source) -> None:
            for name in (item, *keys):
                source.require(name, "in a catalogue of candidates")

        parts = [
            parser.attributes(chunk, parser.types) | {n: chunk.keys(n) for n in keys}
            for _, chunk in chunks_of(sources, check, "Reading")
        ]
        if not parts:
            raise DataError(f"{self._name} has no candidates.")
        self._items = concat(parts)
        if len(np.unique(self._items[item])) < len(self):
            raise DataError(
                f"{self._name} has an item twice, so it is no catalogue. For each request's own "
                "candidates, add the column that `request` in [log] names."
            )

    def __len__(self) -> int:
        return count(self._items)

    def context(self, features: Sequence[str], of_item: Sequence[str]) -> list[str]:
        """The features that must come from the log."""
        return [name for name in features if name not in self._items and name not in of_item]

    def crossed(self, log: Columns, context: Sequence[str]) -> Iterator[Rows]:
        """Every item for every request in the log."""
        _, first, request = np.unique(log["@list"], return_index=True, return_inverse=True)
        for name in (name for name in context if name != self._user):
            self._require_context(name, log, first[request])
        shared = {name: log[name] for name in (*context, "@list")}
        step = max(1, CHUNK_ROWS // len(self))
        for start in range(0, len(first), step):
            requests = first[start : start + step]
            items = take(self._items, np.tile(np.arange(len(self)), len(requests)))
            known = take(shared, requests.repeat(len(self))) | items
            yield Rows(features=known, extra=known)

    def _require_context(self, name: str, log: Columns, first_of_request: Array) -> None:
        """A feature that follows the item would tell a policy what the log showed."""
        values, items = fingerprints({name: log[name]}), log[self._item]
        _, first, item = np.unique(items, return_index=True, return_inverse=True)
        repeats = len(items) > 2 * len(first) and (values != values[0]).any()
        of_item = repeats and (values == values[first[item]]).all()
        if of_item or (values != values[first_of_request]).any():
            raise RefusedError(
                f'The feature "{name}" depends on the item, so the log cannot give it for the '
                f"others in {self._name}. Add it to that catalogue, or give each request's own "
                "candidates."
            )


def own_lists(rows: Columns) -> Array:
    """The request of each logged row. A row with none is a request of its own."""
    alone = mix(np.arange(1, count(rows) + 1, dtype=np.uint64))
    request = rows.get("@request", np.full(len(alone), MISSING))
    return np.where(request == MISSING, alone, request)
