"""Given region × item, z says how much more this user wants a video than their region does.

That takes out regional hits, and the video's quality with them: use it as a small term.
"""

import polars as pl
from common import compare, fit

model, today = fit({"personal": {"task": "click", "given": ["region", "item"]}})
policies = {
    "clicks": {"value": {"click": 1.0}},
    "clicks and z": {"value": {"click": 1.0, "personal.z": 0.1}},
    "z alone": {"value": {"personal.z": 1.0}},
}
result = compare(
    model,
    today,
    policies,
    local=pl.col("region") == pl.col("origin"),
    distinct_videos=pl.col("video_id").n_unique(),
    preference=pl.col("true_preference"),
)
print(result)
