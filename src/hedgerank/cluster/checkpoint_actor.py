"""Holds a run's latest checkpoint beside the caller, so that no shared storage is needed."""

from collections import defaultdict
from dataclasses import dataclass

from hedgerank.core.errors import HedgerankError

Checkpoint = list[bytes]  # a piece from each of the first few workers


@dataclass
class RunStatus:
    """How far a run has got."""

    checkpoint: Checkpoint
    periods: int = 0  # of this run, that the checkpoint has learned
    fault: HedgerankError | None = None
    starts: int = 0
    exchanged: int = 0  # bytes, in those periods
    checkpointed: int = 0  # likewise


class CheckpointActor:
    """A Ray actor. A checkpoint counts once all its pieces are in."""

    def __init__(self, start: bytes, pieces: int) -> None:
        self._outcome = RunStatus([start] * pieces)
        self._coming: defaultdict[int, dict[int, bytes]] = defaultdict(dict)

    def resume(self, rank: int) -> tuple[int, bytes, bytes | None]:
        """The periods done, the first worker's piece, and this worker's own if it has another."""
        outcome, (first, *others) = self._outcome, self._outcome.checkpoint
        if rank == 0:
            outcome.starts += 1
            self._coming.clear()
        return outcome.periods, first, others[rank - 1] if 0 < rank <= len(others) else None

    def keep(self, periods: int, rank: int, piece: bytes, exchanged: int) -> None:
        """Take a worker's state after some periods, and the bytes that the last one exchanged."""
        outcome, pieces = self._outcome, self._coming[periods]
        pieces[rank] = piece
        if len(pieces) == len(outcome.checkpoint):
            del self._coming[periods]
            outcome.periods, outcome.checkpoint = periods, [pieces[r] for r in sorted(pieces)]
            outcome.exchanged += exchanged
            outcome.checkpointed += sum(map(len, outcome.checkpoint))

    def refuse(self, fault: HedgerankError) -> None:
        """Note an error that trying again would not cure."""
        self._outcome.fault = fault

    def outcome(self) -> RunStatus:
        """The run so far."""
        return self._outcome
