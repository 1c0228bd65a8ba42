"""Clips, and videos retrieved by interest, draw more clicks. Compare each with its own kind."""

import polars as pl
from common import compare, fit

model, today = fit({"fair": {"task": "click", "given": ["user", "format", "source"]}})
result = compare(
    model,
    today,
    {"clicks": {"value": {"click": 1.0}}, "percentile": {"value": {"fair.percentile": 1.0}}},
    clips=pl.col("format") == "clip",
    by_interest=pl.col("source") == "interest",
    clicks=pl.col("true_click"),
    preference=pl.col("true_preference"),
)
print(result)
