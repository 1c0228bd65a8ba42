"""The body of the ranker."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class DeepCross(nn.Module):
    """Stacked DCN-v2 (Wang et al., 2021) with low-rank cross layers.

    x ← x₀ ⊙ (U V x + b) + x for each cross layer, then a ReLU network; [n, width] → [n, hidden].
    The weights of the `dormant` inputs start at zero, so that one which was always 0 in
    training (a missing flag, history in a first period) has no effect when it is not.
    """

    def __init__(
        self, width: int, dormant: Sequence[int], layers: int, rank: int, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Linear(width, rank, bias=False) for _ in range(layers))
        self.up = nn.ModuleList(nn.Linear(rank, width) for _ in range(layers))
        self.deep = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([width, *hidden]))
        with torch.no_grad():
            for layer in self.down:  # embeddings are small, and products of two start smaller
                layer.get_parameter("weight").mul_(4)
            for layer in [*self.down, self.deep[0]]:
                layer.get_parameter("weight")[:, list(dormant)] = 0

    def cross(self, inputs: Tensor) -> Tensor:
        """The cross layers alone."""
        crossed = inputs
        for down, up in zip(self.down, self.up, strict=True):
            crossed = (inputs * up(down(crossed))).add_(crossed)
        return crossed

    def forward(self, crossed: Tensor) -> Tensor:
        """The deep layers, on what `cross` gave."""
        for layer in self.deep:
            crossed = layer(crossed).relu_()
        return crossed
