import json

import numpy as np
import polars as pl
import pytest

from benchmarks.ab_false_positives import DAY_MS, FIRST_MS
from hedgerank.experiments import ab
from hedgerank.experiments.metric_definitions import MEASURES

ROLES = {"watch": "y", "engagement": "x", "click": "x", "length": "x", "new": "x", "time": "time"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_a_tiny_log_full_of_holes_gives_numbers_or_reasons(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([4, 8, 20, 300])
    user = np.r_[0, 1, 0, rng.integers(max(4, rows // 4), size=rows - 3)]
    day = np.r_[1, 1, 0, rng.integers(3, size=rows - 3)]
    log = pl.DataFrame(
        {
            "user": user,
            "arm": user % 2,
            "time": FIRST_MS + day * DAY_MS + rng.integers(1e7, size=rows),
        }
        | {name: rng.choice([np.nan, -1, 0, 0, 1, 2], rows) for name in "xy"}
        | {"tag": rng.choice(["", "NA", "a", "a,b"], rows)}
    )
    options = ROLES | {"category": "tag", "item": "tag", "by": "tag", "breakout_views": 2}
    options |= {"start": "2024-01-02"} if seed % 2 else {"covariates": {"y": "x"}, "request": "tag"}
    report = ab(log, arm="arm", control=0, unit="user", metrics=["y", "y/x", *MEASURES], **options)
    json.dumps(report.to_dict(), allow_nan=False, default=str)
    for name in ("effects", "daily", "slices"):
        assert (
            report[name].tables[name].filter(pl.col("lift_low").is_nan())["note"].null_count() == 0
        )
