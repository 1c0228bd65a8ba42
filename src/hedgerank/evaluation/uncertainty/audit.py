"""The audit of `link_sd` and its interval, which needs no ground truth.

Labels are noisy, but their noise is independent, so the product of two rows' errors measures the
error that the rows share. Rows of one user share the user's part, rows of one item share the
item's, and rows with both in common share all of it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.metrics import mean, quantile_bins
from hedgerank.evaluation.held_out import HeldOut
from hedgerank.policy.estimators import INTERVAL_SDS, PART_OF
from hedgerank.signals.uncertainty.residuals import Repeats, Residuals, originals, pair_ids

BOTH = "user × item"
_FEWEST_IDS = 20  # for a standard error
_CLOSE = 1.5  # a predicted variance within this factor of the observed one agrees with it


@dataclass(frozen=True)
class SharedError:
    """The variance that rows of one id share, as predicted and as observed."""

    ids: int
    predicted: float
    observed: float  # NaN if too few ids have several rows
    margin: float  # two standard errors of `observed`

    @classmethod
    def of(cls, groups: Repeats, predicted: Array, chosen: Array) -> SharedError:
        """Over the `chosen` groups, each of which has a `predicted` variance."""
        precision, ids = groups.precision(predicted)[chosen], int(chosen.sum())
        shared, pairs = groups.shared[chosen] * precision, groups.pairs[chosen] * precision
        if ids < _FEWEST_IDS or not pairs.sum() > 0:
            return cls(ids, mean(predicted[chosen], pairs), np.nan, np.nan)
        observed = shared.sum() / pairs.sum()
        error = np.linalg.norm(shared - observed * pairs) / pairs.sum()
        return cls(ids, mean(predicted[chosen], pairs), observed, 2 * float(error))

    def variances(self, scale: float) -> dict[str, Any]:
        """A row of the table "audit", with variances multiplied by `scale`."""
        is_close = self.observed / _CLOSE <= self.predicted <= self.observed * _CLOSE
        agrees = bool(abs(self.predicted - self.observed) <= self.margin or is_close)
        return {
            "ids": self.ids,
            "predicted": scale * self.predicted,
            "observed": scale * self.observed,
            "low": scale * (self.observed - self.margin),
            "high": scale * (self.observed + self.margin),
            "agrees": None if self._note else agrees,
            "note": self._note,
        }

    def coverages(self) -> dict[str, Any]:
        """A row of the table "coverage"."""
        return {
            "ids": self.ids,
            "coverage": self._coverage(self.observed),
            "low": self._coverage(self.observed + self.margin),
            "high": self._coverage(self.observed - self.margin),
            "note": self._note,
        }

    @property
    def _note(self) -> str:
        return f"fewer than {_FEWEST_IDS} ids have several rows" if np.isnan(self.observed) else ""

    def _coverage(self, variance: float) -> float:
        """How often the predicted 90% interval holds a normal error that has this variance."""
        if variance <= 0:
            return 1.0
        return 2 * NormalDist().cdf(INTERVAL_SDS * (self.predicted / variance) ** 0.5) - 1


def audit(log: HeldOut, task: str, unit: float) -> dict[str, pl.DataFrame]:
    """The tables "coverage" and "audit", if the log has ids with several rows.

    Args:
        log: The held-out rows.
        task: One with an uncertainty.
        unit: Of the task's labels, as the signal found it.
    """
    scale = unit**2 if log.config.kinds[task] == "real" else 1.0
    tables: dict[str, list[dict[str, Any]]] = {"coverage": [], "audit": []}
    for name, groups, variances in _groupings(log, task, unit):
        if not len(groups):
            continue
        predicted = groups.mean(variances) / scale
        overall = SharedError.of(groups, predicted, np.ones(len(groups), bool))
        tables["coverage"].append({"id": name} | overall.coverages())
        quartiles = quantile_bins(predicted, 4)
        for quartile in np.unique(quartiles).tolist():
            found = SharedError.of(groups, predicted, quartiles == quartile)
            tables["audit"].append({"id": name, "quartile": quartile + 1} | found.variances(scale))
    return {name: pl.DataFrame(rows) for name, rows in tables.items() if rows}


def _groupings(log: HeldOut, task: str, unit: float) -> Iterator[tuple[str, Repeats, Array]]:
    """The rows grouped by each kind of id, with the variance that each row is said to share.

    A live model is audited in its saved state, since a replayed row has learned from the others.
    """
    columns, rows, roles = log.frozen or log.columns, log.rows, log.config.log.ids
    known = log.labelled(task) & (log.weight > 0)
    if not roles:
        return
    means, labels = columns[task][known], rows.labels[task][known]
    keys = np.column_stack([rows.features[column][known] for column in roles.values()])
    keys *= originals(keys, None if rows.time is None else rows.time[known], means)[:, None]
    errors = Residuals.of(log.config.kinds[task], labels, means, log.weight[known], unit)
    groupings = [(role, PART_OF[role], ids) for role, ids in zip(roles, keys.T, strict=True)]
    if len(roles) == 2:
        groupings.insert(0, (BOTH, "link_sd", pair_ids(*keys.T)))
    for name, ending, ids in groupings:
        if (sd := columns.get(f"{task}.{ending}")) is not None:
            yield name, errors.by(ids), np.square(sd[known], dtype=np.float64)
