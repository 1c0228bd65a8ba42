"""Scoring a log as a server would have, had each outcome been sent to it when it became known."""

from hedgerank.core.arrays import Array, concat
from hedgerank.core.rows import LoggedRows
from hedgerank.features.overlay import Overlay
from hedgerank.scoring.scorer import Scored, Scorer

_BLOCK = 8192  # rows that go through the graph at a time


class Replay:
    """Begins from a live model as it was saved, which it leaves unchanged."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._overlay = scorer, Overlay(scorer.encoder)

    def score(self, rows: LoggedRows, as_of: Array | None = None) -> Scored[LoggedRows]:
        """Score the next rows of the log, and take in their outcomes.

        Args:
            rows: In any order, though none may be earlier than a row of an earlier call.
            as_of: For each row an earlier time than its own, at which to read the state.
        """
        rows = self._overlay.complete(rows)
        assert rows.time is not None
        batch = self._overlay.replay(rows, rows.time if as_of is None else as_of)
        blocks = zip(rows.blocks(_BLOCK), batch.blocks(_BLOCK), strict=True)
        return Scored(rows, concat([self._scorer.columns_of(*block) for block in blocks]))
