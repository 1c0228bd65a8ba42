"""Fitting a branch to rows of several periods, for the period that comes next."""

import torch
from torch import Tensor, nn

from hedgerank.ranker.optimiser import Adam
from hedgerank.signals.debias.branch import GRADIENT_CLIP, HINGE_QUANTILES, Branch, Cohort

_RATE, _DECAY, _PASSES = 0.01, 0.02, 6
_FEWEST_STEPS, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 32, 1024  # in a pass
_SPREAD_FLOOR = 0.5  # inputs that vary less are not magnified: a count will soon leave its range
_TREND_SCALE = 0.15  # about how far a unit of time moves an output; a thin trend is shrunk to less


@torch.no_grad()
def fit(branch: Branch, inputs: Tensor, links: Tensor, time: Tensor, *, squared: bool) -> None:
    """Fit a new branch for rows whose `time` will be 0. `inputs` is overwritten."""
    branch.set_scale(links)
    spread, mean = torch.std_mean(inputs, 0, correction=0)
    per_unit = (spread > 1e-6) / (spread + _SPREAD_FLOOR)  # what never varied counts for nothing
    inputs.sub_(mean).mul_(per_unit)
    hinge_rows = [round(level * (len(inputs) - 1)) for level in HINGE_QUANTILES]
    branch.hinge_bias.copy_(-inputs[:, branch.curved].T.sort().values[:, hinge_rows].flatten())

    time = time.clamp(time.quantile(0.15), time.quantile(0.85))  # a few rows set no trend
    trended, standard, middle = _TrendedBranch(branch), branch.standardise(links), time.mean()
    trended.train_with_adam(inputs, standard, time - middle, squared=squared)
    trended.decorrelate(trended.features(inputs, time - middle), standard)
    trended.freeze_at(-middle)
    for weight, bias in (branch.layer.parameters(), (branch.hinges, branch.hinge_bias)):
        bias.sub_(weight.mul_(per_unit) @ mean)


class _TrendedBranch(nn.Module):
    """A branch with a trend in time.

    Predictions drift as history piles up, even under the same weights. A branch that averaged over
    its rows would describe the middle of their time, and leave the drift since then in z.
    """

    def __init__(self, branch: Branch) -> None:
        super().__init__()
        self.branch, self.hidden = branch, branch.layer.out_features
        self.trend = nn.Parameter(torch.zeros(branch.head.out_features, 1 + len(branch.hinges)))
        self.to(branch.hinges.device)

    def features(self, inputs: Tensor, time: Tensor) -> Tensor:
        """The hidden units, the hinges, a constant; then the last two again, times the time."""
        steady = torch.cat([self.branch.preactivations(inputs).relu(), torch.ones_like(time)[None]])
        return torch.cat([steady, steady[self.hidden :].detach() * (_TREND_SCALE * time)])

    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weights of the features, in their order."""
        return self.branch.head.weight, self.branch.head.bias[:, None], self.trend

    def cohort(self, features: Tensor) -> Cohort:
        return Cohort.of(torch.cat(self.weights(), 1) @ features)

    def train_with_adam(
        self, inputs: Tensor, standard: Tensor, time: Tensor, *, squared: bool
    ) -> None:
        """A few passes of Adam, ending at the average weights of the last."""
        size = len(standard)
        steps = max(1, min(_FEWEST_STEPS, size // _SMALLEST_BATCH), size // _LARGEST_BATCH)
        optimiser = Adam(self.parameters(), _RATE, decay=_DECAY)
        with optimiser.learning(horizon=steps):
            for _ in range(_PASSES):
                for rows in torch.randperm(size).to(time.device).tensor_split(steps):
                    cohort = self.cohort(self.features(inputs.index_select(0, rows), time[rows]))
                    optimiser.step(
                        *self.branch.loss_gradient(cohort, standard[rows], squared=squared)
                    )

    def decorrelate(self, features: Tensor, standard: Tensor) -> None:
        """Move the mean and the median until no feature is correlated with the residual or with z.

        Gradient descent leaves them only nearly so; Newton's method, with a ridge, finishes it.
        """
        ridge = torch.eye(len(features), device=features.device, dtype=torch.float64)

        def move(output: int, residual: Tensor, sensitivity: Tensor | float) -> None:
            weights = [each[output] for each in self.weights()]
            curvature = ((features * sensitivity) @ features.T).double()
            damping = ridge + 1e-5 * curvature.diag().diag()  # above float32's rounding
            gradient = features @ residual[0] - torch.cat(weights)
            change = torch.linalg.solve(curvature + damping, gradient.double())
            for each, part in zip(weights, change.split([len(w) for w in weights]), strict=True):
                each.add_(part)

        move(0, (standard - self.cohort(features).mean).clamp(-GRADIENT_CLIP, GRADIENT_CLIP), 1.0)
        for _ in range(2):
            cohort = self.cohort(features)
            move(1, self.branch.z(cohort, standard), self.branch.z_per_unit(cohort))

    def freeze_at(self, time: Tensor) -> None:
        """Leave the plain branch as it stands at one time."""
        moved = _TREND_SCALE * time * self.trend
        self.branch.head.weight[:, self.hidden :] += moved[:, :-1]
        self.branch.head.bias.add_(moved[:, -1])
