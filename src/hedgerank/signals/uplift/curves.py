"""How well uplift estimates order the rows of a randomised log, and what suppressing them gains.

Every figure is a sum of pseudo-outcomes, so it is right for any propensity, and tied estimates
are always taken together. Intervals are clustered by the evidence's units.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hedgerank.signals.uplift.arguments import Floats, Groups, Indices, check_alpha, numbers
from hedgerank.signals.uplift.evidence import Evidence


@dataclass(frozen=True, kw_only=True)
class Qini:
    """The curve, and the area between it and a random order, in reward per row.

    The area is not divided by the overall effect, so it stays defined when there is none.
    """

    curve: pl.DataFrame  # share shown, highest estimate first; its gain; the gain at random
    coefficient: float
    low: float
    high: float
    note: str | None


def qini(uplift: ArrayLike, evidence: Evidence, *, points: int = 100, alpha: float = 0.05) -> Qini:
    """The reward per row that showing only the top share gains over showing nothing.

    The curve is sampled at `points` even steps; the coefficient is exact.
    """
    rows, estimates = _randomised(uplift, evidence)
    _, tie, sizes = np.unique(-estimates, return_inverse=True, return_counts=True)
    ends = np.append(0, sizes.cumsum()) / max(1, len(rows))
    gains = np.append(0, np.bincount(tie, evidence.effect[rows]).cumsum()) / max(1, len(rows))
    weights = (0.5 - (ends[:-1] + ends[1:]) / 2)[tie]
    area = _estimate("coefficient", evidence, rows, len(rows), alpha, weights)
    share = np.linspace(0, 1, points + 1)
    gain = np.full(points + 1, np.nan) if area["note"] else np.interp(share, ends, gains)
    return Qini(
        curve=pl.DataFrame({"share": share, "gain": gain, "random": share * gain[-1]}), **area
    )


def uplift_by_decile(uplift: ArrayLike, evidence: Evidence, *, alpha: float = 0.05) -> pl.DataFrame:
    """Predicted and observed mean uplift, from the lowest estimates (decile 1) to the highest.

    Tied rows all go to the decile of their middle rank, so some deciles may be absent.
    """
    rows, estimates = _randomised(uplift, evidence)
    _, tie, sizes = np.unique(estimates, return_inverse=True, return_counts=True)
    deciles = (1 + 5 * (2 * sizes.cumsum() - sizes) // max(1, len(rows)))[tie]
    table = [
        {"decile": decile, "rows": len(own), "predicted": estimates[own].mean()}
        | _estimate("observed", evidence, rows[own], len(own), alpha)
        for decile, own in Groups.of(deciles, len(rows)).members().items()
    ]
    return _frame(table, ["decile", "rows", "predicted", "observed"])


def gain_by_group(
    suppress: ArrayLike, evidence: Evidence, *, groups: ArrayLike | None = None, alpha: float = 0.05
) -> pl.DataFrame:
    """The share of randomised rows suppressed, and the reward per row gained over showing them all.

    `unused` counts the rows with propensity 0 or 1. Judge a rule on rows that did not choose it.
    """
    withheld = numbers("suppress", suppress, len(evidence.shown)) != 0
    table = []
    for label, members in Groups.of(groups, len(withheld)).members().items():
        rows = members[evidence.randomised[members]]
        chosen = rows[withheld[rows]]
        gain: dict[str, Any] = {"gain": 0.0, "low": 0.0, "high": 0.0, "note": None}
        if len(chosen) or not len(rows):
            gain = _estimate("gain", evidence, chosen, len(rows), alpha, -1.0)
        counts = {"group": label, "rows": len(rows), "unused": len(members) - len(rows)}
        table.append(counts | {"share": len(chosen) / len(rows) if len(rows) else math.nan} | gain)
    return _frame(table, ["group", "rows", "unused", "share", "gain"])


def _randomised(uplift: ArrayLike, evidence: Evidence) -> tuple[Indices, Floats]:
    rows = np.flatnonzero(evidence.randomised)
    return rows, numbers("uplift", uplift, len(evidence.shown))[rows]


def _estimate(
    name: str,
    evidence: Evidence,
    rows: Indices,
    per: int,
    alpha: float,
    weights: Floats | float = 1.0,
) -> dict[str, Any]:
    """The rows' weighted uplift over `per`, with its interval; or NaN with the reason."""
    check_alpha(alpha)
    if note := evidence.lack(rows):
        return {name: math.nan, "low": math.nan, "high": math.nan, "note": note}
    total, error = evidence.total(rows, weights)
    mean, margin = total / per, -NormalDist().inv_cdf(alpha / 2) * error / per
    return {name: mean, "low": mean - margin, "high": mean + margin, "note": None}


def _frame(table: list[dict[str, Any]], columns: list[str]) -> pl.DataFrame:
    names = [*columns, "low", "high", "note"]
    frame = pl.DataFrame({name: [row[name] for row in table] for name in names})
    return frame.cast({"note": pl.String})
