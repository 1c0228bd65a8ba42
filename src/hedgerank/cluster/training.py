"""Handing the loop to Ray Train, and taking back what the workers learned."""

import tempfile
from importlib.metadata import version
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer

from hedgerank.cluster.checkpoint import CheckpointShard, state_of
from hedgerank.cluster.checkpoint_actor import CheckpointActor, RunStatus
from hedgerank.cluster.connection import Cluster
from hedgerank.cluster.worker import Job, work
from hedgerank.core.saved import SavedArrays
from hedgerank.training.loop import Loop
from hedgerank.training.schedule import Period

_RESTARTS = 3
_USEFUL_THREADS = 4


def run_on(cluster: Cluster, loop: Loop, periods: list[Period]) -> list[str]:
    """Leave `loop` as its own `run` would. Returns a note of what it took."""
    with cluster.joined():
        workers, threads = cluster.room(most_threads=_USEFUL_THREADS)
        job = _job(loop, periods, workers, threads)
        _train(cluster, job, workers)
        status: RunStatus = ray.get(job.checkpoints.status.remote())
    if status.fault:
        raise status.fault
    assert status.periods == len(periods)
    _take_on(loop, [CheckpointShard.load(each) for each in status.checkpoint])
    restarts = status.starts - 1
    return [
        f"{workers} Ray worker{'s' * (workers != 1)} exchanged {status.exchanged / 1e6:,.1f} MB "
        f"and checkpointed {status.checkpointed / 1e6:,.1f} MB, with {restarts} "
        f"restart{'s' * (restarts != 1)}."
    ]


def _job(loop: Loop, periods: list[Period], workers: int, threads: int) -> Job:
    signals = list(loop.network.signals)
    shards = max(1, min(workers, len(signals)))
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    start = CheckpointShard(loop.network, loop.records, state_of(loop.encoder)).dump()
    return Job(
        periods=periods,
        checkpoints=ray.remote(CheckpointActor)
        .options(num_cpus=0, label_selector=here)
        .remote(start, shards),
        chunks={
            number: [ray.put(chunk) for chunk in loop.feed(number, period)]
            for number, period in enumerate(periods, len(loop.records) + 1)
        },
        signals=signals,
        shards=shards,
        guarded=loop.guarded,
        threads=threads,
        version=version("hedgerank"),
    )


def _train(cluster: Cluster, job: Job, workers: int) -> None:
    limits: dict[str, Any] = {"max_failures": _RESTARTS, "controller_failure_limit": _RESTARTS}
    with tempfile.TemporaryDirectory(prefix="hedgerank-") as unused:  # Ray Train wants a folder
        trainer = TorchTrainer(
            lambda: work(job),
            torch_config=TorchConfig(backend="gloo"),
            scaling_config=ScalingConfig(
                num_workers=workers, resources_per_worker={"CPU": job.threads}
            ),
            run_config=RunConfig(storage_path=unused, failure_config=FailureConfig(**limits)),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise cluster.failure(error) from error
        except SystemExit as ended:
            if ended.code:
                raise
            raise KeyboardInterrupt from None  # Ray Train answers Ctrl-C by exiting as a success


def _take_on(loop: Loop, shards: list[CheckpointShard]) -> None:
    """The encoder and the ranker of the first worker, and each signal from the one that has it."""
    loop.encoder, loop.records[:] = shards[0].encoder(), shards[0].records
    arrays = SavedArrays()
    for shard in reversed(shards):
        arrays |= shard.network.state(loop.encoder.vocabulary.size)
    notes = {name: s.notes for shard in shards for name, s in shard.network.signals.items()}
    loop.network.restore(arrays, notes)
