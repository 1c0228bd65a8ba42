"""Batch scoring by Ray Data. Reading and writing stay with the caller."""

import logging
import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa
import ray
import ray.data

from hedgerank.cluster.connection import Cluster
from hedgerank.core.arrays import Columns
from hedgerank.core.parallel import thread_count
from hedgerank.core.rows import Rows
from hedgerank.io.sources import Source
from hedgerank.scoring.batch import joined, parsed, score_sources
from hedgerank.scoring.scorer import Scorer
from hedgerank.scoring.snapshot import Snapshot


def score_on(cluster: Cluster, scorer: Scorer, sources: Sequence[Source]) -> Iterator[pl.DataFrame]:
    """What `score_sources` gives. The input waits in the object store, which spills to disk."""
    with cluster.joined():
        workers, _ = cluster.room(most_threads=1)
        frames, blocks = deque[Any](), list[Any]()  # references into the store
        for chunk, rows in parsed(scorer, sources, (), thread_count(cluster.threads)):
            frames.append(ray.put(chunk.frame))
            blocks.append(ray.put(_packed(rows)))
        if not blocks:
            yield from score_sources(scorer, sources, 1)
            return
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        dataset = ray.data.from_arrow_refs(blocks)
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        scored = dataset.map_batches(
            _Scoring,
            fn_constructor_args=[ray.put(scorer.snapshot)],
            compute=ray.data.ActorPoolStrategy(size=min(workers, len(blocks))),
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=1,
        )
        for block in scored.iter_batches(batch_size=1, batch_format="pyarrow"):
            yield joined(ray.get(frames.popleft()), _unpacked(block))
        assert not frames


class _Scoring:
    def __init__(self, snapshot: Any) -> None:
        stored: Snapshot = ray.get(snapshot)
        # The store's arrays are read-only, and the compiled code takes only writable ones.
        self._scorer = Scorer(replace(stored, arrays=stored.arrays.writable()))

    def __call__(self, block: pa.Table) -> pa.Table:
        return _packed(self._scorer.score(_unpacked(block)).columns)


def _packed(rows: Rows | Columns) -> pa.Table:
    """A chunk as one cell, since its arrays differ in shape from each other and between chunks."""
    return pa.table({"chunk": pa.array([pickle.dumps(rows, protocol=5)], pa.large_binary())})


def _unpacked(block: pa.Table) -> Any:
    return pickle.loads(block["chunk"][0].as_buffer())
