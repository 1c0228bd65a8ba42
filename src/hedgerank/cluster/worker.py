"""What each Ray Train worker runs: the one loop, with a checkpoint after each period."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import ray

from hedgerank.cluster import checkpoint
from hedgerank.cluster.exchange import TorchProcessGroup
from hedgerank.core.errors import ClusterError, HedgerankError
from hedgerank.core.rows import Rows
from hedgerank.signals.base import PeriodContext
from hedgerank.training.loop import EncodedChunk, Loop
from hedgerank.training.schedule import Period
from hedgerank.training.trainer import torch_for


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every worker is told."""

    periods: list[Period]
    chunks: dict[int, list[Any]]  # in the object store, by the period's number
    signals: list[str]
    shards: int  # of a checkpoint
    checkpoints: Any  # the handle of the `CheckpointActor`
    guarded: bool
    threads: int
    version: str

    def feed(self, number: int, period: Period) -> Iterator[Rows]:
        """Copies, since the object store's arrays cannot be written to."""
        return (copy.deepcopy(ray.get(each)) for each in self.chunks[number])


def work(job: Job) -> None:
    """Go on from the latest checkpoint. Ray Train calls this again if any worker dies."""
    group = TorchProcessGroup()
    try:
        if others := set(group.all_gather(version("hedgerank"))) - {job.version}:
            raise ClusterError(
                f"A Ray worker has hedgerank {min(others)}, and this is {job.version}. Install "
                "one version on every node."
            )
        with torch_for(job.threads, "cpu"):
            loop = _resumed(job, group)
            loop.run(job.periods[loop.done :])
    except HedgerankError as fault:  # every worker has it, and a restart would meet it again
        ray.get(job.checkpoints.refuse.remote(fault))


def _resumed(job: Job, group: TorchProcessGroup) -> WorkerLoop:
    done, first, own = ray.get(job.checkpoints.resume.remote(group.rank))
    shared = checkpoint.CheckpointShard.load(first)
    network = (checkpoint.CheckpointShard.load(own) if own else shared).network
    for name in set(network.signals) - set(job.signals[group.rank :: group.size]):
        network.drop(name)
    return WorkerLoop(
        encoder=shared.encoder(),
        network=network,
        feed=job.feed,
        records=shared.records,
        guarded=job.guarded,
        threads=job.threads,
        group=group,
        job=job,
        done=done,
    )


@dataclass(kw_only=True)
class WorkerLoop(Loop):
    """The loop over this worker's share of the ranker's steps, and its own signals."""

    group: TorchProcessGroup = field(default_factory=TorchProcessGroup)
    job: Job
    done: int  # periods of this run
    _encoders: dict[int, checkpoint.EncoderState] = field(default_factory=dict)
    _fault: HedgerankError | None = None

    def _encode(self, number: int, period: Period) -> Iterator[EncodedChunk]:
        """Copy the encoder as it closes a period: it is further on when that has been learned."""
        for chunk in super()._encode(number, period):
            if chunk.batch is None and self.group.rank == 0:
                self._encoders[number] = checkpoint.state_of(self.encoder)
            yield chunk

    def _each_signal(self, contexts: dict[str, PeriodContext], hook: str, *arguments: Any) -> None:
        """Hold an error until the period ends: the other workers would wait for this one."""
        try:
            if not self._fault:
                super()._each_signal(contexts, hook, *arguments)
        except HedgerankError as fault:
            self._fault = fault

    def _learn(
        self,
        number: int,
        period: Period,
        chunks: Iterator[EncodedChunk],
        tick: Callable[[int], None],
    ) -> None:
        group, before = self.group, self.group.sent
        super()._learn(number, period, chunks, tick)
        faults, sent = zip(*group.all_gather((self._fault, group.sent - before)), strict=True)
        if any(faults):
            raise next(filter(None, faults))
        self.done += 1
        if group.rank < self.job.shards:
            shard = checkpoint.CheckpointShard(
                self.network, self.records, self._encoders.pop(number, None)
            )
            ray.get(
                self.job.checkpoints.save.remote(self.done, group.rank, shard.dump(), sum(sent))
            )
