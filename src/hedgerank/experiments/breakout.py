"""The share of new items that reach a set number of views, when users were randomised.

A larger arm would carry more items over the threshold, so every arm is cut to the same number of
units. Items are shared between units, so the test permutes equal groups of units between arms.
"""

import math

import numpy as np
import polars as pl
from scipy import special

from hedgerank.core.keys import MISSING, uniform
from hedgerank.experiments.contrasts import Contrast, checked_lift
from hedgerank.experiments.streaming import StreamingGroupBy
from hedgerank.experiments.units import UnitTable

GROUPS = 20
FEWEST_PERMUTATIONS, MOST_PERMUTATIONS, PERMUTATIONS_AT_ONCE = 2000, 200_000, 50


def breakout(table: UnitTable, alpha: float) -> dict[str, Contrast]:
    """Each treatment against the control, with intervals at `alpha`. Reads the data again."""
    size = min(span.stop - span.start for span in table.arm_ranges.values())
    if size < GROUPS:
        note = f"Breakout needs {GROUPS} units in every arm."
        return dict.fromkeys(table.treatments, Contrast(note=note))
    views = _views(table, size - size % GROUPS)
    return {
        arm: _permutation_test(table, views.filter(pl.col("arm").is_in([0, number])), alpha)
        for number, arm in enumerate(table.treatments, 1)
    }


def _views(table: UnitTable, size: int) -> pl.DataFrame:
    """The views of each new item by each group of each arm."""
    design, keys = table.design, table.units["unit"].to_numpy()
    groups = pl.concat(
        pl.DataFrame(
            {"unit": keys[span][np.argsort(uniform(keys[span]))[:size]], "arm": number}
            | {"group": np.arange(size) % GROUPS}
        )
        for number, span in enumerate(table.arm_ranges.values())
    )
    views = StreamingGroupBy(["arm", "group", "item"])
    for rows in table.reader.read([design.item, design.new]):
        frame = rows.select(item=rows.keys(design.item), new=rows.numbers(design.new))
        new = frame.filter(~pl.col("pre_period"), pl.col("new") > 0, pl.col("item") != int(MISSING))
        views.add(new.join(groups, on="unit").select("arm", "group", "item", views=pl.lit(1.0)))
    return views.result()


def _permutation_test(table: UnitTable, views: pl.DataFrame, alpha: float) -> Contrast:
    threshold, items = table.design.breakout_views, views["item"].n_unique()
    if not items:
        return Contrast(note="Neither arm viewed a new item.")
    near = views.filter(pl.col("views").sum().over("item") >= threshold)
    places = near["item"].rank("dense").to_numpy() - 1
    counts = np.zeros((2 * GROUPS, near["item"].n_unique()))
    counts[(near["group"] + GROUPS * near["arm"].clip(0, 1)).to_numpy(), places] = near["views"]

    def shares(members: np.ndarray) -> np.ndarray:
        return (members @ counts >= threshold).sum(axis=-1) / items

    treated = np.repeat([0.0, 1.0], GROUPS)
    control, treatment = float(shares(1 - treated)), float(shares(treated))
    if control == treatment == 0:
        note = f"No new item reached {threshold:,} views in either arm: lower breakout_views."
        return Contrast(control=0.0, treatment=0.0, effect=0.0, note=note)
    # A p-value is never below 1 / permutations, so a small alpha needs more of them.
    permutations = int(np.clip(5 / alpha, FEWEST_PERMUTATIONS, MOST_PERMUTATIONS))
    shuffled = np.random.default_rng(0).permuted(np.tile(treated, (permutations, 1)), axis=1)
    batches = np.array_split(shuffled, permutations // PERMUTATIONS_AT_ONCE)
    null_effects = np.concatenate([shares(batch) - shares(1 - batch) for batch in batches])
    effect = treatment - control
    as_extreme = int((abs(null_effects) >= abs(effect) - 0.5 / items).sum())
    p_value = (1 + as_extreme) / (1 + permutations)
    half = float(-special.ndtri(alpha / 2) * null_effects.std())
    percent = 100 / control if control else math.nan
    return checked_lift(
        Contrast(
            control=control,
            treatment=treatment,
            lift_pct=percent * effect,
            lift_low=percent * (effect - half),
            lift_high=percent * (effect + half),
            effect=effect,
            effect_low=effect - half,
            effect_high=effect + half,
            p_value=p_value,
            p_conservative=p_value,
        )
    )
