"""Uplift in the loop: keep the latest randomised rows, learn from half, set the rule on half."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hedgerank.config.uplift import NEVER
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.core.keys import MISSING, UNKNOWN, uniform
from hedgerank.ranker.embeddings import SparseTable
from hedgerank.signals.base import Context, PeriodContext, Signal, View
from hedgerank.signals.uplift.assignment import Assignment
from hedgerank.signals.uplift.estimator import Estimator, features_of
from hedgerank.signals.uplift.leakage import check_features
from hedgerank.signals.uplift.rules import Estimates, Ruling, set_rule
from hedgerank.signals.uplift.trials import group_names, trial_of
from hedgerank.signals.window import Window

_SALT = 0x5EED_CE27  # unrelated to any hash that chose the arms
_FEWEST_REWARDS = 10  # in each arm of the rows that teach
_MOST_GROUPS = 1000  # that the notes describe
_EVERYONE = 1  # the group of every row when there is no `by`
_KEPT: dict[str, type] = {
    **dict.fromkeys(["slots", "tags", "day"], np.int32),
    **dict.fromkeys(["numbers", "rewards", "weight"], np.float32),
    **dict.fromkeys(["shown", "reserved"], np.bool_),
    "chance": np.float64,
    "unit": np.int64,
}


def build(name: str, context: Context) -> Signal:
    """The uplift signal."""
    return UpliftSignal(name, context)


class UpliftSignal(Signal):
    """The estimates are learned afresh at the end of each `fit` or `update`.

    So they depend on the window alone, and never on a row that is reserved for the rule.
    """

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        config, layout, device = context.config, context.layout, context.device
        assert config.uplift is not None
        self.uplift = uplift = config.uplift
        chosen = features_of(uplift, config, layout)
        if not chosen.fields and not chosen.numbers:
            raise ConfigError(
                "uplift has no feature to learn from: it does not read the id of a user or of the "
                "unit that was randomised, or rates of labels. List more in [features]."
            )
        self.estimator = Estimator(uplift, chosen, device)
        kept = _KEPT | {"observed": np.float64} if uplift.observed else _KEPT
        self.window = Window(uplift.window_rows, kept)
        self.limit = nn.Buffer(torch.full((), NEVER, device=device))  # with no `by`
        self._numbers = np.array(chosen.numbers, np.int64)
        self._field_names = {index: layout.fields[index] for index in chosen.fields}
        self._number_names = [layout.numbers[index].of[0] for index in chosen.numbers]
        self._all_numbers = len(chosen.numbers) == len(layout.numbers)
        self.tables = dict(self.estimator.tables)
        # A row of these is (1, threshold), so that the zeros of an unseen id mean "never".
        limited = {
            "groups": uplift.by,
            "items": config.log.item if uplift.cap is not None else None,
        }
        self._fields = {key: layout.fields.index(by) for key, by in limited.items() if by}
        self.tables |= {key: SparseTable(2, [field]) for key, field in self._fields.items()}
        self.notes = {"today": 0, "incomplete": 0, "not_randomised": 0, "names": {}, "groups": []}
        self._period, self._run = Assignment(), Assignment()

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        trial, complete = trial_of(self.uplift, batch.trial, batch.request, batch.weight)
        chunk = self._checked(trial, complete)
        self._period += chunk
        self.notes["incomplete"] += int((~complete).sum())
        self.notes["not_randomised"] += chunk.unused
        numbers = batch.numbers if self._all_numbers else batch.numbers[:, self._numbers]
        trial |= {"slots": batch.slots, "tags": batch.tags, "numbers": numbers}
        trial["day"] = np.full(len(complete), period.day or 0)
        trial["reserved"] = _reserved(trial["unit"].view(np.uint64), period.rng)
        usable = complete & (trial["chance"] > 0) & (trial["chance"] < 1)
        self.window.add(trial if usable.all() else take(trial, usable))
        if batch.trial and batch.trial.group is not None:
            self._note_names(self._groups(trial), batch.trial.group)

    def calibrate(self, period: PeriodContext) -> None:
        self.notes["today"] = max(self.notes["today"], period.day or 0)
        self._run += self._period
        try:
            self._period.check(both_arms=False)
            if period.last:
                self._run.check(both_arms="rows" not in self.notes)
        except DataError as error:
            raise DataError(f"uplift: {error}") from None
        self._period = Assignment()
        if period.last and period.rows:
            rows = self.window.read()
            if not (recent := rows["day"] > self.notes["today"] - self.uplift.window).all():
                self.window.replace(take(rows, recent))
            self._refresh(self.window.read(), period.rng)

    def forget(self, slots: Array) -> None:
        self.window.forget(slots)
        names = self.notes["names"]
        self.notes["names"] = {k: names[k] for k in names if int(k) not in slots}

    def forward(self, view: View) -> dict[str, Tensor]:
        tables = {name: view.tables[f"{self.name}.{name}"] for name in self.tables}
        numbers = view.numbers
        if not self._all_numbers:
            numbers = numbers.index_select(1, torch.from_numpy(self._numbers).to(numbers.device))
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

    def _checked(self, trial: Columns, complete: Array) -> Assignment:
        units = trial["unit"][complete] if self.uplift.unit else None
        try:
            return Assignment.of(trial["shown"][complete], trial["chance"][complete], units)
        except DataError as error:
            raise DataError(f"uplift: {error}") from None

    def _groups(self, rows: Columns) -> Array:
        if self.uplift.by:
            return rows["slots"][:, self._fields["groups"]]
        return np.full(count(rows), _EVERYONE)

    def _note_names(self, groups: Array, texts: Array) -> None:
        names = self.notes["names"]
        for group, name in group_names(groups, texts).items():
            if len(names) < _MOST_GROUPS:
                names.setdefault(str(group), name)

    def _refresh(self, window: Columns, rng: np.random.Generator) -> None:
        self.notes |= {"rows": count(window), "reason": None, "groups": []}
        self.limit.fill_(NEVER)
        for key in self._fields:
            self.tables[key].rows = np.zeros(self.tables[key].rows.shape, np.float32)
        if not count(window):
            self.notes["reason"] = "The window holds no randomised row."
            return
        check_features(window, self._field_names, self._number_names)
        taught = take(window, np.flatnonzero(~window["reserved"]))
        rewarded = taught["shown"][taught["rewards"].any(axis=1)]
        shown, withheld = int(rewarded.sum()), int((~rewarded).sum())
        effects = min(shown, withheld) >= _FEWEST_REWARDS
        if count(taught):
            self.estimator.fit(taught, rng, effects=effects)
        reserved = window["reserved"] & (self._groups(window) != UNKNOWN)
        if not effects:
            self.notes["reason"] = (
                f"Too little evidence to learn from: {shown:,} shown and {withheld:,} withheld "
                f"rows have a reward in the half that teaches; each arm needs {_FEWEST_REWARDS}."
            )
        elif not reserved.any():
            self.notes["reason"] = "No row is reserved to set the rule on."
        else:
            self._set_rule(take(window, np.flatnonzero(reserved)))

    def _set_rule(self, trial: Columns) -> None:
        uplift, if_shown, models = (each.cpu().numpy() for each in self.estimator.predict(trial))
        estimates = Estimates(uplift=uplift, if_shown=if_shown, models=models)
        items = trial["slots"][:, self._fields["items"]] if "items" in self._fields else None
        ruling = set_rule(self.uplift, trial, estimates, self._groups(trial), items)
        self._store(ruling)
        largest = sorted(ruling.groups.items(), key=lambda each: -each[1]["rows"])[:_MOST_GROUPS]
        self.notes["groups"] = [{"slot": slot} | _plain(found) for slot, found in sorted(largest)]

    def _store(self, ruling: Ruling) -> None:
        thresholds = {group: found["threshold"] for group, found in ruling.groups.items()}
        if not self.uplift.by:
            self.limit.fill_(max(NEVER, thresholds[_EVERYONE]))
        for key in self._fields:
            for slot, limit in (thresholds if key == "groups" else ruling.ceilings).items():
                if limit > NEVER and slot != UNKNOWN:
                    self.tables[key].rows[slot] = 1, limit


def _reserved(units: Array, rng: np.random.Generator) -> Array:
    """Which rows never teach. A unit, or else a request, is kept together in every period.

    Any other row gets one coin flip, which is stored with it: a hash of its values would put all
    the rows that look alike on one side.
    """
    return np.where(units == MISSING, rng.random(len(units)), uniform(units, _SALT)) < 0.5


def _stored(table: Tensor) -> Tensor:
    return torch.where(table[:, 0, 0] > 0, table[:, 0, 1], NEVER)


def _plain(found: dict[str, Any]) -> dict[str, Any]:
    return found | {"threshold": found["threshold"] if math.isfinite(found["threshold"]) else None}
