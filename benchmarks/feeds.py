"""The checks on a feed, on real logs: how many sound days they refuse, and how many broken ones.

    python -m benchmarks.feeds DATA [--logs Tmall KuaiRand]    # DATA holds kuairand/, tmall/, ...

A model is fitted on a log's first day, and updated with each later day. Every day of a public log
counts as sound, and one that is refused is then forced. On a few evenly spaced days, each fault
that the log's columns allow is first done to a copy of the day. It counts as caught only if the
refusal names its cause.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import hedgerank
from benchmarks import datasets, harness

BROKEN_DAYS = 5


@dataclass(frozen=True)
class RealLog:
    """A config and all its rows, with the time as a datetime."""

    config: dict[str, Any]
    rows: pl.DataFrame
    positive: pl.Expr | None = None  # the first task's label, in a log of impressions
    amount: str | None = None  # a column that could come in another unit
    items: pl.DataFrame | None = None

    def days(self) -> list[pl.DataFrame]:
        """The rows of each day, in the log's own time zone."""
        log = self.config["log"]
        zoned = pl.col(log["time"]).dt.convert_time_zone(log.get("timezone", "UTC"))
        rows = self.rows.sort(log["time"], maintain_order=True).with_columns(_day=zoned.dt.date())
        return rows.partition_by("_day", include_key=False)


@dataclass
class Tally:
    """What came of feeding one log."""

    days: int = 0
    refusals: list[str] = field(default_factory=list)  # of sound days
    tried: Counter[str] = field(default_factory=Counter)  # by fault
    caught: Counter[str] = field(default_factory=Counter)


def kuairand(data: Path) -> RealLog:
    """The example's config, with its five tasks and two tables."""
    split = datasets.kuairand(data / "kuairand")
    rows = pl.concat([split.train, split.test]).with_columns(pl.from_epoch("time_ms", "ms"))
    items = pl.read_csv(next((data / "kuairand").glob("video_features_basic*")))
    return RealLog(split.config, rows, pl.col("is_click") == 1, "duration_ms", items)


def movietweetings(data: Path) -> RealLog:
    """The example's config."""
    split = datasets.movietweetings(data / "movietweetings")
    rows = pl.concat([split.train, split.test]).with_columns(pl.from_epoch("time"))
    return RealLog(split.config, rows, pl.col("rating") >= 8, "rating")


def tmall(data: Path, kind: str) -> RealLog:
    """With a task for each of two rare kinds of event. As impressions, a click is a miss."""
    rows = pl.read_csv(data / "tmall" / "events.csv.gz")
    rows = rows.with_columns(pl.col("visit_datetime").str.to_datetime())
    log = {"kind": kind, "time": "visit_datetime", "user": "user_id", "item": "brand_id"}
    tasks = {"buy": {"label": "type = 1"}, "favourite": {"label": "type = 2"}}
    positive = pl.col("type") == 1 if kind == "impressions" else None
    return RealLog({"log": log, "tasks": tasks}, rows, positive)


def yoochoose(data: Path) -> RealLog:
    """Clicks as events, with the session as the user."""
    rows = pl.read_csv(data / "yoochoose" / "clicks.tsv.gz", separator="\t")
    rows = rows.with_columns(pl.from_epoch((pl.col("Time") * 1000).cast(pl.Int64), "ms"))
    log = {"kind": "events", "time": "Time", "user": "SessionId", "item": "ItemId"}
    return RealLog({"log": log}, rows)


def open_bandit(data: Path, policy: str) -> RealLog:
    """About 1,400 rows and seven clicks a day."""
    rows = pl.read_csv(data / "open_bandit" / f"{policy}_men.csv.gz", try_parse_dates=True)
    config = {
        "log": {"time": "timestamp", "item": "item_id", "position": "position"},
        "features": {
            "categorical": [name for name in rows.columns if name.startswith("user_feature")],
            "numeric": [name for name in rows.columns if "affinity" in name],
        },
        "tasks": {"click": {"label": "click"}},
    }
    return RealLog(config, rows, pl.col("click") == 1)


