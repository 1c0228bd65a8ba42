"""What the log holds about one request, and about the feedback on it."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np

from hedgerank.logs.rows import Array, Rows

Fields = dict[str, Any]


class Matrix(msgspec.Struct):
    """Named columns of numbers, one after another."""

    names: list[str]
    dtype: str
    data: bytes

    @classmethod
    def of(cls, columns: Mapping[str, Array], dtype: str, which: Array | slice) -> Self:
        """Some rows of equally long columns."""
        matrix = np.array([*columns.values()], dtype)
        return cls(list(columns), dtype, matrix[:, which].tobytes() if columns else b"")

    def columns(self) -> Rows:
        """The columns again."""
        values = np.frombuffer(self.data, self.dtype)
        rows = values.reshape(len(self.names), -1) if self.names else ()
        return dict(zip(self.names, rows, strict=True))


class Decision(msgspec.Struct, kw_only=True):
    """One answer. Each matrix has a row for each logged candidate, in the request's order."""

    id: str
    arm: str
    model_version: str
    ids: dict[str, str]  # the columns of "user" and "item"
    request: bytes  # JSON: the user, the context and the logged candidates
    candidates: int  # in the request
    kept: int  # of them, by the policy
    shuffled: bool
    choices: Matrix  # index, score, returned_at, position_chance, propensity, withheld, sampled
    signals: Matrix
    numbers: Matrix  # numeric features of users and items, which may have been looked up

    def fields(self) -> tuple[Any, Fields, list[Fields]]:
        """The user, the fields that all candidates share, and all those of each logged one."""
        request, user_column = msgspec.json.decode(self.request), self.ids.get("user")
        user, shared = request["user"], request["context"]
        if user_column:
            shared[user_column] = user
        item = self.ids.get("item")
        return (
            user,
            shared,
            [
                shared | (each if isinstance(each, dict) else {item: each})
                for each in request["candidates"]
            ],
        )


Id = str | int


class Feedback(msgspec.Struct):
    """The body of a call to /feedback, which is logged as it came."""

    id: Id
    items: list[Fields] = []
    page: Fields = {}


encode_decision = msgspec.msgpack.Encoder().encode
decode_decision = msgspec.msgpack.Decoder(Decision).decode
decode_feedback = msgspec.json.Decoder(Feedback).decode
