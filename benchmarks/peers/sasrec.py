"""torch-rechub's SASRec (Kang and McAuley, 2018), at a size that trains in a minute on one core.

It has 2 blocks of one head and 48 dimensions, and reads a user's latest 20 items. The loss is a
softmax over 512 sampled items at every position, in place of the paper's single negative.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch_rechub.basic.features import SequenceFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.matching import SASRec

from benchmarks.peers.event_logs import CatalogueScorer, Histories, Integers

DIMENSION, BLOCKS, LENGTH, DROPOUT = 48, 2, 20, 0.2
NEGATIVES = 512
BATCH_EVENTS = 1024
LEARNING_RATE = 0.003


def fit(events: pl.DataFrame, *, epochs: int = 15) -> SelfAttentive:
    """Train, with a learning rate that falls to 0 over the epochs."""
    torch.manual_seed(0)
    model = SelfAttentive(events)
    model.train(epochs)
    return model


class SelfAttentive(CatalogueScorer):
    """The library's network. Its item 0 is padding, so each code is 1 higher there."""

    def __init__(self, events: pl.DataFrame) -> None:
        super().__init__(events)
        size, start = len(self.catalogue) + 1, RandomNormal(0, 0.02)
        items = SequenceFeature("seq", size, DIMENSION, pooling="concat", initializer=start)
        self._network = SASRec([items], max_len=LENGTH, dropout_rate=DROPOUT, num_blocks=BLOCKS)
        self._table = self._network.item_emb.embed_dict["seq"]
        torch.nn.init.normal_(self._network.position_emb.weight, std=0.02)

    def train(self, epochs: int) -> None:
        """Learn to predict each event from the user's events before it."""
        batches = _batches(self.training)
        optimiser = torch.optim.Adam(self._network.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * len(batches))
        for _ in range(epochs):
            for index in torch.randperm(len(batches)).tolist():
                optimiser.zero_grad()
                self._loss(batches[index]).backward()
                optimiser.step()
                schedule.step()
        self._network.eval()

    @torch.no_grad()
    def scores(self, histories: Histories) -> NDArray[np.float32]:
        """See `CatalogueScorer`."""
        items = _padded([sequence[-LENGTH:] for sequence in histories.sequences()])
        last = (items.count_nonzero(dim=1) - 1).clamp(min=0)
        users = self._states(items)[torch.arange(len(items)), last]
        return (users[: len(histories)] @ self._table.weight[1:].T).numpy()

    def _states(self, items: torch.Tensor) -> torch.Tensor:
        return self._network.seq_forward({"seq": items}, self._table(items))

    def _loss(self, items: torch.Tensor) -> torch.Tensor:
        targets = items[:, 1:]
        states = self._states(items[:, :-1])[targets != 0]
        right = (states * self._table(targets[targets != 0])).sum(dim=1, keepdim=True)
        wrong = states @ self._table(torch.randint(len(self.catalogue), (NEGATIVES,)) + 1).T
        return -torch.cat([right, wrong], dim=1).log_softmax(dim=1)[:, 0].mean()


def _batches(histories: Histories) -> list[torch.Tensor]:
    """Windows that hold each event once as a target, batched by length to spare padding."""
    windows = [
        sequence[max(0, end - LENGTH - 1) : end]
        for sequence in histories.sequences()
        for end in range(len(sequence), 1, -LENGTH)
    ]
    np.random.default_rng(0).shuffle(windows)
    windows.sort(key=len)
    numbers = np.cumsum([len(window) - 1 for window in windows]) // BATCH_EVENTS
    cuts = np.searchsorted(numbers, np.arange(numbers[-1] + 2))
    return [_padded(windows[start:end]) for start, end in pairwise(cuts)]


def _padded(sequences: Sequence[Integers]) -> torch.Tensor:
    """At least 2 rows of 3 items, since the library drops any dimension of size 1."""
    items = np.zeros((max(2, len(sequences)), max(3, *map(len, sequences))), np.int64)
    for row, sequence in enumerate(sequences):
        items[row, : len(sequence)] = sequence + 1
    return torch.from_numpy(items)
