"""Holds a run's latest checkpoint beside the caller, so that no shared storage is needed."""

from collections import defaultdict
from dataclasses import dataclass

from hedgerank.core.errors import HedgerankError

Checkpoint = list[bytes]  # a shard from each of the first few workers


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
    """A Ray actor. A checkpoint counts once all its shards are in."""

    def __init__(self, start: bytes, shards: int) -> None:
        self._status = RunStatus([start] * shards)
        self._incomplete: defaultdict[int, dict[int, bytes]] = defaultdict(dict)

    def resume(self, rank: int) -> tuple[int, bytes, bytes | None]:
        """The periods done, the first worker's shard, and this worker's own if it has another."""
        status, (first, *others) = self._status, self._status.checkpoint
        if rank == 0:
            status.starts += 1
            self._incomplete.clear()
        return status.periods, first, others[rank - 1] if 0 < rank <= len(others) else None

    def save(self, periods: int, rank: int, shard: bytes, exchanged: int) -> None:
        """Take a worker's state after some periods, and the bytes that the last one exchanged."""
        status, shards = self._status, self._incomplete[periods]
        shards[rank] = shard
        if len(shards) == len(status.checkpoint):
            del self._incomplete[periods]
            status.periods, status.checkpoint = periods, [shards[r] for r in sorted(shards)]
            status.exchanged += exchanged
            status.checkpointed += sum(map(len, status.checkpoint))

    def refuse(self, fault: HedgerankError) -> None:
        """Note an error that trying again would not cure."""
        self._status.fault = fault

    def status(self) -> RunStatus:
        """The run so far."""
        return self._status
