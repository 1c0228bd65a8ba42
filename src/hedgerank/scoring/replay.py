"""Scoring a log as a server would have, had each outcome been sent to it when it became known."""

from hedgerank.core.arrays import Array, concat
from hedgerank.core.batches import Batch
from hedgerank.core.rows import LoggedRows
from hedgerank.features.overlay import Overlay
from hedgerank.scoring.scorer import Scored, Scorer

_BLOCK = 8192  # rows that go through the graph at a time


class Replay:
    """Begins from a live model as it was saved, which it leaves unchanged."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._overlay = scorer, Overlay(scorer.encoder)

    def encode(self, rows: LoggedRows, as_of: Array | None = None) -> Batch:
        """Encode the next rows of the log, and take in their outcomes.

        Args:
            rows: Complete, and in any order, though none is earlier than a row of an earlier call.
            as_of: For each row an earlier time than its own, at which to read the state.
        """
        assert rows.time is not None
        return self._overlay.replay(rows, rows.time if as_of is None else as_of)

    def score(self, rows: LoggedRows, as_of: Array | None = None) -> Scored[LoggedRows]:
        """Complete, `encode` and score the next rows of the log."""
        rows = self._overlay.complete(rows)
        blocks = zip(rows.blocks(_BLOCK), self.encode(rows, as_of).blocks(_BLOCK), strict=True)
        return Scored(rows, concat([self._scorer.columns_of(*block) for block in blocks]))
