"""Two ways to learn each reward's uplift, and its mean if shown."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, Columns
from hedgerank.core.links import Kind, to_link
from hedgerank.core.outliers import outlier_limit
from hedgerank.features.layout import Selection
from hedgerank.signals.uplift.tower import Goal, Recipe, Tower, TowerInputs

_STEEPEST = 12.0  # on the link scale, from the mean reward: keeps every prediction finite
_EDGE = 1e-6  # keeps a propensity from rounding to 0 or 1


def _winsorised(rewards: Array) -> Array:
    """Rewards to learn from: one absurd value must not set the scale for all."""
    limits = np.array([outlier_limit(column) for column in rewards.T])
    return rewards.clip(-limits, limits)


class Learner(nn.Module):
    """Two towers with a head for each reward. A head's output of 0 stands for the mean reward."""

    recipes: tuple[Recipe, Recipe]
    spare = 0  # further outputs of the first tower

    def __init__(self, uplift: Uplift, chosen: Selection, device: torch.device) -> None:
        super().__init__()
        self.kinds: list[Kind] = uplift.reward_kinds
        self.device, rewards = device, len(self.kinds)
        given = {"hidden": uplift.hidden, "rate": uplift.learning_rate}
        options: dict[str, Any] = {key: value for key, value in given.items() if value}
        self.first, self.second = (
            Tower(chosen, uplift.dimension, rewards + spare, replace(recipe, **options), device)
            for recipe, spare in zip(self.recipes, (self.spare, 0), strict=True)
        )
        self.offset = nn.Buffer(torch.zeros(rewards, device=device))
        self.spread = nn.Buffer(torch.ones(rewards, device=device))

    def fit(
        self, inputs: TowerInputs, trial: Columns, rng: np.random.Generator, *, effects: bool
    ) -> None:
        """Learn from nothing. Without `effects`, learn the reward alone and leave uplift at 0."""
        rewards = _winsorised(trial["rewards"])
        links = [
            to_link(kind, mean) for kind, mean in zip(self.kinds, rewards.mean(0), strict=True)
        ]
        self.offset.copy_(torch.tensor(links))
        self.spread.copy_(torch.from_numpy(rewards.std(0)))
        self.first.clear()
        self.second.clear()
        arrays = {
            "rewards": rewards,
            "shown": trial["shown"][:, None],
            "propensity": trial["propensity"][:, None].clip(_EDGE, 1 - _EDGE),
            "weight": trial["weight"][:, None],
        }
        columns = {name: torch.from_numpy(each).to(self.offset) for name, each in arrays.items()}
        # This makes each reward's loss a log-likelihood, whatever its units, for the prior to meet.
        precision = (
            self._link_derivative(self._mean(torch.zeros_like(self.offset))) / self.spread**2
        )
        columns["weight"] = columns["weight"] * precision.nan_to_num(0, 0)
        self._fit(inputs, columns, rng, effects=effects)

    def _fit(
        self,
        inputs: TowerInputs,
        trial: Mapping[str, Tensor],
        rng: np.random.Generator,
        *,
        effects: bool,
    ) -> None:
        raise NotImplementedError

    def _mean(self, outputs: Tensor) -> Tensor:
        """A tower's outputs in the rewards' units."""
        outputs = outputs.clamp(-_STEEPEST, _STEEPEST)
        inverses = {
            "binary": lambda: (outputs + self.offset).sigmoid(),
            "amount": lambda: (outputs + self.offset).exp(),
            "real": lambda: outputs * self.spread + self.offset,
        }
        return self._by_kind(inverses)

    def _link_derivative(self, mean: Tensor) -> Tensor:
        """What a shift of 1 on the link scale adds to the mean."""
        return self._by_kind(
            {
                "binary": lambda: mean - mean * mean,
                "amount": lambda: mean,
                "real": lambda: self.spread.expand_as(mean),
            }
        )

    def _by_kind(self, formulas: Mapping[str, Callable[[], Tensor]]) -> Tensor:
        first, *others = dict.fromkeys(self.kinds)
        result = formulas[first]()
        for kind in others:
            own = torch.tensor([each == kind for each in self.kinds], device=self.device)
            result = torch.where(own, formulas[kind](), result)
        return result


class Direct(Learner):
    """The first tower predicts the reward m, and the second a shift of it on its link scale.

    So uplift is in proportion to the reward at stake, and a noisy estimate shrinks towards 0. The
    shift is fitted to the pseudo-outcome, with less weight on the rows in which that is noisy. The
    first tower also predicts the chance w of being withheld: if shown, m + w × uplift is expected.
    """

    recipes = (
        Recipe(hidden=[32], rate=0.01, prior=0.4, passes=4),
        Recipe(hidden=[32], rate=0.005, prior=0.4, passes=8),
    )
    spare = 1

    def __init__(self, uplift: Uplift, chosen: Selection, device: torch.device) -> None:
        super().__init__(uplift, chosen, device)
        self.withheld = nn.Buffer(torch.zeros((), device=device))  # the mean of w

    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """From the towers' outputs, each reward's uplift and its mean if shown."""
        expected, withheld = self._expected(first)
        uplift = self._link_derivative(expected) * second
        return uplift, expected + withheld * uplift

    def _expected(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        rewards, withheld = outputs.split([len(self.kinds), 1], dim=1)
        return self._mean(rewards), withheld + self.withheld

    def _fit(
        self,
        inputs: TowerInputs,
        trial: Mapping[str, Tensor],
        rng: np.random.Generator,
        *,
        effects: bool,
    ) -> None:
        reward, propensity, weight = trial["rewards"], trial["propensity"], trial["weight"]
        rows = np.arange(len(reward))
        self.withheld.copy_(1 - propensity.mean())
        goal = Goal(
            mean=lambda outputs, _: torch.cat(self._expected(outputs), 1),
            target=torch.cat([reward, 1 - propensity], 1),
            weight=torch.cat([weight, torch.ones_like(propensity)], 1),
            rows=rows,
        )
        self.first.fit(inputs, goal, rng)
        if not effects:
            return
        expected = self._expected(self.first.predict(inputs))[0]
        derivative, surprise = self._link_derivative(expected), trial["shown"] - propensity
        goal = Goal(
            mean=lambda shift, batch: shift * derivative.index_select(0, batch),
            target=(reward - expected) / surprise,
            weight=weight * surprise**2,
            rows=rows,
        )
        self.second.fit(inputs, goal, rng)


class TwoModel(Learner):
    """The CoCo paper's learner: a tower for the shown rows, less one for the withheld rows."""

    recipes = (Recipe(hidden=[256, 256], rate=0.001),) * 2

    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """From the towers' outputs, each reward's uplift and its mean if shown."""
        if_shown = self._mean(first)
        return if_shown - self._mean(second), if_shown

    def _fit(
        self,
        inputs: TowerInputs,
        trial: Mapping[str, Tensor],
        rng: np.random.Generator,
        *,
        effects: bool,
    ) -> None:
        shown = trial["shown"].flatten().cpu().numpy()
        for tower, arm in ((self.first, 1), (self.second, 0)) if effects else ():
            goal = Goal(
                mean=lambda outputs, _: self._mean(outputs),
                target=trial["rewards"],
                weight=trial["weight"],
                rows=np.flatnonzero(shown == arm),
            )
            tower.fit(inputs, goal, rng)
