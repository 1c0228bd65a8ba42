"""The uncertainty signal: the estimators that the config lists, and the flags on their columns."""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor, nn

from hedgerank.core.arrays import Array, count
from hedgerank.core.batches import Batch, LabelledBatch
from hedgerank.features.layout import FACTS
from hedgerank.policy.estimators import flag_of
from hedgerank.signals.base import Context, PeriodContext, Signal, View
from hedgerank.signals.uncertainty.baselines import Dropout, Ensemble, RandomScore
from hedgerank.signals.uncertainty.calibration_rows import CalibrationRows
from hedgerank.signals.uncertainty.estimator import UncertaintyEstimator
from hedgerank.signals.uncertainty.paper import CriticAndPrior
from hedgerank.signals.uncertainty.task import TaskErrors
from hedgerank.signals.uncertainty.thresholds import RiskThresholds
from hedgerank.signals.uncertainty.variance import PosteriorVariance

_ACTIVITY = FACTS.index("activity")


def build(name: str, context: Context) -> Signal:
    """The signal that `[uncertainty]` describes."""
    return UncertaintySignal(name, context)


class UncertaintySignal(Signal):
    """Says how sure each prediction is, and flags the least sure among rows of their kind."""

    def __init__(self, name: str, context: Context) -> None:
        super().__init__(name)
        config = context.config
        assert config.uncertainty is not None
        self.section = section = config.uncertainty
        self._columns = set(section.columns(name, config))
        self.tasks = [TaskErrors(task, config) for task in section.tasks_in(config)]
        self.thresholds = [
            RiskThresholds(len(section.estimators), section.quantile, section.within)
            for _ in self.tasks
        ]
        for pair in zip(self.tasks, self.thresholds, strict=True):
            self.add_module(f"task:{pair[0].name}", nn.ModuleList(pair).to(context.device))
        self.recent = CalibrationRows()
        self.estimators: list[UncertaintyEstimator] = []
        for key, estimator in self._estimators(context):
            self.add_module(key, estimator)
            self.estimators.append(estimator)
            self.tables |= estimator.tables

    def observe(self, period: PeriodContext) -> None:
        if period.number > 1 and period.sample and period.prequential:
            found = {
                task.name: task.errors(period.sample, period.prequential) for task in self.tasks
            }
            errors = {task: each for task, each in found.items() if each}
            for estimator in self.estimators:
                estimator.observe(errors)

    def learn(self, period: PeriodContext, batch: LabelledBatch, links: Tensor) -> None:
        for task in self.tasks:
            task.find_unit(batch, links)
        for estimator in self.estimators:
            estimator.learn(period, batch)

    def forget(self, slots: Array) -> None:
        self.recent.forget(slots)

    def calibrate(self, period: PeriodContext) -> None:
        for estimator in self.estimators:
            estimator.calibrate(period)
            self.notes |= estimator.notes()
        rows, before = self.recent.read(), self.notes.get("log_rows", 0)
        self.notes["log_rows"] = before + period.rows
        if period.number > 1 and period.sample and period.prequential:
            growth = 1 + period.rows / max(1, before)
            rows = self.recent.take_in(period.sample, period.prequential, growth)
        if period.last and period.rows and count(rows):  # no earlier thresholds are ever used
            self._set_thresholds(period.view(Batch(**rows)))
        self.notes["tasks"] = {t.name: {"rows": int(t.rows), "unit": t.scale} for t in self.tasks}
        self.notes["left_out"] = self.left_out()

    def left_out(self) -> dict[str, str]:
        left_out = {c: why for each in self.estimators for c, why in each.left_out().items()}
        for task, thresholds in zip(self.tasks, self.thresholds, strict=True):
            too_few = f"its thresholds need {thresholds.fewest} rows after the first period."
            reasons = {
                name: reason
                for name in self.section.estimators
                if (reason := left_out.get(f"{task.name}.{name}"))
            }
            if not thresholds.ready:
                reasons = dict.fromkeys(self.section.estimators, too_few) | reasons
            left_out |= {f"{task.name}.{flag_of(name)}": why for name, why in reasons.items()}
            if reasons.keys() >= set(self.section.raising):
                left_out[f"{task.name}.risky"] = reasons[self.section.raising[0]]
        return {column: why for column, why in left_out.items() if column in self._columns}

    def forward(self, view: View) -> dict[str, Tensor]:
        columns, left_out = self._estimates(view), self.left_out()
        for task, thresholds in zip(self.tasks, self.thresholds, strict=True):
            limits = thresholds(view.links[:, task.index], view.facts[:, _ACTIVITY])
            flags = {
                name: columns[f"{task.name}.{name}"] > limit
                for name, limit in zip(self.section.estimators, limits, strict=True)
                if f"{task.name}.{flag_of(name)}" not in left_out
            }
            if raised := [flags[name] for name in self.section.raising if name in flags]:
                columns[f"{task.name}.risky"] = reduce(torch.logical_or, raised)
            columns |= {f"{task.name}.{flag_of(name)}": flag for name, flag in flags.items()}
        return columns

    def _estimators(self, context: Context) -> Iterator[tuple[str, UncertaintyEstimator]]:
        """Each estimator that is needed, with the name under which it is saved."""
        wanted, tasks, ranker = self.section.estimators, self.tasks, context.ranker
        if "link_sd" in wanted:
            yield "variance", PosteriorVariance(tasks).to(context.device)
        if "error" in wanted or "prior_variance" in wanted:
            yield "paper", CriticAndPrior(tasks, self.name, context)
        if ranker and "ensemble" in wanted:
            yield "ensemble", Ensemble(tasks, ranker, context.config.training.learning_rate)
        if ranker and "dropout" in wanted:
            yield "dropout", Dropout(tasks, ranker)
        if "random" in wanted:
            yield "random", RandomScore(tasks)

    def _estimates(self, view: View) -> dict[str, Tensor]:
        found = (column for estimator in self.estimators for column in estimator(view).items())
        return {name: values for name, values in found if name in self._columns}

    @torch.no_grad()
    def _set_thresholds(self, view: View) -> None:
        columns = self._estimates(view)
        for task, thresholds in zip(self.tasks, self.thresholds, strict=True):
            link = view.links[:, task.index]
            known = ~link.isnan()
            estimates = torch.stack([columns[f"{task.name}.{n}"] for n in self.section.estimators])
            thresholds.calibrate(link[known], view.facts[known, _ACTIVITY], estimates[:, known])
