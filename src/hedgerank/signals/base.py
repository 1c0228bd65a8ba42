"""The interface behind which every signal learns and scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config import Config
from hedgerank.core.arrays import Array
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.features.layout import Layout
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.ranker.ranker import Ranker


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a signal is built from."""

    config: Config
    layout: Layout
    ranker: Ranker | None  # to read, never to train; None if no task is built in
    device: torch.device


@dataclass(frozen=True, kw_only=True)
class View:
    """Rows as the scoring graph sees them, with the ranker's work done and no gradient."""

    slots: Tensor  # these five as in a `Batch`
    numbers: Tensor
    facts: Tensor
    position: Tensor
    explained: Tensor  # 0 where the batch has none
    noise: Tensor  # [n], uniform in [0, 1); when scoring, a hash of the row
    links: Tensor  # [n, tasks], built in or logged; NaN only where a log lacks its score
    embedded: Tensor | None  # [n, fields, dimension]; these three are None with no ranker
    crossed: Tensor | None  # [n, ranker.width]
    hidden: Tensor | None  # [n, ranker.hidden[-1]]
    tables: dict[str, Tensor]  # for each signal's table, "SIGNAL.TABLE": [n, its fields, width]


@dataclass(kw_only=True)
class PeriodContext:
    """The period being learned. Its batches carry start-of-period history."""

    number: int  # from 1; the first period's predictions come from an untrained ranker
    day: int | None  # its last day, counted from 1970; None in a log with no time
    rows: int  # in the whole period; 0 when an update brings only candidates
    batch_size: int  # the ranker's
    sample: LabelledBatch | None  # a capped random batch of its impressions
    rng: np.random.Generator  # this signal's own; torch's generator is seeded for it too
    view: Callable[[Batch], View]  # any batch, through the weights as they are now
    prequential: View | None  # of `sample`, by the model as it stood before the period
    candidates: Batch | None = None  # for `calibrate`: a capped batch of logged candidates
    prior_variances: Array | None = None  # for `calibrate`: see `Posteriors.prior_variances`
    last: bool = False  # for `calibrate`: this `fit` or `update` ends with it


class Signal(nn.Module):
    """Learns beside the ranker, and adds columns to the scoring graph.

    Parameters, buffers (of any shape, and an `Adam`'s too), `tables` and `notes` are saved and
    restored for it. `tables` follow the vocabulary, and reach `forward` through `View.tables`.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.tables: dict[str, SparseTable] = {}
        self.notes: dict[str, Any] = {}  # JSON, for the signal itself and for `inspect`

    def observe(self, period: PeriodContext) -> None:
        """Before anything learns the period."""

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        """For each chunk of all the period's rows, impressions or not, once the ranker has had it.

        `links` are each row's from just before it was learned, NaN if it is no impression.
        """

    def calibrate(self, period: PeriodContext) -> None:
        """Once the period is learned."""

    def forget(self, slots: Array) -> None:
        """These slots will stand for other ids from now on."""

    def left_out(self) -> dict[str, str]:
        """The columns that the log so far cannot give, each with the reason."""
        return {}

    def forward(self, view: View) -> dict[str, Tensor]:
        """The columns, each [n] and from its own row alone. It is traced, so it may branch on the
        signal's state but not on the rows."""
        raise NotImplementedError
