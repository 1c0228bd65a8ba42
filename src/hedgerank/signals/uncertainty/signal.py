"""The uncertainty signal: each task's estimates, the baselines, and the flags on them."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor, nn

from hedgerank.features.layout import FACTS
from hedgerank.links import from_link
from hedgerank.logs.rows import Rows, take
from hedgerank.policy.estimators import BASELINES, flag_of
from hedgerank.signals.base import Context, Period, Signal, View
from hedgerank.signals.uncertainty.baselines import Dropout, Ensemble
from hedgerank.signals.uncertainty.task import Estimates
from hedgerank.signals.uncertainty.thresholds import Thresholds

_CALIBRATION_ROWS = 32_768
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
        self.tasks: dict[str, tuple[Estimates, Thresholds]] = {}
        for task in section.tasks_in(config):
            estimates = Estimates(name, task, section, context)
            thresholds = Thresholds(len(section.estimators), section.quantile, section.within)
            self.tasks[task] = estimates, thresholds.to(context.device)
            self.add_module(f"task:{task}", nn.ModuleList(self.tasks[task]))
            self.tables |= {f"{task}.{key}": table for key, table in estimates.tables.items()}
        self.baselines = nn.ModuleDict()
        if ranker and "ensemble" in section.estimators:
            self.baselines["ensemble"] = Ensemble(ranker, config.training.learning_rate)
        if ranker and "dropout" in section.estimators:
            self.baselines["dropout"] = Dropout(ranker)

    def observe(self, period: Period) -> None:
        if period.number > 1 and period.sample and period.honest:
            for estimates, _ in self.tasks.values():
                estimates.observe(period.sample, period.honest)

    def learn(self, period: Period, batch: Rows, links: Tensor) -> None:
        for estimates, _ in self.tasks.values():
            estimates.record(batch, links)
        for baseline in self.baselines.values():
            if isinstance(baseline, Ensemble):
                baseline.learn(period.view(batch), batch, period.batch_size)

    @torch.no_grad()
    def calibrate(self, period: Period) -> None:
        if period.number > 1 and period.sample and period.honest:
            # New weights, but the evidence that the ids had before the period: tomorrow's rows
            # will include ids with none, as today's did.
            view = period.view(take(period.sample, slice(_CALIBRATION_ROWS)))
            before = {
                name: table[:_CALIBRATION_ROWS]
                for name, table in period.honest.tables.items()
                if name.endswith(".seen")
            }
            self._calibrate(replace(view, tables=view.tables | before))
        self.notes["tasks"] = {task: pair[0].summary() for task, pair in self.tasks.items()}
        self.notes["left_out"] = self.left_out()

    def left_out(self) -> dict[str, str]:
        left_out = {}
        for task, (estimates, thresholds) in self.tasks.items():
            reasons = estimates.left_out()
            left_out |= {f"{task}.{n}": why for n, why in reasons.items() if n not in BASELINES}
            too_few = f"its threshold needs {thresholds.fewest} rows after the first period."
            flags = {
                name: reasons.get(name, too_few)
                for name, ready in zip(self.section.estimators, thresholds.ready, strict=True)
                if not ready
            }
            left_out |= {f"{task}.{flag_of(name)}": why for name, why in flags.items()}
            if flags.keys() >= set(self.section.raising):
                left_out[f"{task}.risky"] = flags[self.section.raising[0]]
        return left_out

    def forward(self, view: View) -> dict[str, Tensor]:
        columns, activity = {}, view.facts[:, _ACTIVITY]
        for task, values in self._estimate(view).items():
            estimates, thresholds = self.tasks[task]
            limits = thresholds(view.links[:, estimates.index], activity)
            flags = {
                name: values[name] > limits[number]
                for number, name in enumerate(self.section.estimators)
                if thresholds.ready[number]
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

    def _calibrate(self, view: View) -> None:
        for task, values in self._estimate(view).items():
            estimates, thresholds = self.tasks[task]
            link, unlearned = view.links[:, estimates.index], estimates.left_out()
            if (known := ~link.isnan()).any():
                blank = torch.full_like(link, torch.nan)
                table = [blank if n in unlearned else values[n] for n in self.section.estimators]
                activity = view.facts[known, _ACTIVITY]
                thresholds.calibrate(link[known], activity, torch.stack(table)[:, known])
