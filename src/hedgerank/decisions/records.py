"""What the log holds about one request, and about the feedback on it."""

import json
from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np

from hedgerank.core.arrays import Array, Columns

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

    def columns(self) -> Columns:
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
    user: Any
    context: Fields
    logged: list[Any]  # those candidates, as the request gave them
    candidates: int  # in the request
    kept: int  # of them, by the policy
    shuffled: bool
    choices: Matrix  # index, score, returned_at, position_chance, propensity, withheld, sampled
    signals: Matrix
    numbers: Matrix  # numbers and times that describe the user or item, given or looked up

    def shared(self) -> Fields:
        """What the request said of all its candidates."""
        return self.context | ({self.ids["user"]: self.user} if "user" in self.ids else {})

    def fields(self) -> list[Fields]:
        """All that the request said of each logged candidate."""
        shared, item = self.shared(), self.ids.get("item", "")
        return [shared | (each if isinstance(each, dict) else {item: each}) for each in self.logged]

    def encoded(self) -> bytes:
        """As MessagePack. That holds no integer beyond 64 bits, so such ids become their digits."""
        try:
            return msgspec.msgpack.encode(self)
        except OverflowError:
            said = json.dumps({"user": self.user, "context": self.context, "logged": self.logged})
            fitting = json.loads(said, parse_int=lambda text: text if len(text) > 18 else int(text))
            return msgspec.msgpack.encode(msgspec.structs.replace(self, **fitting))


Id = str | int


class Feedback(msgspec.Struct):
    """The body of a call to /feedback, which is logged as it came."""

    id: Id
    items: list[Fields] = []
    page: Fields = {}


decode_decision = msgspec.msgpack.Decoder(Decision).decode
decode_feedback = msgspec.json.Decoder(Feedback).decode
