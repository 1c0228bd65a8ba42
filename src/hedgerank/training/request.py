"""What a `fit` or an `update` is given, and what it reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hedgerank.core.saved import SavedArrays
from hedgerank.features.reading import RowSource
from hedgerank.training.intake import Redelivered
from hedgerank.training.schedule import Period

if TYPE_CHECKING:
    from hedgerank.training.loop import Loop


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """What one `fit` or `update` is given."""

    log: Sequence[RowSource] = ()
    candidates: Sequence[RowSource] = ()
    tables: Mapping[str, Any] = field(default_factory=dict)
    # Once the log has been read: how far each file of the server's log now is.
    bookmarks: Callable[[], SavedArrays] = SavedArrays
    redelivered: Redelivered = "refuse"
    force: bool = False
    threads: int | None = None
    device: str = "cpu"
    # Leaves a loop as its own `run` would, by running it elsewhere. Returns notes for the user.
    delegate: Callable[[Loop, list[Period]], list[str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Learned:
    """What one `fit` or `update` did."""

    version: str
    changed: bool
    rows: int  # learned, the late ones included
    late_rows: int  # that belong to a period learned before
    skipped_rows: int  # learned before
    periods: int
    seconds: float  # in the loop: encoding, history, prequential predictions and learning
    notes: list[str]
