"""The share of new items that reach a set number of views, when users were randomised.

A larger arm would carry more items over the line, so every arm is cut to the same number of
units. Items are shared between units, so the test permutes equal groups of units between arms.
"""

import math

import numpy as np
import polars as pl
from scipy import special

from hedgerank.core.keys import MISSING, uniform
from hedgerank.experiments.contrasts import Contrast, checked_lift
from hedgerank.experiments.grouping import StreamingGroupBy
from hedgerank.experiments.units import Units

GROUPS = 20
PERMUTATIONS, AT_ONCE = 2000, 50


def breakout(experiment: Units) -> dict[str, Contrast]:
    """Each treatment against the control. Reads the data a second time."""
    size = min(span.stop - span.start for span in experiment.spans.values())
    if size < GROUPS:
        note = f"Breakout needs {GROUPS} units in every arm."
        return dict.fromkeys(experiment.treatments, Contrast(note=note))
    views = _views(experiment, size - size % GROUPS)
    return {
        arm: _permutation_test(experiment, views.filter(pl.col("arm").is_in([0, number])))
        for number, arm in enumerate(experiment.treatments, 1)
    }


def _views(experiment: Units, size: int) -> pl.DataFrame:
    """The views of each new item by each group of each arm."""
    plan, keys = experiment.plan, experiment.units["unit"].to_numpy()
    groups = pl.concat(
        pl.DataFrame(
            {"unit": keys[span][np.argsort(uniform(keys[span]))[:size]], "arm": number}
            | {"group": np.arange(size) % GROUPS}
        )
        for number, span in enumerate(experiment.spans.values())
    )
    tally = StreamingGroupBy(["arm", "group", "item"])
    for rows in experiment.reader.read([plan.item, plan.new]):
        frame = rows.select(item=rows.keys(plan.item), new=rows.numbers(plan.new))
        new = frame.filter(~pl.col("before"), pl.col("new") > 0, pl.col("item") != int(MISSING))
        tally.add(new.join(groups, on="unit").select("arm", "group", "item", views=pl.lit(1.0)))
    return tally.result()


def _permutation_test(experiment: Units, views: pl.DataFrame) -> Contrast:
    line, items = experiment.plan.breakout_views, views["item"].n_unique()
    if not items:
        return Contrast(note="Neither arm viewed a new item.")
    near = views.filter(pl.col("views").sum().over("item") >= line)
    places = near["item"].rank("dense").to_numpy() - 1
    counts = np.zeros((2 * GROUPS, near["item"].n_unique()))
    counts[(near["group"] + GROUPS * near["arm"].clip(0, 1)).to_numpy(), places] = near["views"]

    def shares(members: np.ndarray) -> np.ndarray:
        return (members @ counts >= line).sum(axis=-1) / items

    treated = np.repeat([0.0, 1.0], GROUPS)
    control, treatment = float(shares(1 - treated)), float(shares(treated))
    if control == treatment == 0:
        note = f"No new item reached {line:,} views in either arm: lower breakout_views."
        return Contrast(control=0.0, treatment=0.0, effect=0.0, note=note)
    shuffled = np.random.default_rng(0).permuted(np.tile(treated, (PERMUTATIONS, 1)), axis=1)
    batches = np.split(shuffled, PERMUTATIONS // AT_ONCE)
    by_chance = np.concatenate([shares(batch) - shares(1 - batch) for batch in batches])
    effect = treatment - control
    p_value = (1 + int((abs(by_chance) >= abs(effect) - 0.5 / items).sum())) / (1 + PERMUTATIONS)
    half = float(-special.ndtri(experiment.plan.alpha / 2) * by_chance.std())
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
            p_cautious=p_value,
        )
    )
