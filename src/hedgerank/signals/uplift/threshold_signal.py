"""The rules that keep the latest randomised rows, fit networks to them, and set a threshold."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.keys import UNKNOWN
from hedgerank.policy.withholding import NEVER
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import Context
from hedgerank.signals.uplift.estimator import Estimator
from hedgerank.signals.uplift.intake import EVERYONE, MOST_GROUPS, TrialSignal
from hedgerank.signals.uplift.leakage import check_features
from hedgerank.signals.uplift.rules import Estimates, FittedRule, certified_rule, set_rule
from hedgerank.signals.uplift.trials import draws_by_unit
from hedgerank.signals.window import Window

_FEWEST_REWARDS = 10  # in each arm of the rows that a network learns from
_FOLDS, _FOLD_SALT = 3, 0xF01D_5EED
_KEPT: dict[str, type] = {
    **dict.fromkeys(["slots", "tags", "day"], np.int32),
    **dict.fromkeys(["numbers", "rewards", "weight"], np.float32),
    **dict.fromkeys(["shown", "reserved"], np.bool_),
    "propensity": np.float64,
    "unit": np.int64,
}


class ThresholdSignal(TrialSignal):
    """The estimates are learned afresh at each refresh, so they depend on the window alone.

    No row is judged by an estimate that has learned from it.
    """

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name, context)
        uplift, layout, device = self.uplift, context.layout, context.device
        self.estimator = Estimator(uplift, self.chosen, device)
        kept = _KEPT | {"observed": np.float64} if uplift.observed else _KEPT
        self.window = Window(uplift.window_rows, kept)
        self.limit = nn.Buffer(torch.full((), NEVER, device=device))  # with no `by`
        self.tables = dict(self.estimator.tables)
        # A row of these is (1, threshold), so that the zeros of an unseen id mean "never".
        limited = {
            "groups": uplift.by,
            "items": context.config.log.item if uplift.cap is not None else None,
        }
        self._fields = {key: layout.fields.index(by) for key, by in limited.items() if by}
        self.tables |= {key: SparseTable(2, [field]) for key, field in self._fields.items()}
        self.notes |= {"groups": [], "test_days": []}

    def take_rows(self, trial: Columns, day: int, rng: np.random.Generator) -> None:
        self.window.add(trial | {"day": np.full(count(trial), day)})

    def refresh(self, rng: np.random.Generator) -> None:
        window = self.window.read()
        if not (recent := self._in_window(window["day"])).all():
            self.window.replace(window := take(window, recent))
        self.notes |= {"rows": count(window), "reason": None, "groups": []}
        self.limit.fill_(NEVER)
        for key in self._fields:
            self.tables[key].rows = np.zeros(self.tables[key].rows.shape, np.float32)
        if not count(window):
            self.notes["reason"] = "The window holds no randomised row."
            return
        check_features(window, self.field_names, self.number_names)
        rule = self._cross_fit if self.uplift.rule == "certified" else self._split
        if fitted := rule(window, rng):
            self._store(fitted)

    def forget(self, slots: Array) -> None:
        super().forget(slots)
        self.window.forget(slots)

    def columns(
        self, slots: Tensor, numbers: Tensor, tables: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        uplift, if_shown, models = self.estimator(tables, numbers)
        threshold = _stored(tables["groups"]) if self.uplift.by else self.limit.expand_as(uplift)
        if "items" in tables:
            threshold = torch.minimum(threshold, _stored(tables["items"]))
        if self.uplift.scales_by_row:
            spread = models.std(1)
            threshold = torch.where((threshold > NEVER) & (spread > 0), threshold * spread, NEVER)
        judged = if_shown if self.uplift.rule == "average" else uplift
        return {
            self.name: uplift,
            f"{self.name}.if_shown": if_shown,
            f"{self.name}.threshold": threshold,
            f"{self.name}.suppress": judged < threshold,
        }

    def _in_window(self, days: Array) -> Array:
        return days > self.notes["today"] - self.uplift.window

    def _split(self, window: Columns, rng: np.random.Generator) -> FittedRule | None:
        """Learn from half of the rows, and set the rule on the reserved half."""
        if not self._fit(take(window, np.flatnonzero(~window["reserved"])), rng):
            return None
        trial = take(window, np.flatnonzero(window["reserved"] & (self.groups(window) != UNKNOWN)))
        if not count(trial):
            self.notes["reason"] = "No row is reserved to set the rule on."
            return None
        items = trial["slots"][:, self._fields["items"]] if "items" in self._fields else None
        return set_rule(self.uplift, trial, self._predict(trial), self.groups(trial), items)

    def _cross_fit(self, window: Columns, rng: np.random.Generator) -> FittedRule | None:
        """Test each fold with what the next one has learned, and then learn from all rows.

        No two folds learn from each other, so their sums are uncorrelated and may be pooled.
        """
        folds = (_FOLDS * draws_by_unit(window["unit"], _FOLD_SALT, rng)).astype(np.int64)
        members = [np.flatnonzero(folds == fold) for fold in range(_FOLDS)]
        uplift, if_shown = np.zeros((2, len(folds)))
        for fold, tested in enumerate(members):
            if self._fit(take(window, members[(fold + 1) % _FOLDS]), rng) and len(tested):
                found = self._predict(take(window, tested))
                uplift[tested], if_shown[tested] = found.uplift, found.if_shown
        self.notes["reason"] = None
        if not self._fit(window, rng):
            return None
        days = np.array([*self.notes["test_days"], self.notes["today"]])
        self.notes["test_days"] = days[self._in_window(days)].tolist()
        known = np.flatnonzero(self.groups(window) != UNKNOWN)
        trial = take(window, known)
        return certified_rule(
            self.uplift,
            trial,
            self.groups(trial),
            out_of_fold=(uplift[known], if_shown[known]),
            final=self._predict(window).uplift[known],
            tests=len(self.notes["test_days"]),
        )

    def _fit(self, trial: Columns, rng: np.random.Generator) -> bool:
        """Learn from nothing. Returns whether there were enough rewards to learn an effect."""
        rewarded = trial["shown"][trial["rewards"].any(axis=1)]
        shown, withheld = int(rewarded.sum()), int((~rewarded).sum())
        effects = min(shown, withheld) >= _FEWEST_REWARDS
        if count(trial):
            self.estimator.fit(trial, rng, effects=effects)
        if not effects:
            self.notes["reason"] = (
                f"Too little evidence to learn from: {shown:,} shown and {withheld:,} withheld "
                f"training rows have a reward, and each arm needs {_FEWEST_REWARDS}."
            )
        return effects

    def _predict(self, trial: Columns) -> Estimates:
        uplift, if_shown, models = (each.cpu().numpy() for each in self.estimator.predict(trial))
        return Estimates(uplift=uplift, if_shown=if_shown, models=models)

    def _store(self, fitted: FittedRule) -> None:
        thresholds = {group: found["threshold"] for group, found in fitted.groups.items()}
        if not self.uplift.by:
            self.limit.fill_(max(NEVER, thresholds[EVERYONE]))
        for key in self._fields:
            for slot, limit in (thresholds if key == "groups" else fitted.ceilings).items():
                if limit > NEVER and slot != UNKNOWN:
                    self.tables[key].rows[slot] = 1, limit
        largest = sorted(fitted.groups.items(), key=lambda each: -each[1]["rows"])[:MOST_GROUPS]
        self.notes["groups"] = [{"slot": slot} | _plain(found) for slot, found in sorted(largest)]


def _stored(table: Tensor) -> Tensor:
    return torch.where(table[:, 0, 0] > 0, table[:, 0, 1], NEVER)


def _plain(found: dict[str, Any]) -> dict[str, Any]:
    return found | {"threshold": found["threshold"] if math.isfinite(found["threshold"]) else None}
