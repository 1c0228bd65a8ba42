"""What every rule does with a log: check the trial, and pass on the rows that are evidence."""

import numpy as np
import torch
from torch import Tensor

from hedgerank.config import Config
from hedgerank.config.uplift import Uplift
from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.errors import ConfigError, DataError
from hedgerank.features.layout import Layout, Selection
from hedgerank.signals.base import Context, PeriodContext, Signal, View
from hedgerank.signals.uplift.assignment import Assignment
from hedgerank.signals.uplift.trials import draws_by_unit, group_names, trial_of

MOST_GROUPS = 1000  # that the notes describe
EVERYONE = 1  # the group of every row when there is no `by`
_RESERVING_SALT = 0x5EED_CE27  # unrelated to any hash that chose the arms


def features_of(uplift: Uplift, config: Config, layout: Layout) -> Selection:
    """The features that the config allows, less any that could give a row's arm or reward away.

    Those are rates of labels and, when a unit stays in one arm, its id and all history. Unless
    they are asked for, the user's id is left out as noise, and history because its counts grow:
    tomorrow's rows would not be like those on which the rule was set.
    """
    usual = [name for name in config.feature_names if name != config.log.user]
    plain = [index for index, number in enumerate(layout.numbers) if not number.history]
    chosen = Selection([index for index, name in enumerate(layout.fields) if name in usual], plain)
    if uplift.features:
        chosen = layout.select(uplift.features)
    unit = config.column_of(uplift.unit or "")
    return Selection(
        [index for index in chosen.fields if layout.fields[index] != unit],
        [
            index
            for index in chosen.numbers
            if not (layout.numbers[index].history if unit else layout.numbers[index].from_labels)
        ],
    )


class TrialSignal(Signal):
    """A signal that learns from randomised rows, and is refreshed after each `fit` or `update`."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        config, layout = context.config, context.layout
        assert config.uplift is not None
        self.uplift = uplift = config.uplift
        self.chosen = chosen = features_of(uplift, config, layout)
        if not chosen.fields and not chosen.numbers:
            raise ConfigError(
                "uplift has no feature to learn from: it does not read the id of a user or of the "
                "unit that was randomised, or rates of labels. List more in [features]."
            )
        self.field_names = {index: layout.fields[index] for index in chosen.fields}
        self.number_names = [layout.numbers[index].of[0] for index in chosen.numbers]
        self.group_field = layout.fields.index(uplift.by) if uplift.by else None
        self.notes = {"today": 0, "incomplete": 0, "not_randomised": 0, "names": {}}
        self._numbers = np.array(chosen.numbers, np.int64)
        self._all_numbers = len(chosen.numbers) == len(layout.numbers)
        self._period, self._run = Assignment(), Assignment()

    def take_rows(self, trial: Columns, day: int, rng: np.random.Generator) -> None:
        """Learn or keep randomised rows.

        Besides a trial's columns they have `slots`, `tags`, the chosen `numbers`, and `reserved`,
        which is true for half of the units.
        """
        raise NotImplementedError

    def refresh(self, rng: np.random.Generator) -> None:
        """Bring the estimates and the rule up to date, and put the window's `rows` in the notes."""
        raise NotImplementedError

    def columns(
        self, slots: Tensor, numbers: Tensor, tables: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """The signal's columns, from the chosen numbers and what was read from its own tables."""
        raise NotImplementedError

    def groups(self, rows: Columns) -> Array:
        """The slot of each row's group."""
        if self.group_field is None:
            return np.full(count(rows), EVERYONE)
        return rows["slots"][:, self.group_field]

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        trial, complete = trial_of(self.uplift, batch.trial, batch.request, batch.weight)
        chunk = self._checked(trial, complete)
        self._period += chunk
        self.notes["incomplete"] += int((~complete).sum())
        self.notes["not_randomised"] += chunk.unused
        numbers = batch.numbers if self._all_numbers else batch.numbers[:, self._numbers]
        trial |= {"slots": batch.slots, "tags": batch.tags, "numbers": numbers}
        trial["reserved"] = draws_by_unit(trial["unit"], _RESERVING_SALT, period.rng) < 0.5
        usable = complete & (trial["propensity"] > 0) & (trial["propensity"] < 1)
        self.take_rows(trial if usable.all() else take(trial, usable), period.day or 0, period.rng)
        if batch.trial and batch.trial.group is not None:
            self._note_names(self.groups(trial), batch.trial.group)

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
            self.refresh(period.rng)

    def forget(self, slots: Array) -> None:
        names = self.notes["names"]
        self.notes["names"] = {k: names[k] for k in names if int(k) not in slots}

    def forward(self, view: View) -> dict[str, Tensor]:
        tables = {name: view.tables[f"{self.name}.{name}"] for name in self.tables}
        numbers = view.numbers
        if not self._all_numbers:
            numbers = numbers.index_select(1, torch.from_numpy(self._numbers).to(numbers.device))
        return self.columns(view.slots, numbers, tables)

    def _checked(self, trial: Columns, complete: Array) -> Assignment:
        units = trial["unit"][complete] if self.uplift.unit else None
        try:
            return Assignment.of(trial["shown"][complete], trial["propensity"][complete], units)
        except DataError as error:
            raise DataError(f"uplift: {error}") from None

    def _note_names(self, groups: Array, texts: Array) -> None:
        names = self.notes["names"]
        for group, name in group_names(groups, texts).items():
            if len(names) < MOST_GROUPS:
                names.setdefault(str(group), name)
