"""The one loop: predict a period, learn it, calibrate, record it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Array
from hedgerank.core.batches import LIST_SIZE, Batch, LabelledBatch
from hedgerank.core.parallel import ahead
from hedgerank.core.progress import progress
from hedgerank.core.rows import LoggedRows
from hedgerank.features.learning import LearningEncoder
from hedgerank.ranker.group import ALONE, ProcessGroup
from hedgerank.signals.base import PeriodContext
from hedgerank.training.checks.label_order import check_label_order
from hedgerank.training.feed import Feed
from hedgerank.training.monitor import Record, measure
from hedgerank.training.network import Network, seeded
from hedgerank.training.schedule import Period


class EncodedChunk(NamedTuple):
    """A chunk of a period, encoded. The last has no batch, and may have candidates."""

    batch: LabelledBatch | None
    slots: int  # the size of the vocabulary
    evicted: Array
    candidates: Batch | None = None
    prior_variances: Array | None = None  # of the posteriors, once the period is closed
    rows: int = 0  # of the log


@dataclass(kw_only=True)
class Loop:
    """Encoding needs no weights, so it runs ahead in a thread of its own."""

    encoder: LearningEncoder
    network: Network
    feed: Feed
    records: list[Record]  # one for each period so far; `run` adds to it
    guarded: bool  # refuse a period whose labels no longer follow the predictions
    threads: int
    group: ProcessGroup = ALONE  # shares the ranker's steps

    def run(self, periods: Sequence[Period]) -> None:
        """Learn the periods in order."""
        numbered = list(enumerate(periods, len(self.records) + 1))
        encoded = (chunk for number, each in numbered for chunk in self._encode(number, each))
        chunks = ahead(encoded, self.threads)
        total, done = max(1, sum(each.rows for each in periods)), 0
        with progress("Learning") as advance:

            def tick(rows: int) -> None:
                nonlocal done
                advance((done := done + rows) / total)

            try:
                for number, period in numbered:
                    self._learn(number, period, chunks, tick)
            finally:
                chunks.close()

    def _encode(self, number: int, period: Period) -> Iterator[EncodedChunk]:
        encoder, candidates = self.encoder, None
        today = encoder.notes.get("today")
        encoder.begin(period.rows)
        if period.days:
            encoder.open(
                period.days[0] if today is None else max(today, period.days[0]), period.days
            )
        for rows in self.feed(number, period):
            if isinstance(rows, LoggedRows):
                for piece in encoder.pieces(rows):
                    batch, evicted = encoder.learn(piece, number)
                    yield EncodedChunk(batch, encoder.vocabulary.size, evicted, rows=len(piece))
            else:
                candidates = encoder.encode_candidates(rows)
        if period.rows:
            encoder.close(period.next_day if today is None else max(today, period.next_day))
        priors = encoder.history.posteriors.prior_variances if encoder.history.posteriors else None
        yield EncodedChunk(None, encoder.vocabulary.size, np.zeros(0, np.int64), candidates, priors)

    def _learn(
        self,
        number: int,
        period: Period,
        chunks: Iterator[EncodedChunk],
        tick: Callable[[int], None],
    ) -> None:
        contexts: dict[str, PeriodContext] = {}
        for index, chunk in enumerate(chunks):
            self.network.resize(chunk.slots, chunk.evicted)
            if index == 0:
                contexts = self._predict(number, period, chunk.batch)
                self._each_signal(contexts, "observe")
            if chunk.batch is None:
                for context in contexts.values():
                    context.candidates, context.last = chunk.candidates, period.last
                    context.prior_variances = chunk.prior_variances
                self._each_signal(contexts, "calibrate")
                return
            links = self._train(period, chunk.batch)
            self._each_signal(contexts, "learn", chunk.batch, links)
            tick(chunk.rows)

    def _predict(
        self, number: int, period: Period, first: LabelledBatch | None
    ) -> dict[str, PeriodContext]:
        """Predict a sample of the period before it is learned. Returns each signal's context."""
        network, config = self.network, self.encoder.config
        sample = prequential = None
        if first and first.impression.any():
            sample = _sample_of(first, config.training.sample_rows)
            with seeded(config.training.seed, number):
                prequential = network.view(sample) if network.signals else None
        record: Record = {"period": period.name, "rows": period.rows, "tasks": {}}
        self.records.append(record)
        if sample and len(self.records) > 1:
            links = (prequential.links if prequential else network.links(sample)).cpu().numpy()
            record["tasks"] = measure(config, sample, links)
            if self.guarded:
                check_label_order(config, sample, links, self.records)
        return {
            name: PeriodContext(
                number=number,
                day=period.days[1] if period.days else None,
                rows=period.rows,
                batch_size=period.pace.batch_size,
                sample=sample,
                rng=np.random.default_rng([config.training.seed, number, *name.encode()]),
                view=network.view,
                prequential=prequential,
            )
            for name in network.signals
        }

    def _train(self, period: Period, batch: LabelledBatch) -> Tensor:
        """The ranker learns a chunk. Returns the links that it gave the impressions first."""
        ranker, shown = self.network.ranker, batch.impression
        links = np.where(shown[:, None], batch.given, np.float32("nan"))
        if ranker:
            own = ranker.learn(batch, period.pace, self.group)
            links[shown] = np.where(ranker.built_in, own.cpu().numpy(), links[shown])
        return torch.from_numpy(links).to(self.network.device)

    def _each_signal(self, contexts: dict[str, PeriodContext], hook: str, *arguments: Any) -> None:
        for name, context in contexts.items():
            with seeded(int(context.rng.integers(1 << 62))):
                getattr(self.network.signals[name], hook)(context, *arguments)


def _sample_of(batch: LabelledBatch, size: int) -> LabelledBatch:
    """Some impressions, or some rows of sampled lists that are weighted to stand for all that was
    retrieved. Lists have many rows for each event, so a smaller sample of them has to do."""
    if batch.log_size is None:
        return batch.impressions().take(slice(size))
    rows = batch.take(slice(max(LIST_SIZE, size // 16))).impressions()
    assert rows.log_size is not None
    sizes = np.where((rows.labels > 0).any(axis=1), 1, np.exp(rows.log_size))
    return replace(rows, weight=rows.weight * sizes)
