"""The one loop: predict a period, learn it, calibrate, record it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Array, Rows, count, take
from hedgerank.core.parallel import ahead
from hedgerank.core.progress import progress
from hedgerank.features.encoder import Encoder
from hedgerank.ranker.group import ALONE, ProcessGroup
from hedgerank.signals.base import Period
from hedgerank.training.feed import Feed
from hedgerank.training.monitor import Record, collapse, describe, measure, refusal
from hedgerank.training.network import Network, seeded
from hedgerank.training.schedule import Stretch

_AVERAGED_SHARE = 0.25  # of a period's steps


class EncodedChunk(NamedTuple):
    """A chunk of a period, encoded. After the last comes one with the candidates, or None."""

    batch: Rows | None
    slots: int  # the size of the vocabulary
    evicted: Array
    closes: bool = False


@dataclass(kw_only=True)
class Loop:
    """Encoding needs no weights, so it runs ahead in a thread of its own."""

    encoder: Encoder
    network: Network
    feed: Feed
    records: list[Record]  # one for each period so far; `run` adds to it
    guarded: bool  # refuse a period whose prequential metrics collapse
    threads: int
    group: ProcessGroup = ALONE  # shares the ranker's steps

    def run(self, stretches: Sequence[Stretch]) -> None:
        """Learn the stretches in order."""
        numbered = list(enumerate(stretches, len(self.records) + 1))
        encoded = (piece for number, each in numbered for piece in self._encode(number, each))
        pieces = ahead(encoded, self.threads)
        total, done = max(1, sum(each.rows for each in stretches)), 0
        with progress("Learning") as advance:

            def tick(rows: int) -> None:
                nonlocal done
                advance((done := done + rows) / total)

            try:
                for number, stretch in numbered:
                    self._learn(number, stretch, pieces, tick)
            finally:
                pieces.close()

    def _encode(self, number: int, stretch: Stretch) -> Iterator[EncodedChunk]:
        encoder, candidates = self.encoder, None
        today = encoder.notes.get("today")
        if stretch.days:
            encoder.open(
                stretch.days[0] if today is None else max(today, stretch.days[0]), stretch.days
            )
        for rows, are_candidates in self.feed(number, stretch):
            if are_candidates:
                candidates = encoder.encode(encoder.complete(rows))
            else:
                batch, evicted = encoder.learn(rows, number)
                yield EncodedChunk(batch, encoder.vocabulary.size, evicted)
        if stretch.rows:
            encoder.close(stretch.next_day if today is None else max(today, stretch.next_day))
        yield EncodedChunk(candidates, encoder.vocabulary.size, np.zeros(0, np.int64), closes=True)

    def _learn(
        self,
        number: int,
        stretch: Stretch,
        pieces: Iterator[EncodedChunk],
        tick: Callable[[int], None],
    ) -> None:
        periods: dict[str, Period] = {}
        for index, piece in enumerate(pieces):
            self.network.resize(piece.slots, piece.evicted)
            if index == 0:
                periods = self._predict(number, stretch, None if piece.closes else piece.batch)
                self._each_signal(periods, "observe")
            if piece.closes or piece.batch is None:
                for period in periods.values():
                    period.candidates, period.last = piece.batch, stretch.last
                self._each_signal(periods, "calibrate")
                return
            self._each_signal(periods, "learn", piece.batch, self._train(stretch, piece.batch))
            tick(count(piece.batch))

    def _predict(self, number: int, stretch: Stretch, first: Rows | None) -> dict[str, Period]:
        """Predict a sample of the period before it is learned. Returns each signal's `Period`."""
        network, config = self.network, self.encoder.config
        sample = prequential = None
        if first and first["@impression"].any():
            sample = take(_impressions(first), slice(config.training.sample_rows))
            with seeded(config.training.seed, number):
                prequential = network.view(sample) if network.signals else None
        record: Record = {"period": stretch.name, "rows": stretch.rows, "tasks": {}}
        if sample and self.records:
            links = prequential.links if prequential else network.links(sample)
            record["tasks"] = measure(config, sample, links.cpu().numpy())
            record |= describe(config, network.layout, sample)
        if self.guarded and (fault := collapse(config.kinds, record, self.records)):
            raise refusal(
                f"on {stretch.name}, {fault}. "
                "Check the feed for broken labels or columns. If the change is real, use --force."
            )
        self.records.append(record)
        return {
            name: Period(
                number=number,
                day=stretch.days[1] if stretch.days else None,
                rows=stretch.rows,
                batch_size=stretch.batch_size,
                sample=sample,
                rng=np.random.default_rng([config.training.seed, number, *name.encode()]),
                view=network.view,
                prequential=prequential,
            )
            for name in network.signals
        }

    def _train(self, stretch: Stretch, batch: Rows) -> Tensor:
        """The ranker learns a chunk's impressions. Returns the links that it gave them first."""
        ranker, shown = self.network.ranker, batch["@impression"]
        links = np.where(shown[:, None], batch["given"], np.float32("nan"))
        if ranker and shown.any():
            horizon = max(1, _AVERAGED_SHARE * stretch.rows / stretch.batch_size)
            passes = [
                ranker.learn(_impressions(batch), stretch.batch_size, horizon, self.group)
                for _ in range(stretch.passes)
            ]
            links[shown] = np.where(ranker.built_in, passes[0].cpu().numpy(), links[shown])
        return torch.from_numpy(links).to(self.network.device)

    def _each_signal(self, periods: dict[str, Period], hook: str, *arguments: Any) -> None:
        for name, period in periods.items():
            with seeded(int(period.rng.integers(1 << 62))):
                getattr(self.network.signals[name], hook)(period, *arguments)


def _impressions(batch: Rows) -> Rows:
    return batch if batch["@impression"].all() else take(batch, batch["@impression"])
