"""Keeps embeddings from collapsing onto one direction."""

import torch
from torch import Tensor, nn

from hedgerank.ranker.group import ALONE, ProcessGroup

_EVERY = 16  # steps between estimates
_FLOOR = 0.005  # of a field's total variance: no direction is amplified more than about 14 times
_MEMORY_ROWS = 2048


class Whitening(nn.Module):
    """Evens out the directions of each field's gradients: g ← g (C + floor)^(-1/2), trace C = 1.

    Rows start at zero, and nearly all of a row's gradient points along its field's main effect.
    Left so, the other dimensions hardly move, and interactions between fields go unlearned.
    """

    def __init__(self, fields: int, dimension: int) -> None:
        super().__init__()
        identity = torch.eye(dimension).repeat(fields, 1, 1)
        self.covariance = nn.Buffer(identity / dimension)
        self.transform = nn.Buffer(identity.clone())
        self.steps = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def forward(self, gradient: Tensor, group: ProcessGroup = ALONE) -> Tensor:
        """Note [n, fields, dimension] gradients, and give each field's matrix for them."""
        if int(self.steps.add_(1)) % _EVERY == 1 and gradient.numel():
            self._estimate(gradient.transpose(0, 1), group)
        return self.transform

    def _estimate(self, by_field: Tensor, group: ProcessGroup) -> None:
        products = group.mean(by_field.mT @ by_field)
        rows = group.size * float(group.mean(torch.tensor(float(by_field.shape[1]))))
        trace = products.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
        recent = max(min(0.3, rows / _MEMORY_ROWS), _EVERY / (int(self.steps) + _EVERY))
        self.covariance.lerp_(torch.where(trace > 0, products / trace, self.covariance), recent)
        variances, directions = torch.linalg.eigh(self.covariance)
        self.transform.copy_(directions * (variances + _FLOOR).rsqrt()[:, None] @ directions.mT)
