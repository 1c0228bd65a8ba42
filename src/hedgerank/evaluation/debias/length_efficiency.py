"""Where views and watch time would move, were logged lists ordered by z."""

import numpy as np
import polars as pl

from hedgerank.core.arrays import Array
from hedgerank.core.keys import MISSING
from hedgerank.evaluation.debias.branch_rows import BranchRows
from hedgerank.policy.candidates import places_in_runs
from hedgerank.signals.debias.baselines import crossed


def efficiency(scored: BranchRows) -> pl.DataFrame:
    """%Δwatch time / %Δviews by length, between the better half of each list by the prediction and
    by z. A list is a request, or else a user's rows. Empty unless the task is a labelled amount."""
    keys = scored.rows.lists(scored.config.log.user)
    known = scored.labelled & (keys != MISSING)
    if scored.kind != "amount" or not scored.length or not known.any():
        return pl.DataFrame()
    lists, weight, watch = crossed([keys[known]]), scored.weight[known], scored.label[known]
    lengths, buckets = scored.numbers[scored.length][known], scored.groups[scored.length][known]
    before, after = (_better_half(lists, by[known]) for by in (scored.prediction, scored.z))
    rows = []
    for bucket in np.unique(buckets):
        chosen = buckets == bucket
        views, time = (_lift(v, before & chosen, after & chosen) for v in (weight, weight * watch))
        ratio = time / views if views else np.nan
        note = "views did not change, or there were none" * bool(np.isnan(ratio))
        rows.append((float(np.median(lengths[chosen])), views, time, ratio, note))
    names = ["length", "views_lift_pct", "watch_lift_pct", "efficiency", "note"]
    return pl.DataFrame(rows, names, orient="row")


def _better_half(lists: Array, by: Array) -> Array:
    order = np.lexsort((-by, lists))
    kept = np.empty(len(lists), bool)
    kept[order] = places_in_runs(lists[order]) < np.bincount(lists)[lists[order]] // 2
    return kept


def _lift(values: Array, before: Array, after: Array) -> float:
    base = values[before].sum()
    return float(100 * (values[after].sum() / base - 1)) if base else np.nan
