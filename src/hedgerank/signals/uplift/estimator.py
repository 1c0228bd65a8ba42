"""One or several learners, as one estimate of the weighted reward's uplift."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Columns, count, take
from hedgerank.core.batches import FieldSlots
from hedgerank.features.layout import Selection
from hedgerank.signals.uplift.learners import Direct, Learner, TwoModel
from hedgerank.signals.uplift.tower import BLOCK, TowerInputs


class Estimator(nn.Module):
    """The models of an ensemble differ in their seed and in a bootstrap of the rows."""

    def __init__(self, uplift: Uplift, chosen: Selection, device: torch.device) -> None:
        super().__init__()
        self.chosen, self.device, self._prediction = chosen, device, uplift.prediction
        kind = Direct if uplift.learner == "direct" else TwoModel
        self._learners: list[Learner] = [
            kind(uplift, chosen, device) for _ in range(uplift.ensemble)
        ]
        self.learners = nn.ModuleList(self._learners)
        self._weights = torch.tensor(list(uplift.reward.values()), device=device)
        towers = [tower for each in self._learners for tower in (each.first, each.second)]
        self._towers = {f"tower{number}": tower for number, tower in enumerate(towers)}
        self.tables = {name: tower.table for name, tower in self._towers.items() if chosen.fields}

    def fit(self, trial: Columns, rng: np.random.Generator, *, effects: bool) -> None:
        """Learn from nothing. `trial` has `slots`, `tags` and the chosen `numbers` too."""
        inputs = TowerInputs(trial, self.chosen, self.device)
        for number, learner in enumerate(self._learners):
            resampled = rng.exponential(size=count(trial)) if number else 1
            weight = (trial["weight"] * resampled).astype(np.float32)
            learner.fit(inputs, trial | {"weight": weight}, rng, effects=effects)

    def forward(
        self, tables: Mapping[str, Tensor], numbers: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The uplift [n], the reward if shown [n], and each model's uplift [n, models]."""
        outputs = [tower(tables.get(name), numbers) for name, tower in self._towers.items()]
        pairs = [each(*outputs[2 * n : 2 * n + 2]) for n, each in enumerate(self._learners)]
        uplifts, if_shown = ([self._total(pair[side]) for pair in pairs] for side in (0, 1))
        models = torch.stack(uplifts, 1)
        if len(pairs) == 1 or self._prediction == "main":
            return uplifts[0], if_shown[0], models
        return self._combined(models), self._combined(torch.stack(if_shown, 1)), models

    @torch.no_grad()
    def predict(self, trial: Columns) -> list[Tensor]:
        """`forward` for stored rows."""
        parts = []
        for start in range(0, count(trial), BLOCK):
            block = take(trial, slice(start, start + BLOCK))
            slots = FieldSlots(slots=block["slots"], tags=block["tags"])
            tables = {name: table.read(slots, self.device) for name, table in self.tables.items()}
            parts.append(self(tables, torch.from_numpy(block["numbers"]).to(self.device)))
        return [torch.cat(each) for each in zip(*parts, strict=True)]

    def _total(self, rewards: Tensor) -> Tensor:
        return (rewards * self._weights).sum(1)

    def _combined(self, models: Tensor) -> Tensor:
        if self._prediction == "median":
            size = len(self._learners)
            models = models.sort(1).values[:, (size - 1) // 2 : size // 2 + 1]
        return models.mean(1)
