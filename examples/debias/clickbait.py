"""Bait is clicked and then left. Rank by clicks, without what is watched little for its length."""

import polars as pl
from common import compare, fit

model, today = fit({"fair": {"task": "watch", "given": ["user", "duration_ms"]}})
clicks = {"value": {"click": 1.0}}
policies = {"clicks": clicks} | {
    f"filter below {z}": clicks | {"steps": [{"do": "filter", "signal": "fair.z", "below": z}]}
    for z in (-1.0, 0.0)
}
result = compare(
    model,
    today,
    policies,
    bait=pl.col("true_bait"),
    clicks=pl.col("true_click"),
    preference=pl.col("true_preference"),
)
print(result)
