"""The uncertainty signal: each task's estimates, the baselines, and the flags on them."""

from functools import reduce

import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array, count
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.links import from_link
from hedgerank.features.layout import FACTS
from hedgerank.policy.estimators import BASELINES, flag_of
from hedgerank.signals.base import Context, PeriodContext, Signal, View
from hedgerank.signals.uncertainty.baselines import Dropout, Ensemble
from hedgerank.signals.uncertainty.calibration_rows import CalibrationRows
from hedgerank.signals.uncertainty.task import TaskUncertainty
from hedgerank.signals.uncertainty.thresholds import RiskThresholds

_ACTIVITY = FACTS.index("activity")


def build(name: str, context: Context) -> Signal:
    """The signal that `[uncertainty]` describes."""
    return UncertaintySignal(name, context)


class UncertaintySignal(Signal):
    """Says how sure each prediction is, and flags the least sure among rows of their kind."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        config, ranker = context.config, context.ranker
        assert config.uncertainty is not None
        self.section = section = config.uncertainty
        self.tasks: dict[str, tuple[TaskUncertainty, RiskThresholds]] = {}
        for task in section.tasks_in(config):
            estimates = TaskUncertainty(name, task, section, context)
            thresholds = RiskThresholds(len(section.estimators), section.quantile, section.within)
            self.tasks[task] = estimates, thresholds.to(context.device)
            self.add_module(f"task:{task}", nn.ModuleList(self.tasks[task]))
            self.tables |= {f"{task}.{key}": table for key, table in estimates.tables.items()}
        self.recent = CalibrationRows(
            [each.seen_name for each, _ in self.tasks.values() if each.evidence]
        )
        self.baselines = nn.ModuleDict()
        if ranker and "ensemble" in section.estimators:
            self.baselines["ensemble"] = Ensemble(ranker, config.training.learning_rate)
        if ranker and "dropout" in section.estimators:
            self.baselines["dropout"] = Dropout(ranker)

    def observe(self, period: PeriodContext) -> None:
        if period.number > 1 and period.sample and period.prequential:
            for estimates, _ in self.tasks.values():
                estimates.observe(period.sample, period.prequential)

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        for estimates, _ in self.tasks.values():
            estimates.record(batch, links)
        for baseline in self.baselines.values():
            if isinstance(baseline, Ensemble):
                baseline.learn(period.view(batch), batch, period.batch_size)

    def forget(self, slots: Array) -> None:
        self.recent.forget(slots)

    def calibrate(self, period: PeriodContext) -> None:
        growth = {each.seen_name: each.close() for each, _ in self.tasks.values()}
        rows = self.recent.read()
        if period.number > 1 and period.sample and period.prequential:
            rows = self.recent.take_in(period.sample, period.prequential, growth)
        if period.last and period.rows and count(rows):  # no earlier thresholds are ever used
            self._calibrate(self.recent.view(rows, period.view))
        self.notes["tasks"] = {task: pair[0].summary() for task, pair in self.tasks.items()}
        self.notes["left_out"] = self.left_out()

    def left_out(self) -> dict[str, str]:
        left_out: dict[str, str] = {}
        for task, (estimates, thresholds) in self.tasks.items():
            reasons = estimates.left_out()
            left_out |= {f"{task}.{n}": why for n, why in reasons.items() if n not in BASELINES}
            if not thresholds.ready:
                too_few = f"its thresholds need {thresholds.fewest} rows after the first period."
                reasons = dict.fromkeys(self.section.estimators, too_few) | reasons
            flags = {name: reasons[name] for name in self.section.estimators if name in reasons}
            left_out |= {f"{task}.{flag_of(name)}": why for name, why in flags.items()}
            if flags.keys() >= set(self.section.raising):
                left_out[f"{task}.risky"] = flags[self.section.raising[0]]
        return left_out

    def forward(self, view: View) -> dict[str, Tensor]:
        columns: dict[str, Tensor] = {}
        activity, left_out = view.facts[:, _ACTIVITY], self.left_out()
        for task, values in self._estimate(view).items():
            estimates, thresholds = self.tasks[task]
            limits = thresholds(view.links[:, estimates.index], activity)
            flags = {
                name: values[name] > limit
                for name, limit in zip(self.section.estimators, limits, strict=True)
                if f"{task}.{flag_of(name)}" not in left_out
            }
            if raised := [flags[name] for name in self.section.raising if name in flags]:
                values["risky"] = reduce(torch.logical_or, raised)
            values |= {flag_of(name): flag for name, flag in flags.items()}
            columns |= {f"{task}.{name}": column for name, column in values.items()}
        return columns

    def _estimate(self, view: View) -> dict[str, dict[str, Tensor]]:
        copies = {name: baseline(view) for name, baseline in self.baselines.items()}
        found = {}
        for task, (estimates, _) in self.tasks.items():
            found[task] = estimates(view)
            for name, links in copies.items():
                means = from_link(estimates.kind, links[:, :, estimates.index], torch)
                found[task][name] = (means - means.mean(0)).square().mean(0)
            if "random" in self.section.estimators:
                found[task]["random"] = view.noise
        return found

    @torch.no_grad()
    def _calibrate(self, view: View) -> None:
        for task, values in self._estimate(view).items():
            estimates, thresholds = self.tasks[task]
            link = view.links[:, estimates.index]
            known = ~link.isnan()
            table = [
                values.get(name, link.new_zeros(len(link))) for name in self.section.estimators
            ]
            activity = view.facts[known, _ACTIVITY]
            thresholds.calibrate(link[known], activity, torch.stack(table)[:, known])
