"""A held-out log as the checks of one branch see it."""

from functools import cached_property

import numpy as np

from hedgerank.core.arrays import Array, take
from hedgerank.core.links import from_link
from hedgerank.core.periods import local_days
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.signals.debias import baselines
from hedgerank.signals.debias.baselines import Buckets


class BranchRows:
    """The impressions that have a prediction, with the branch's columns and the baselines'.

    The baselines are fitted on these very rows, which is in their favour.
    """

    def __init__(self, name: str, log: HeldOut) -> None:
        self.config = config = log.config
        self.section = section = config.debias[name]
        self.kind = config.kinds[section.task]
        usable = log.rows.impression & ~np.isnan(log.columns[section.task]) & (log.weight > 0)
        self.rows, self.columns = log.rows.take(usable), take(log.columns, usable)
        self.weight = log.weight[usable]
        self.percentile, self.z, self.mean, self.sd, self.rps = (
            self.columns[f"{name}.{column}"].astype(np.float64)
            for column in ("percentile", "z", "mean", "sd", "rps")
        )
        self.link = self.mean + self.rps * self.sd  # as when ranking: the position is left out
        self.prediction = from_link(self.kind, self.link)
        self.label = self.rows.labels.get(section.task, np.full(len(self.z), np.nan))
        self.labelled = ~np.isnan(self.label)
        known = self.rows.features | self.columns
        given = {n: known[c] for n in section.given if (c := config.column_of(n)) in known}
        self.numbers = {n: c.astype(np.float64) for n, c in given.items() if c.dtype.kind in "fi"}
        self.groups = {
            name: baselines.bucket_of(column, baselines.bucket_edges(column))
            if name in self.numbers
            else baselines.crossed([column])
            for name, column in (given | self.numbers).items()
        }
        self.length = next((n for n in self.numbers if n in config.features.numeric), None)

    @cached_property
    def bucketed_by(self) -> list[str]:
        """The given features that make the buckets: ids only if there is nothing else."""
        ids = self.config.log.ids.values()
        plain = [name for name in self.groups if self.config.column_of(name) not in ids]
        return plain or list(self.groups)[:1]

    @cached_property
    def buckets(self) -> Array:
        """Each row's combination of deciles and categories."""
        return baselines.crossed(
            [np.zeros(len(self.z)), *(self.groups[name] for name in self.bucketed_by)]
        )

    @cached_property
    def link_buckets(self) -> Buckets:
        """The moments of the predictions, on the link scale."""
        return Buckets.fit(self.buckets, self.link, weight=self.weight)

    @cached_property
    def label_buckets(self) -> Buckets | None:
        """The moments of the labels, which is the paper's baseline."""
        if not (known := self.labelled).any():
            return None
        return Buckets.fit(self.buckets[known], self.label[known], weight=self.weight[known])

    @cached_property
    def signals(self) -> dict[str, Array]:
        """Each thing that one might rank by. NaN where it needs a label that the row lacks."""
        signals = {"prediction": self.prediction, "z": self.z, "rps": self.rps}
        signals["prediction buckets, z"] = self.link_buckets.z(self.buckets, self.link)
        if (buckets := self.label_buckets) is None:
            return signals
        signals["label buckets, difference"] = buckets.difference(self.buckets, self.prediction)
        signals["label buckets, z"] = buckets.z(self.buckets, self.prediction)
        for name, values in self._watch_baselines().items():
            signals[name] = np.full(len(self.z), np.nan)
            signals[name][self.labelled] = values
        return {"label": self.label} | signals

    def _watch_baselines(self) -> dict[str, Array]:
        if self.kind != "amount" or not self.length:
            return {}
        known, log, found = self.labelled, self.config.log, {}
        lengths, watch = self.groups[self.length][known], self.label[known]
        for level in (90, 95):
            thresholds = baselines.vvp_thresholds(lengths, watch, level / 100)
            found[f"VVP{level}"] = baselines.vvp(lengths, watch, thresholds)
        if self.section.skip and log.item:
            times = (
                np.zeros(known.sum(), np.int64) if self.rows.time is None else self.rows.time[known]
            )
            days, items = local_days(times, log.timezone), self.rows.features[log.item][known]
            usual = baselines.trailing_mean(items, days, watch)
            predicted, skip = (
                self.columns[t][known] for t in (self.section.task, self.section.skip)
            )
            found["VVP95 × NTS"] = found["VVP95"] * baselines.nts(predicted, skip, usual)
        return found
