"""A ranker trusts videos with a record. Compare a video with others that have as many views."""

import polars as pl
from common import compare, fit

model, today = fit(
    {
        "length": {"task": "watch", "given": ["user", "duration_ms"]},
        "cold": {"task": "watch", "given": ["user", "duration_ms", "item.views"]},
    }
)
today = today.with_columns(views=model.score(today)["item.views"])
result = compare(
    model,
    today,
    {"length": {"value": {"length.z": 1.0}}, "length and views": {"value": {"cold.z": 1.0}}},
    under_20_views=pl.col("views") < 20,
    preference=pl.col("true_preference"),
)
print(result)
