"""The network that describes a cohort's predictions, and how it is fitted."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hedgerank.ranker.optimiser import Adam

LEVELS = (0.01, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99)
LARGEST_Z = 5.0

_KNOTS = [NormalDist().inv_cdf(level) for level in LEVELS]
_NARROWEST = 0.002  # a spread or a gap between quantiles, in standard deviations of all rows
_STEEPEST = 20  # one absurd prediction cannot wreck the weights
_RATE, _DECAY, _PASSES = 0.01, 0.02, 4
_FEWEST_STEPS, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 32, 1024  # in a pass


class Cohort(NamedTuple):
    """The distribution of the standardised link, for each of n rows."""

    mean: Tensor  # [1, n]
    median: Tensor  # [1, n]
    sd: Tensor  # [1, n]
    gaps: Tensor  # [quantiles − 1, n], between neighbouring quantiles


class Branch(nn.Module):
    """The mean, spread and ordered quantiles of a prediction, given some features alone.

    Li et al., "MBD: A Model-Based Debiasing Framework", arXiv:2603.14422. Inputs are [n, width];
    inside, rows run along the last axis, where ONNX Runtime's small operations are fastest.
    """

    def __init__(self, width: int, hidden: Sequence[int], *, squared: bool = False) -> None:
        super().__init__()
        self.squared = squared
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([width, *hidden]))
        self.head = nn.Linear(hidden[-1], 2 + len(LEVELS))
        self.centre, self.scale = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        gaps, middle = len(LEVELS) - 1, len(LEVELS) // 2
        below = torch.ones(len(LEVELS), gaps).tril(-1)
        floor, ceiling = torch.zeros(gaps, 1), torch.ones(gaps, 1)
        floor[0], ceiling[-1] = -1e6, 1e6  # the outer pieces go on into the tails
        self.from_median = nn.Buffer(below - below[middle], persistent=False)
        self.levels = nn.Buffer(torch.tensor(LEVELS)[:, None], persistent=False)
        self.rises = nn.Buffer(torch.tensor(_KNOTS).diff()[None], persistent=False)
        self.floor = nn.Buffer(floor, persistent=False)
        self.ceiling = nn.Buffer(ceiling, persistent=False)
        with torch.no_grad():  # start as a standard normal
            self.head.weight.zero_()
            self.head.bias.copy_(torch.cat([torch.zeros(3), self.rises[0].log()]))

    def forward(self, inputs: Tensor) -> Cohort:
        return self._cohort(self._hidden(inputs))

    def standardise(self, links: Tensor) -> Tensor:
        """Links on the scale on which the branch works."""
        return (links - self.centre) / self.scale

    def z(self, cohort: Cohort, standard: Tensor) -> Tensor:
        """[1, n]: Φ⁻¹ of the level at each quantile, and linear between and beyond them."""
        starts = torch.addmm(cohort.median, self.from_median[:-1], cohort.gaps)
        passed = ((standard - starts) / cohort.gaps).maximum(self.floor).minimum(self.ceiling)
        return (self.rises @ passed + _KNOTS[0]).clamp(-LARGEST_Z, LARGEST_Z)

    def set_scale(self, links: Tensor) -> None:
        """Take the level and spread of these links as 0 and 1, leaving out wild values."""
        ordered = links.double().sort().values
        trim = len(links) // 1000
        tame = ordered.clamp(ordered[trim], ordered[-1 - trim])
        spread = float(tame.std(correction=0))
        self.centre.fill_(tame.mean())
        self.scale.fill_(spread if spread > 1e-12 else 1.0)

    def step(
        self, optimiser: Adam, inputs: Tensor, links: Tensor, sources: Sequence[Tensor] = ()
    ) -> Sequence[Tensor]:
        """Descend squared error for the mean, pinball loss for the quantiles, and for the variance
        the paper's squared error or the Gaussian likelihood, which is least at the same value.

        Returns the gradients of `sources`.
        """
        cohort = self(inputs)
        quantiles = torch.addmm(cohort.median, self.from_median, cohort.gaps)
        outputs = torch.cat([cohort.mean, cohort.sd, quantiles])
        with torch.no_grad():
            errors = outputs - self.standardise(links)
            excess = cohort.sd.square() - errors[:1].square()
            spread = excess * cohort.sd if self.squared else excess / cohort.sd.square()
            pinball = errors[2:].sign().mul_(0.5).add_(0.5 - self.levels)
            slope = torch.cat([errors[:1], 0.5 * spread, pinball]).clamp_(-_STEEPEST, _STEEPEST)
        return optimiser.step(outputs, slope.div_(len(links)), sources)

    @torch.no_grad()
    def fit(self, inputs: Tensor, links: Tensor) -> None:
        """Fit a new branch to these rows. `inputs` is overwritten."""
        self.set_scale(links)
        spread, mean = torch.std_mean(inputs, 0, correction=0)
        per_unit = (spread > 1e-6) / (spread + 0.05)  # what never varied counts for nothing
        inputs.sub_(mean).mul_(per_unit)
        steps = max(_FEWEST_STEPS, len(links) // _LARGEST_BATCH)
        steps = max(1, min(steps, len(links) // _SMALLEST_BATCH))
        optimiser = Adam(self.parameters(), _RATE, decay=_DECAY)
        with optimiser.learning(horizon=steps):
            for _ in range(_PASSES):
                for rows in torch.randperm(len(links)).to(links.device).tensor_split(steps):
                    self.step(optimiser, inputs.index_select(0, rows), links[rows])
        self._balance(self._hidden(inputs), self.standardise(links))
        weight, bias = self.layers[0].parameters()
        bias.sub_(weight.mul_(per_unit) @ mean)

    def _balance(self, hidden: Tensor, standard: Tensor) -> None:
        """Move the mean and the median until neither the residual nor z is correlated with the last
        hidden layer. Gradient descent leaves them only nearly so; Newton's method finishes it."""
        design = torch.cat([hidden, torch.ones_like(hidden[:1])])
        ridge = torch.eye(len(design), device=design.device)

        def move(output: int, residual: Tensor, sensitivity: Tensor | float) -> None:
            curvature = (design * sensitivity) @ design.T + ridge
            shift = torch.linalg.solve(curvature.double(), (design @ residual[0]).double()).float()
            self.head.weight[output] += shift[:-1]
            self.head.bias[output] += shift[-1]

        move(0, (standard - self._cohort(hidden).mean).clamp(-_STEEPEST, _STEEPEST), 1.0)
        for _ in range(2):
            cohort = self._cohort(hidden)
            move(1, self.z(cohort, standard), self.rises @ (self.levels.diff(dim=0) / cohort.gaps))

    def _hidden(self, inputs: Tensor) -> Tensor:
        hidden = inputs.T
        for layer in self.layers:
            hidden = _apply(layer, hidden).relu()
        return hidden

    def _cohort(self, hidden: Tensor) -> Cohort:
        mean, median, logs = _apply(self.head, hidden).split([1, 1, len(LEVELS)])
        widths = logs.clamp(max=8).exp() + _NARROWEST
        return Cohort(mean, median, *widths.split([1, len(LEVELS) - 1]))


def _apply(layer: nn.Module, columns: Tensor) -> Tensor:
    weight, bias = layer.parameters()
    return torch.addmm(bias[:, None], weight, columns)