def ebnerd(data: Path) -> RealLog:
    """A row for each article of each list."""
    rows = pl.read_parquet(data / "ebnerd" / "behaviors.parquet").explode("article_ids_inview")
    rows = rows.with_columns(
        clicked=pl.col("article_ids_clicked").list.contains(pl.col("article_ids_inview"))
    )
    log = {"time": "impression_time", "user": "user_id", "item": "article_ids_inview"}
    config = {
        "log": log | {"request": "impression_id"},
        "features": {"categorical": ["device_type", "is_subscriber"], "numeric": ["read_time"]},
        "tasks": {"click": {"label": "clicked"}},
    }
    return RealLog(config, rows, pl.col("clicked"), "read_time")


LOGS: dict[str, Callable[[Path], RealLog]] = {
    "KuaiRand": kuairand,
    "MovieTweetings": movietweetings,
    "Tmall": lambda data: tmall(data, "impressions"),
    "Tmall events": lambda data: tmall(data, "events"),
    "Yoochoose": yoochoose,
    "Open Bandit random": lambda data: open_bandit(data, "random"),
    "Open Bandit BTS": lambda data: open_bandit(data, "bts"),
    "EB-NeRD": ebnerd,
}


def faults(
    log: RealLog, day: pl.DataFrame, previous: pl.DataFrame
) -> Iterator[tuple[str, str, dict[str, pl.DataFrame]]]:
    """Each fault's name, a pattern for its cause, and the arguments of an `update` that has it."""
    time, user, item = map(log.config["log"].get, ("time", "user", "item"))
    if log.amount:
        scaled = day.with_columns(pl.col(log.amount) * 1000)
        yield "Another unit", "another unit|another scale|may have been lost", {"log": scaled}
    if user:
        swapped = day.rename({user: item, item: user})
        yield "User and item swapped", "look swapped", {"log": swapped}
    if log.positive is not None:
        kept = day.filter(log.positive | (pl.int_range(pl.len()) % 4 == 0))
        yield "3/4 of the misses lost", "may have been lost", {"log": kept}
    digits = pl.col(item).cast(pl.String).str.reverse()
    grouped = digits.str.replace_all(r"(\d{3})", "$1,").str.strip_suffix(",").str.reverse()
    if not (respelt := day.with_columns(grouped)).equals(day.cast({item: pl.String})):
        yield "Ids as 1,051", "thousands separator|spelt anew", {"log": respelt}
    shifted = previous.with_columns(pl.col(time) + timedelta(hours=8))
    yield "Learned rows, 8 hours off", "already learned", {"log": shifted}
    if log.items is not None:
        yield "Table misaligned", "misaligned", {"items": log.items.with_columns(pl.col(item) + 1)}


def refusal(model: hedgerank.Model, **arguments: pl.DataFrame) -> str:
    """Update the model. Returns why that was refused, or nothing."""
    try:
        model.update(**arguments, threads=1)
    except hedgerank.RefusedError as error:
        return str(error)
    return ""


def feed(log: RealLog, broken_days: int) -> Tally:
    """Feed a log day by day."""
    days = log.days()
    model, tally = hedgerank.fit(log.config, days[0], threads=1), Tally(len(days) - 1)
    broken = set(np.linspace(2, len(days) - 1, broken_days + 1).astype(int)[:-1])
    for number, day in enumerate(days[1:], 1):
        for name, cause, arguments in (
            faults(log, day, days[number - 1]) if number in broken else ()
        ):
            found = refusal(hedgerank.Model(model.scorer.snapshot), **arguments)
            tally.tried[name] += 1
            tally.caught[name] += bool(re.search(cause, found))
        if found := refusal(model, log=day):
            tally.refusals.append(found)
            model.update(day, force=True, redelivered="learn", threads=1)
    return tally


def main() -> None:
    """Print each sound day that was refused, and then a row for each log."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--logs", nargs="+", choices=list(LOGS), default=list(LOGS))
    parser.add_argument("--broken-days", type=int, default=BROKEN_DAYS)
    arguments, table = parser.parse_args(), []
    for name in arguments.logs:
        tally = feed(LOGS[name](arguments.data), arguments.broken_days)
        for message in tally.refusals:
            print(f"{name}: {message}", flush=True)
        caught = {fault: f"{tally.caught[fault]} of {n}" for fault, n in tally.tried.items()}
        table.append(
            {"Log": name, "Sound refused": f"{len(tally.refusals)} of {tally.days}"} | caught
        )
    print(harness.table(table))


if __name__ == "__main__":
    main()
