"""A debias branch in the loop: keep recent rows, and fit to what the model now makes of them."""

import math

import numpy as np
import torch
from torch import Tensor

from hedgerank.core.arrays import Array, Columns, count, take
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.core.links import from_link
from hedgerank.signals.base import Context, PeriodContext, Signal, View
from hedgerank.signals.debias.branch import Branch
from hedgerank.signals.debias.fitting import fit
from hedgerank.signals.debias.inputs import LoggedScoreInputs, RankerInputs
from hedgerank.signals.window import Window

_ENOUGH_CANDIDATES = 2_000  # fewer describe a cohort worse than many shown rows do


def build(name: str, context: Context) -> Signal:
    """The signal of `[debias.NAME]`."""
    return DebiasSignal(name, context)


class DebiasSignal(Signal):
    """Nothing in training reads the branch, so it is fitted once, when a run's last period ends.

    It is fitted afresh each time, and so follows the ranker and the traffic with no lag.
    """

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        config = context.config
        self.section = section = config.debias[name]
        self.kind, self.columns = config.kinds[section.task], section.columns(name, config)
        self.logged = bool(config.tasks[section.task].prediction)
        self.inputs = (
            LoggedScoreInputs(name, section, context)
            if self.logged
            else RankerInputs(section, context)
        )
        self.tables = self.inputs.tables
        self.branch = self._new_branch()
        types = self.inputs.types | {"period": np.int32}
        self.shown, self.candidates = Window(section.rows, types), Window(section.rows, types)
        self.notes = {"fitted_on": "shown", "rows": 0, "periods_without_candidates": 0}

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        if self.logged and self.notes["fitted_on"] == "shown":
            self._add(self.shown, period, batch.impressions())

    def calibrate(self, period: PeriodContext) -> None:
        notes = self.notes
        if period.sample and not self.logged and notes["fitted_on"] == "shown":
            self._add(self.shown, period, period.sample)
        if period.candidates and self.section.fit_on == "candidates":
            self._add(self.candidates, period, period.candidates)
            notes["periods_without_candidates"] = 0
            if len(self.candidates) >= max(1, min(_ENOUGH_CANDIDATES, len(self.shown))):
                notes["fitted_on"] = "candidates"
                self.shown.clear()
        elif notes["fitted_on"] == "candidates":
            notes["periods_without_candidates"] += 1
        if period.last:
            self._fit(period)

    def forget(self, slots: Array) -> None:
        for window in (self.shown, self.candidates):
            window.forget(slots)

    def left_out(self) -> dict[str, str]:
        reason = f'no row so far has a score for task "{self.section.task}".'
        return {} if self.notes["rows"] else dict.fromkeys(self.columns, reason)

    def forward(self, view: View) -> dict[str, Tensor]:
        branch, (inputs, links) = self.branch, self.inputs(view)
        cohort, standard = branch(inputs), branch.standardise(links)
        z = branch.z(cohort, standard)[0]
        mean, sd = branch.centre + branch.scale * cohort.mean[0], branch.scale * cohort.sd[0]
        residual = links - mean
        columns = [0.5 * torch.erf(z * math.sqrt(0.5)) + 0.5, z, mean, sd, residual / sd]
        if self.kind == "amount":
            columns.append(from_link("amount", residual, torch))
        elif self.kind == "binary":
            columns.append(from_link("binary", links, torch) / from_link("binary", mean, torch))
        return dict(zip(self.columns, columns, strict=True))

    def _add(self, window: Window, period: PeriodContext, batch: Batch) -> None:
        weight = batch.weight if isinstance(batch, LabelledBatch) else np.ones(len(batch), "f")
        rows = self.inputs.rows_to_keep(period, batch, weight)
        window.add(rows | {"period": np.full(count(rows), period.number)})

    def _fit(self, period: PeriodContext) -> None:
        windows = {"shown": self.shown.read(), "candidates": self.candidates.read()}
        kept = _after_warm_up(windows[self.notes["fitted_on"]])
        if not kept["weight"].any():
            return
        kept, self.branch = _resampled(kept), self._new_branch()
        with torch.no_grad():
            inputs, links = self.inputs.from_kept_rows(period, kept)
        # History grows by ever smaller shares, so time runs in logs. It is 0 in the next period.
        time = torch.from_numpy(np.log(kept["period"] / (kept["period"][-1] + 1))).to(links)
        fit(self.branch, inputs, links, time, squared=self.section.variance_loss == "squared")
        self.notes["rows"] = count(kept)

    def _new_branch(self) -> Branch:
        inputs = self.inputs
        return Branch(inputs.width, self.section.hidden, inputs.curved).to(inputs.device)


def _after_warm_up(rows: Columns) -> Columns:
    """Without the first half of the model's periods, whose history was too thin to be like the
    next one's; but at least half of the rows."""
    period = rows["period"]
    early = np.count_nonzero(2 * period <= period.max(initial=0))
    return take(rows, slice(min(early, len(period) // 2), None))


def _resampled(rows: Columns) -> Columns:
    """As many rows again, each repeated in proportion to its weight."""
    if (weight := rows["weight"]).min() == weight.max():
        return rows
    reached = weight.cumsum(dtype=np.float64)
    marks = (np.arange(len(weight)) + 0.5) * reached[-1] / len(weight)
    return take(rows, np.searchsorted(reached, marks))
