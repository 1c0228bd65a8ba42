"""One call to /rank or /recommend, as it passes from the parser through the model to the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hedgerank.core.arrays import Array
from hedgerank.features.requests import Request
from hedgerank.scoring.ranking import Answer


@dataclass(kw_only=True, slots=True)
class RankCall:
    """A request and all that was decided about it. With no candidates, nothing is."""

    body: Any  # as the `Protocol` gives it
    id: str | int
    user: Any
    context: dict[str, Any]
    arm: str
    time: int  # in microseconds since 1970
    candidates: Sequence[Any] = ()  # ids, or structs as `Protocol.rank_request` gives them
    request: Request | None = None
    answer: Answer | None = None
    unshuffled: Array | None = None  # the policy's own order, if the answer's is a random one
    error: Exception | None = None  # why it has no answer
