"""The network that describes a cohort's predictions, and its loss."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn

LEVELS = (0.01, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99)
HINGE_QUANTILES = (0.0, 0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98)  # of a curved input
GRADIENT_CLIP = 20  # one absurd prediction cannot wreck the weights

_KNOTS = [NormalDist().inv_cdf(level) for level in LEVELS]
_LARGEST_Z = 5.0
_NARROWEST = 0.002  # a spread or a gap between quantiles, in standard deviations of all rows


class Cohort(NamedTuple):
    """The distribution of the standardised link, for each of n rows."""

    mean: Tensor  # [1, n]
    median: Tensor  # [1, n]
    sd: Tensor  # [1, n]
    gaps: Tensor  # [quantiles − 1, n], between neighbouring quantiles

    @classmethod
    def of(cls, outputs: Tensor) -> Cohort:
        """From a head's outputs: the mean, the median, then the logs of the sd and of the gaps."""
        mean, median, logs = outputs.split([1, 1, len(LEVELS)])
        widths = logs.clamp(max=8).exp() + _NARROWEST
        return cls(mean, median, *widths.split([1, len(LEVELS) - 1]))


class Branch(nn.Module):
    """The mean, spread and ordered quantiles of a prediction, given some features alone.

    Li et al., "MBD: A Model-Based Debiasing Framework", arXiv:2603.14422. One hidden layer, and
    beside it fixed hinges, which let the outputs follow any curve in the `curved` inputs. Inputs
    are [n, width]; all else has rows along the last axis, where small operations are fastest.
    """

    def __init__(self, width: int, hidden: int, curved: Sequence[int] = ()) -> None:
        super().__init__()
        self.curved = list(curved)
        self.layer = nn.Linear(width, hidden)
        self.hinges = nn.Buffer(
            torch.eye(width)[self.curved].repeat_interleave(len(HINGE_QUANTILES), 0)
        )
        self.hinge_bias = nn.Buffer(torch.zeros(len(self.hinges)))
        self.head = nn.Linear(hidden + len(self.hinges), 2 + len(LEVELS))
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
        return Cohort.of(self.outputs(self.preactivations(inputs).relu()))

    def preactivations(self, inputs: Tensor) -> Tensor:
        """[hidden + hinges, n], before the rectifier."""
        weight = torch.cat([self.layer.weight, self.hinges])
        return torch.addmm(torch.cat([self.layer.bias, self.hinge_bias])[:, None], weight, inputs.T)

    def outputs(self, hidden: Tensor) -> Tensor:
        """What `Cohort.of` reads."""
        return torch.addmm(self.head.bias[:, None], self.head.weight, hidden)

    def set_scale(self, links: Tensor) -> None:
        """Take the level and spread of these links as 0 and 1, leaving out wild values."""
        trim = len(links) // 1000
        low, high = (links.kthvalue(rank).values for rank in (1 + trim, len(links) - trim))
        spread, centre = torch.std_mean(links.clamp(low, high).double(), correction=0)
        self.centre.fill_(centre)
        self.scale.fill_(spread if spread > 1e-12 else 1.0)

    def standardise(self, links: Tensor) -> Tensor:
        """Links on the scale on which the branch works."""
        return (links - self.centre) / self.scale

    def z(self, cohort: Cohort, standard: Tensor) -> Tensor:
        """[1, n]: Φ⁻¹ of the level at each quantile, and linear between and beyond them."""
        starts = torch.addmm(cohort.median, self.from_median[:-1], cohort.gaps)
        passed = ((standard - starts) / cohort.gaps).maximum(self.floor).minimum(self.ceiling)
        return (self.rises @ passed + _KNOTS[0]).clamp(-_LARGEST_Z, _LARGEST_Z)

    def z_per_unit(self, cohort: Cohort) -> Tensor:
        """[1, n]: how fast z rises with the standardised link, on average over a cohort."""
        return self.rises @ (self.levels.diff(dim=0) / cohort.gaps)

    def loss_gradient(
        self, cohort: Cohort, standard: Tensor, *, squared: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The mean, sd and quantiles, and the gradient in them of the mean loss.

        It is squared error for the mean and pinball loss for the quantiles. For the variance it is
        the paper's `squared` error, or the Gaussian likelihood, which is least at the same value.
        """
        quantiles = torch.addmm(cohort.median, self.from_median, cohort.gaps)
        estimates = torch.cat([cohort.mean, cohort.sd, quantiles])
        with torch.no_grad():
            errors = estimates - standard
            excess = cohort.sd.square() - errors[:1].square()
            spread = excess * cohort.sd if squared else excess / cohort.sd.square()
            pinball = errors[2:].sign().mul_(0.5).add_(0.5 - self.levels)
            gradient = torch.cat([errors[:1], 0.5 * spread, pinball]).clamp_(
                -GRADIENT_CLIP, GRADIENT_CLIP
            )
        return estimates, gradient.div_(len(standard))
