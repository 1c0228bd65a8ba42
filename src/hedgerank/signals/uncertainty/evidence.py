"""The evidence estimate: the error that an id's rows share, given how much was seen of the id."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array
from hedgerank.signals.uncertainty.residuals import Repeats

_EDGES = np.geomspace(1e-3, 1e5, 47)  # of the bins of I
_RATES = np.geomspace(1e-3, 1e2, 61)  # the values of b that are tried
_RIDGE = 2.0  # a standard normal prior on a, which decides only where no pair has a small I
_USUAL = (0.0, 1.0, 0.1)  # a curve to weigh the first pairs by


class Evidence(nn.Module):
    """v = a / (1 + b I) + c for each role (user, item), where I = Σq over the id's past rows.

    Each period's pairs are added to bins of I that fade with age, so the curves rest on several
    periods while the state stays small.
    """

    def __init__(self, roles: int) -> None:
        super().__init__()
        self.curves = nn.Buffer(torch.tensor([_USUAL] * roles).reshape(roles, 3))
        self.bins = nn.Buffer(torch.zeros(roles, 3, len(_EDGES) + 1, dtype=torch.float64))

    def forward(self, seen: Tensor) -> Tensor:
        """v from I, both [roles, n]."""
        a, b, c = self.curves[:, 0:1], self.curves[:, 1:2], self.curves[:, 2:3]
        return (a / b) / (1 / b + seen) + c

    def learn(self, groups: Sequence[Repeats], seen: Array, kept: float) -> None:
        """Add a period's groups. `seen` is I as [roles, n]; older pairs keep a share `kept`."""
        for role, group in enumerate(groups):
            if not len(group):
                continue
            before, curve = kept * self.bins[role].cpu().numpy(), self.curves[role].tolist()
            evidence = seen[role, group.first].astype(np.float64)
            which = np.searchsorted(_EDGES, evidence)
            for _ in range(2):  # the weights depend on the curve
                a, b, c = curve
                precision = group.precision(a / (1 + b * evidence) + c)
                terms = group.pairs, group.shared, group.pairs * evidence
                bins = before + [np.bincount(which, precision * t, len(_EDGES) + 1) for t in terms]
                curve = list(fit_curve(*bins))
            self.bins[role], self.curves[role] = torch.from_numpy(bins), torch.tensor(curve)


def fit_curve(pairs: Array, shared: Array, evidence: Array) -> tuple[float, float, float]:
    """a, b, c ≥ 0 by weighted least squares, from each bin's ΣD, ΣN and ΣDI.

    For a given b the problem is linear, and its optimum is the free one or has a or c at 0.
    """
    if not (used := pairs > 0).any():
        return _USUAL
    pairs, shared = pairs[used], shared[used]
    shape = 1 / (1 + _RATES[:, None] * evidence[used] / pairs)
    aa, ac, cc = shape**2 @ pairs + _RIDGE, shape @ pairs, pairs.sum()
    ay, cy, zero = shape @ shared, shared.sum(), np.zeros(len(_RATES))
    free = (ay * cc - ac * cy) / (aa * cc - ac**2)
    a = np.stack([zero, free, ay / aa]).clip(0)
    c = np.stack([zero + cy / cc, (cy - ac * free) / cc, zero]).clip(0)
    loss = a * a * aa + 2 * a * c * ac + c * c * cc - 2 * (a * ay + c * cy)
    best = np.unravel_index(loss.argmin(), loss.shape)
    return float(a[best]), float(_RATES[best[1]]), float(c[best])
