"""What the records of the decision log hold: batches of columns, as MessagePack."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import Struct

from hedgerank.core.arrays import Array, Columns
from hedgerank.decisions.json_columns import JsonColumns

# What was decided about each logged candidate. `index` is its place in the request.
CHOICES = ("index", "score", "returned_at", "position_chance", "propensity", "withheld", "sampled")
# An item that was returned high enough to be seen: its request's number, and two keys.
FIRST_PLACE = np.dtype([("request", "<i4"), ("viewer", "<u8"), ("item", "<u8")])


class NumberColumns(Struct, array_like=True):
    """Named columns of numbers. They are stored row by row, so that batches join as bytes."""

    names: list[str]
    dtype: str
    data: bytes

    @classmethod
    def of(cls, columns: Mapping[str, Array], dtype: str) -> Self:
        """From equally long columns."""
        return cls(list(columns), dtype, np.array([*columns.values()], dtype).T.tobytes())

    def column(self, name: str) -> Array:
        """One of them."""
        return np.frombuffer(self.data, self.dtype)[self.names.index(name) :: len(self.names)]


def stacked_numbers(parts: Sequence[NumberColumns], sizes: Sequence[int]) -> Columns:
    """The columns of several batches one after another, with NaN where a batch lacks one."""
    columns: Columns = {}
    total, start = sum(sizes), 0
    for names, run in groupby(zip(parts, sizes, strict=True), lambda each: each[0].names):
        alike, counts = zip(*run, strict=True)
        data = np.frombuffer(b"".join([part.data for part in alike]), alike[0].dtype)
        for name, values in zip(names, data.reshape(sum(counts), len(names)).T, strict=True):
            if name not in columns:
                columns[name] = np.full(total, np.nan)
            columns[name][start : start + len(values)] = values
        start += sum(counts)
    return columns


class DecisionBatch(Struct, array_like=True, kw_only=True):
    """The answers that one version of a model gave to some requests."""

    model_version: str
    # For each request:
    ids: list[str]
    arms: list[str]
    users: bytes  # packed
    activity: list[str | None]  # the user's level, if the model has one
    candidates: list[int]  # how many it had
    kept: list[int]  # how many of them the policy kept
    logged: list[int]  # how many of them were logged
    shuffled: list[bool]
    context: JsonColumns  # with the user, under the name of the model's column
    # For each logged candidate, request by request and in the order given:
    items: bytes  # packed: what the answer called it
    given: JsonColumns
    choices: NumberColumns
    signals: NumberColumns
    numbers: NumberColumns  # numbers and times that describe the user or item, given or looked up
    first_places: bytes = b""  # as `FIRST_PLACE`, if a policy counts pending impressions

    @property
    def size(self) -> int:
        """The number of requests."""
        return len(self.ids)


class Feedback(Struct):
    """The body of a call to /feedback."""

    id: str | int
    items: list[dict[str, Any]] = []
    page: dict[str, Any] = {}


class FeedbackBatch(Struct, array_like=True, kw_only=True):
    """Some calls to /feedback."""

    # For each call:
    digests: list[str]  # of the body, by which a retry is known
    reported: list[int]  # how many items it has
    pages: JsonColumns
    # For each reported item, call by call:
    items: JsonColumns

    @property
    def size(self) -> int:
        """The number of calls."""
        return len(self.digests)

    @classmethod
    def of(cls, bodies: Sequence[bytes]) -> Self:
        """From bodies that the server has accepted."""
        calls = list(map(_decode_feedback, bodies))
        return cls(
            digests=[hashlib.blake2b(body, digest_size=8).hexdigest() for body in bodies],
            reported=[len(call.items) for call in calls],
            pages=JsonColumns.of_mappings([call.page for call in calls]),
            items=JsonColumns.of_mappings([item for call in calls for item in call.items]),
        )


_decode_feedback = msgspec.json.Decoder(Feedback).decode
decode_decisions = msgspec.msgpack.Decoder(DecisionBatch).decode
decode_feedback = msgspec.msgpack.Decoder(FeedbackBatch).decode
decode_events = msgspec.msgpack.Decoder(JsonColumns).decode
encode = msgspec.msgpack.encode
