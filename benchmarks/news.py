"""nDCG@10 on EB-NeRD's impression lists, beside LambdaMART on live counters.

    python -m benchmarks.news BEHAVIORS    # EB-NeRD's behaviors.parquet

The config is the one that `init` drafts from the file, with and without `[live]`. The first 70% of
the lists by time are learned, and the rest are replayed with the weights frozen. For both rankers
an outcome counts after 60 seconds. Each figure is the mean over the seeds, and the interval is the
95% one of `evaluate`, paired and clustered by user.
"""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import polars as pl

import hedgerank
from benchmarks import harness
from benchmarks.peers import live_lambdamart

LEARNED_SHARE = 0.7
DELAY = 60


def impressions(lists: pl.DataFrame) -> pl.DataFrame:
    """A row for each shown article, under the names of the draft and those of the peer."""
    rows = lists.with_columns(item_id="article_ids_inview").explode("item_id")
    clicked = pl.col("article_ids_clicked").list.contains(pl.col("item_id"))
    return rows.drop("article_ids_inview").with_columns(
        article_ids_clicked=clicked,
        click=clicked,
        request="impression_id",
        user="user_id",
        item="item_id",
        time=pl.col("impression_time").dt.epoch("ms") / 1000,
    )


def compare(config: dict[str, Any], lists: pl.DataFrame, learned: int, seed: int) -> pl.DataFrame:
    """How a model of the first lists differs from each baseline on the other lists."""
    rows = impressions(lists)
    cut = len(impressions(lists[:learned]))
    columns = config["features"]["categorical"]
    peer = live_lambdamart.scores(rows, cut, columns, delay=DELAY, seed=seed)
    model = hedgerank.fit(config | {"training": {"seed": seed}}, lists[:learned], threads=1)
    report = model.evaluate(rows[cut:].with_columns(LambdaMART=peer), baseline="LambdaMART")
    return report["baselines"].tables["differences"].filter(metric="ndcg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("behaviors", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    lists = pl.read_parquet(arguments.behaviors).sort("impression_time", "impression_id")
    learned = int(LEARNED_SHARE * len(lists))
    drafted = tomllib.loads(hedgerank.draft_config(lists[:learned], relative_to=Path()))
    results = [
        compare(drafted | more, lists, learned, seed).with_columns(config=pl.lit(name))
        for name, more in (("as drafted", {}), ("[live]", {"live": {"delay": DELAY}}))
        for seed in range(arguments.seeds)
    ]
    figures = pl.col("model", "baseline", "difference", "low", "high").mean().round(3)
    means = pl.concat(results).group_by("config", "against", maintain_order=True).agg(figures)
    print(f"nDCG@10 on {len(lists) - learned} lists\n\n{harness.table(means.to_dicts())}")


if __name__ == "__main__":
    main()
