"""The records of format 1, which held one request or feedback each, and their conversion."""

from typing import Any

import msgspec
import numpy as np

from hedgerank.core.arrays import Columns
from hedgerank.decisions.json_columns import JsonColumns, packed
from hedgerank.decisions.payloads import DecisionBatch, FeedbackBatch, NumberColumns


class Matrix(msgspec.Struct):
    """Named columns of numbers, one after another."""

    names: list[str]
    dtype: str
    data: bytes

    def columns(self) -> Columns:
        """The columns, by name."""
        values = np.frombuffer(self.data, self.dtype)
        rows = values.reshape(len(self.names), -1) if self.names else ()
        return dict(zip(self.names, rows, strict=True))


class Decision(msgspec.Struct, kw_only=True):
    """One answer in format 1. Each matrix has a row for each logged candidate."""

    id: str
    arm: str
    model_version: str
    ids: dict[str, str]  # the columns of "user" and "item"
    user: Any
    context: dict[str, Any]
    logged: list[Any]  # those candidates, as the request gave them
    candidates: int  # in the request
    kept: int  # of them, by the policy
    shuffled: bool
    choices: Matrix
    signals: Matrix
    numbers: Matrix


_decode_decision = msgspec.msgpack.Decoder(Decision).decode


def decisions_of_format_1(payload: bytes) -> DecisionBatch:
    """A `Decision` as a batch of one request."""
    old = _decode_decision(payload)
    item, choices = old.ids.get("item", ""), old.choices.columns()
    given = [each if isinstance(each, dict) else {item: each} for each in old.logged]
    places = zip(given, choices["index"].astype(int).tolist(), strict=True)
    user = {old.ids["user"]: old.user} if "user" in old.ids else {}
    return DecisionBatch(
        model_version=old.model_version,
        ids=[old.id],
        arms=[old.arm],
        users=packed([old.user]),
        activity=[None],
        candidates=[old.candidates],
        kept=[old.kept],
        logged=[len(old.logged)],
        shuffled=[old.shuffled],
        context=JsonColumns.of_mappings([old.context | user]),
        items=packed([fields.get(item, index) for fields, index in places]),
        given=JsonColumns.of_mappings(given),
        choices=NumberColumns.of(choices, "<f8"),
        signals=NumberColumns.of(old.signals.columns(), "<f4"),
        numbers=NumberColumns.of(old.numbers.columns(), "<f8"),
    )


def feedback_of_format_1(payload: bytes) -> FeedbackBatch:
    """The body of a call, which was logged as it came, as a batch of one."""
    return FeedbackBatch.of([payload])
