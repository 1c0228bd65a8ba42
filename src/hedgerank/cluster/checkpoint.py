"""Training state between two periods, as it travels within a run. It never reaches a model folder.

A snapshot will not do: until a run's last period, signals hold more than they save. So the network
goes whole, by `torch.save`, which keeps the weights as views of their optimiser's vector.
"""

import copy
import io
from dataclasses import dataclass
from typing import Any, Self

import torch

from hedgerank.core.saved import SavedArrays
from hedgerank.features.event_lists import learning_encoder
from hedgerank.features.learning import LearningEncoder
from hedgerank.training.monitor import Record
from hedgerank.training.network import Network

EncoderState = tuple[dict[str, Any], SavedArrays]


def state_of(encoder: LearningEncoder) -> EncoderState:
    """A copy that stays as it is while the encoder goes on."""
    return copy.deepcopy((encoder.notes, encoder.state()))


@dataclass(frozen=True)
class CheckpointShard:
    """One worker's part of a checkpoint. Only the first worker's has the encoder."""

    network: Network
    records: list[Record]
    encoder_state: EncoderState | None

    def encoder(self) -> LearningEncoder:
        """The encoder at the end of the period."""
        assert self.encoder_state is not None
        return learning_encoder(self.network.config, *self.encoder_state)

    def dump(self) -> bytes:
        """What `load` takes."""
        file = io.BytesIO()
        torch.save(self, file, pickle_protocol=5)
        return file.getvalue()

    @classmethod
    def load(cls, dumped: bytes) -> Self:
        """A piece that this run dumped."""
        return torch.load(io.BytesIO(dumped), weights_only=False)
