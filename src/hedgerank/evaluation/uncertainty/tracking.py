"""The tables that hold one task's estimates against its errors on held-out rows."""

from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.links import information
from hedgerank.core.metrics import correlation, mean, quantile_bins
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.policy.estimators import flag_of

NOISE = {"binary": "p(1-p)", "amount": "p"}  # how the label's own noise varies
_AGES = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 365])  # the first day of each group


class Tracking:
    """The rows of a held-out log that have a task's label."""

    def __init__(self, log: HeldOut, task: str) -> None:
        section = log.config.uncertainty
        assert section is not None
        self._log, self._kind = log, log.config.kinds[task]
        self._known = known = log.labelled(task) & (log.weight > 0)
        self._labels = log.rows.labels.get(task, log.weight)[known]
        self._means, self._weight = log.columns[task][known].astype(np.float64), log.weight[known]
        self.errors = (self._labels - self._means) ** 2

        def present(names: list[str]) -> dict[str, Array]:
            found = {name: log.columns.get(f"{task}.{name}") for name in names}
            return {name: column[known] for name, column in found.items() if column is not None}

        self.estimates = present(section.estimates(log.config))
        self._flags = present(["risky", *map(flag_of, section.estimators)])

    def tables(self) -> dict[str, pl.DataFrame]:
        """Those of the tables that these rows can fill."""
        compared = dict(self.estimates)
        if self._kind in NOISE:
            compared[NOISE[self._kind]] = information(self._kind, self._means)
        error_ranks = ranks(self.errors, self._weight)
        ages = self._by("age", self._fact("item.age"))
        tables = {
            "tracking": [
                {"estimate": name} | _tracking(values, self.errors, self._weight, error_ranks)
                for name, values in compared.items()
            ],
            "flags": self._flagged(),
            "by_activity": self._by("activity", self._fact("activity")),
            "by_age": ages,
            "age_curves": self._relative(ages),
            "deciles": [row for each in compared.items() for row in self._deciles(*each)],
        }
        return {name: pl.DataFrame(rows) for name, rows in tables.items() if rows}

    def _fact(self, name: str) -> Array | None:
        if name not in self._log.columns:
            return None
        values = self._log.columns[name][self._known]
        return values if name == "activity" else _AGES[_AGES.searchsorted(values, "right") - 1]

    def _mean(self, values: Array, chosen: Array | slice = slice(None)) -> float:
        return mean(values[chosen], self._weight[chosen])

    def _by(self, name: str, groups: Array | None) -> list[dict[str, Any]]:
        columns = {"squared_error": self.errors} | self.estimates
        return [
            {name: group, "rows": int((chosen := groups == group).sum())}
            | {key: self._mean(values, chosen) for key, values in columns.items()}
            for group in ([] if groups is None else np.unique(groups).tolist())
        ]

    def _relative(self, ages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {"estimate": name, "age": row["age"], "relative": row[name] / usual}
            for name, values in ({"squared_error": self.errors} | self.estimates).items()
            if (usual := self._mean(values))
            for row in ages
        ]

    def _deciles(self, name: str, values: Array) -> list[dict[str, Any]]:
        bins = quantile_bins(values, 10)
        weight, total, error = (
            np.bincount(bins, self._weight * v) for v in (1, values, self.errors)
        )
        return [
            {"estimate": name, "decile": int(n) + 1}
            | {"mean": total[n] / weight[n], "squared_error": error[n] / weight[n]}
            | {"coverage": weight[: n + 1].sum() / weight.sum()}
            | {"risk": error[: n + 1].sum() / weight[: n + 1].sum()}
            for n in np.flatnonzero(weight)
        ]

    def _flagged(self) -> list[dict[str, Any]]:
        bins = quantile_bins(self._means, 10)
        sizes = np.bincount(bins).clip(1)
        return [
            {"flag": name, "share": flag.mean()}
            | {"most_in_a_decile_of_p": (np.bincount(bins, flag) / sizes).max()}
            for name, flag in self._flags.items()
        ]


def _tracking(values: Array, errors: Array, weight: Array, error_ranks: Array) -> dict[str, Any]:
    """A row of the paper's Table 1."""
    found = {
        "pearson": correlation(values, errors, weight),
        "spearman": correlation(ranks(values, weight), error_ranks, weight),
        "aurc_over_base": relative_aurc(values, errors, weight),
    }
    undefined = np.isnan(list(found.values())).any()
    return found | {"note": "the estimate or the error does not vary" if undefined else ""}


def relative_aurc(values: Array, errors: Array, weight: Array) -> float:
    """The area under the risk-coverage curve, over the mean error. Chance gives 1; less is better.

    The risk at a coverage is the mean error of that share of rows, the surest first. Tied rows
    share their errors, so their order does not matter.
    """
    which = np.unique(values, return_inverse=True)[1]
    sizes, losses = np.bincount(which, weight), np.bincount(which, weight * errors)
    if not losses.sum():
        return np.nan
    covered, lost = (np.append(0, np.cumsum(each)) for each in (sizes, losses))
    coverage = np.linspace(0, covered[-1], len(values) + 1)[1:]
    return float((np.interp(coverage, covered, lost) / coverage).mean() * covered[-1] / lost[-1])


def ranks(values: Array, weight: Array) -> Array:
    """Weighted ranks; equal values share theirs."""
    which = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(which, weight)
    return (np.cumsum(sizes) - sizes / 2)[which]
