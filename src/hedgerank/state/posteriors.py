"""A Gaussian posterior for the effect of each key: a user, an item, a user × a category, …

Unlike a counter, it adjusts an item's score for who saw it, and where.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hedgerank.core.arrays import Array
from hedgerank.core.keys import Keys, combine, keys_of_values
from hedgerank.core.links import Kind
from hedgerank.core.saved import SavedArrays
from hedgerank.state import filtering
from hedgerank.state.counters import mean_and_spread
from hedgerank.state.filtering import NOISE, NOWHERE, Fields, Tasks
from hedgerank.state.outcomes import Outcomes, RowKeys, Schedule
from hedgerank.state.posterior_fields import PARTS, KeyField
from hedgerank.state.posterior_table import FIELD_BITS, VALUES, PosteriorTable

_GAUSSIAN_PRIOR = 0.3  # of a field's usual prior, which is for logits
_FARTHEST = 6  # a standardised label counts as at most this far from 0
_AMOUNT_CENTRE, _AMOUNT_SPREAD = 0.6, 0.42  # of log(1 + y / mean), if y is exponential


@dataclass(frozen=True, kw_only=True)
class PosteriorLayout:
    """The fields, where their values are in `RowKeys`, and where what they give goes."""

    fields: Sequence[KeyField]
    kinds: Sequence[Kind]  # of the labelled tasks
    user: str | None
    keyed: Sequence[tuple[str, ...]]  # the columns of `RowKeys.keys`: features and crosses
    tags: Sequence[str]
    lengths: Sequence[str]
    outputs: int  # that are inputs of the ranker
    effects: Array  # see `Fields`
    explained: Array
    # For each of these labelled tasks, one further output follows for each of the `PARTS`: the
    # share of the part's prior variance that is explained.
    uncertain: Sequence[int] = ()

    @property
    def width(self) -> int:
        """The number of all outputs."""
        return self.outputs + len(self.uncertain) * len(PARTS)


class Posteriors:
    """The table of posteriors, with each field's priors and each task's scale."""

    def __init__(self, layout: PosteriorLayout, most_bytes: int, saved: SavedArrays) -> None:
        self.layout, self._most_bytes, tasks = layout, most_bytes, len(layout.kinds)
        self._is_binary = np.array([kind == "binary" for kind in layout.kinds])
        self.usual_priors = usual = np.outer(
            [f.prior for f in layout.fields], np.where(self._is_binary, 1, _GAUSSIAN_PRIOR)
        )
        self.table = PosteriorTable(tasks, most_bytes, saved.get("entries"))
        # Each task's mean label and spread. They are 0 until it has had labels, and then stay.
        self.scales = saved["scales"] if saved else np.zeros((2, tasks))
        self.priors = saved["priors"] if saved else usual  # [fields, tasks]
        self.kept = saved["kept"] if saved else np.ones(len(layout.fields), bool)
        self.gains = saved["gains"] if saved else np.zeros_like(usual)  # see `PriorSearch`
        self._settle()

    def state(self) -> SavedArrays:
        """What to pass as `saved` to get these posteriors again."""
        return SavedArrays(
            entries=self.table.entries,
            scales=self.scales,
            priors=self.priors,
            kept=self.kept,
            gains=self.gains,
        )

    def copy(self) -> Self:
        """Posteriors that go their own way from here."""
        other = copy.copy(self)
        other.table = self.table.copy()
        return other

    def blank(self, priors: Array, effects: Array) -> Self:
        """Posteriors that know nothing yet, with all fields, these priors and these outputs."""
        nowhere = np.full(len(priors), NOWHERE)
        layout = replace(self.layout, effects=effects, explained=nowhere, uncertain=())
        other = type(self)(layout, self._most_bytes, SavedArrays())
        other.scales, other.priors = self.scales, priors
        other._settle()
        return other

    def adopt(self, priors: Array, kept: Array, gains: Array) -> None:
        """Go on with other priors, and without the fields that are not `kept`."""
        if (self.kept & ~kept).any():
            self.table.keep_fields(kept)
        self.priors, self.kept, self.gains = priors, kept, gains
        self._settle()

    def scale_by(self, moments: Array) -> None:
        """Fix the scale of each task that has none, from its labels' [Σw, Σwy, Σwy²]."""
        mean, spread = mean_and_spread(moments)
        mean = np.where(self._is_binary, (moments[1] + 0.5) / (moments[0] + 1), mean)
        spread = np.where(self._is_binary, moments[0] > 0, spread)
        if (new := (self.scales[1] == 0) & (spread > 0)).any():
            self.scales = np.where(new, [mean, spread], self.scales)
            self._settle()

    def replay(
        self,
        rows: RowKeys,
        schedule: Schedule,
        outcomes: Outcomes,
        excess: Array,
        outputs: Array,
        *,
        derivatives: bool = False,
    ) -> None:
        """Read rows into `outputs` and learn outcomes, in the order of a schedule.

        An outcome in `excess` may move only the user's own keys. For `derivatives`, see
        `filtering.replay`.
        """
        labels, learned = outcomes.labels, outcomes.learned
        if len(labels):
            labels, learned = self.standardised(labels), self.standardised(learned)
        table, progress = self.table, np.zeros(2, np.int64)
        while not filtering.replay(
            table.entries,
            table.words,
            table.room,
            self.fields,
            self._tasks,
            (rows.keys, rows.tags, rows.lengths),
            schedule,
            (outcomes.keys, outcomes.tags, outcomes.lengths),
            (outcomes.time, labels, learned, outcomes.weight, excess),
            outputs,
            derivatives,
            progress,
        ):
            table.make_room(filtering.MOST_TAGS * len(self.fields.salt))

    def standardised(self, labels: Array) -> Array:
        """[n, tasks] labels as the regression takes them; NaN for a task with no scale yet."""
        standard = labels.copy()
        for task, kind in enumerate(self.layout.kinds):
            (mean, spread), column = self.scales[:, task].tolist(), standard[:, task]
            if not spread:
                column[:] = np.nan
            elif kind == "amount":
                column[:] = (np.log1p(column / mean) - _AMOUNT_CENTRE) / _AMOUNT_SPREAD
            elif kind == "real":
                column[:] = (column - mean) / spread
        return standard.clip(-_FARTHEST, _FARTHEST)

    @property
    def levels(self) -> Array:
        """For each task, the link of a row of which nothing is known."""
        return self._tasks.level

    @property
    def prior_variances(self) -> Array:
        """[uncertain tasks, `PARTS`]: the variance of the link of a row whose keys are all new."""
        in_part = self.kept & (self._parts() == np.arange(len(PARTS))[:, None])
        return (in_part @ self.priors).T[list(self.layout.uncertain)]

    def seed(self, column: str, keys: Keys, weights: Array, sums: Array) -> None:
        """Give the keys of one id a start, from the [n, tasks] weights and sums of their labels."""
        field = [(f.columns, f.memory) for f in self.layout.fields].index(((column,), 0))
        mean, prior = self.scales[0], self.priors[field]
        means = np.where(weights > 0, sums / np.maximum(weights, 1e-9), mean).astype(np.float32)
        usual = self.standardised(mean[None].astype(np.float32))
        curvature = np.where(self._is_binary, mean * (1 - mean), 1 / NOISE)
        effects = np.nan_to_num(self.standardised(means) - usual)
        effects /= np.where(self._is_binary, np.maximum(curvature, 1e-9), 1)
        explained = 1 - 1 / (1 + prior * curvature * weights)
        salt, order = self._salts()[field], np.argsort(-weights.max(axis=1), kind="stable")
        keyed = filtering.field_key(salt, combine(np.full(len(keys), salt), keys))
        values = np.hstack([(effects * explained).clip(-2, 2), explained])
        self.table.put(keyed[order], values[order])

    def listed(self, time: int) -> tuple[Keys, Array, Array]:
        """All keys in order, with their [n, tasks] means and explained shares as of a time."""
        used = np.flatnonzero(self.table.words[:, 0])
        used = used[np.argsort(self.table.words[used, 0])]
        keys, updated = self.table.words[used, 0], self.table.words[used, 1].view(np.int64)
        memory = np.array([0, *(field.memory for field in self.layout.fields)])[keys & FIELD_BITS]
        idle = (np.maximum(time, updated) - updated) / np.where(memory, memory, np.inf)
        decay = np.exp(-idle, dtype=np.float32)[:, None]
        means, explained = np.hsplit(self.table.entries[used, VALUES:], 2)
        return keys, means * decay, explained * decay**2

    def _salts(self) -> Keys:
        salts = keys_of_values([field.name for field in self.layout.fields])
        return (salts & ~FIELD_BITS) | np.arange(1, len(salts) + 1, dtype=np.uint64)

    def _parts(self) -> Array:
        return np.array([PARTS.index(field.group.part) for field in self.layout.fields])

    def _part_outputs(self) -> tuple[Array, Array]:
        """`Fields.parts` and `Fields.part_share`."""
        layout, parts, totals = self.layout, self._parts(), self.prior_variances
        outputs = np.full(self.priors.shape, NOWHERE)
        shares = np.zeros(self.priors.shape, np.float32)
        for number, task in enumerate(layout.uncertain):
            outputs[:, task] = layout.outputs + number * len(PARTS) + parts
            np.divide(self.priors[:, task], totals[number, parts], shares[:, task], where=self.kept)
        return outputs, shares

    def _settle(self) -> None:
        """Put the fields and tasks in the form that the compiled code reads."""
        layout, fields = self.layout, self.layout.fields

        def last_among(names: Sequence[str]) -> Array:
            last = [field.columns[-1] if field.columns else None for field in fields]
            return np.array([names.index(name) if name in names else NOWHERE for name in last])

        parts, part_share = self._part_outputs()
        every = Fields(
            salt=self._salts(),
            columns=np.array([_key_columns(field, layout.keyed) for field in fields]),
            tags=last_among(layout.tags),
            length=last_among(layout.lengths),
            bins=np.array([field.bins for field in fields]),
            memory=np.array([field.memory for field in fields]),
            of_user=np.array([layout.user in field.columns for field in fields]),
            priors=self.priors.astype(np.float32),
            effects=layout.effects,
            explained=layout.explained,
            parts=parts,
            part_share=part_share,
        )
        self.fields = Fields(*(column[self.kept] for column in every))
        chance = np.where(self._is_binary & (self.scales[1] > 0), self.scales[0], 0.5)
        self._tasks = Tasks(self._is_binary, np.log(chance / (1 - chance)))


def _key_columns(field: KeyField, keyed: Sequence[tuple[str, ...]]) -> list[int]:
    """The one or two columns of `RowKeys.keys` that hold a field's categorical values."""
    parts = [field.columns] if field.columns in keyed else [(name,) for name in field.columns]
    return [*(keyed.index(part) for part in parts if part in keyed), NOWHERE, NOWHERE][:2]
