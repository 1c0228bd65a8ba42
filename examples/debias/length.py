"""Watch time favours long videos. Rank by watch time for a video of that length."""

import polars as pl
from common import compare, fit

model, today = fit({"fair": {"task": "watch", "given": ["user", "duration_ms"]}})
watch = {"watch": 1.0}
policies = {
    "watch time": {"value": watch},
    "percentile": {"value": {"fair.percentile": 1.0}},
    "boost": {"value": watch, "steps": [{"do": "boost", "signal": "fair.z", "weight": 20.0}]},
    "ratio": {"value": watch, "steps": [{"do": "reweight", "signal": "fair.ratio"}]},
    "sigmoid": {"value": watch, "steps": [{"do": "reweight", "signal": "fair.z"}]},
}
result = compare(
    model,
    today,
    policies,
    seconds_long=pl.col("duration_ms") / 1000,
    seconds_watched=pl.col("true_watch"),
    preference=pl.col("true_preference"),
)
print(result)
