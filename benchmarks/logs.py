"""A seeded impression log for timings: 12 categorical columns, 8 numeric ones and a click.

The data model was fixed before any learner was run on it.

* Users and items are drawn independently, with chances proportional to ``(rank + 10) ** -s``:
  s is 0.8 for users and 1.05 for items. Their ids are strings that say nothing of the rank.
* A user has a country, a city, an age band, a device and an account age. An item has an author,
  a category, a language, a duration, a price and a quality. The rest is drawn for each row.
* The log-odds of a click are -1.6 plus

  - a normal effect for each value of each categorical column, with the spreads in `EFFECTS`;
  - curves of the numbers: a hump in log duration, a saturating quality, falling log price and
    log item age, a wave in the affinity, and a shift where the quality is missing;
  - interactions: user taste with the item's category (rank 4), age band with category, tab with
    log duration, and affinity with quality.

* Rows are spread evenly over the days, and nothing drifts. The last fifth by time is the test file.

Write one with ``python -m benchmarks.logs --rows 50000000 --users 4000000 --items 1000000``.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
import tomli_w
from numpy.typing import NDArray

FOLDER = Path(tempfile.gettempdir()) / "hedgerank-benchmarks"
START_MS = 1_704_067_200_000  # a midnight, UTC
DAY_MS = 86_400_000
CHUNK_ROWS = 500_000

USER, ITEM, TIME, LABEL = "user_id", "item_id", "time_ms", "click"
SIZES = {
    **{"country": 40, "city": 2000, "age_band": 7, "device": 300},
    **{"author_id": 5000, "category": 60, "language": 12},
    **{"tab": 5, "network": 3, "app_version": 25},
}
EFFECTS = {
    **{USER: 0.6, "country": 0.15, "city": 0.1, "age_band": 0.1, "device": 0.1},
    **{ITEM: 0.5, "author_id": 0.3, "category": 0.2, "language": 0.1},
    **{"tab": 0.3, "network": 0.05, "app_version": 0.0},
}
TEXT = (USER, ITEM, "country", "device", "category", "language", "network")
CATEGORICAL = [USER, ITEM, *SIZES]
NUMERIC = [
    *("account_days", "duration_s", "price", "quality"),
    *("item_age_h", "affinity", "session_depth", "battery"),
]
SIGNALS = {
    "uncertainty": {"tasks": [LABEL]},
    "debias": {"fair": {"task": LABEL, "given": ["user", "duration_s"]}},
}


def zipf(rng: np.random.Generator, size: int, count: int, power: float = 1.05) -> NDArray[np.int32]:
    """`count` ranks below `size`, by inverting the continuous distribution function."""
    low, high = sorted((10 ** (1 - power), (size + 10) ** (1 - power)))
    ranks = rng.uniform(low, high, count) ** (1 / (1 - power)) - 10
    return ranks.astype(np.int32).clip(0, size - 1)


class Platform:
    """The users, items and effects that all rows of one log share."""

    def __init__(self, *, users: int, items: int, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.sizes = {USER: users, ITEM: items, **SIZES}
        self.effects = {name: rng.normal(0, sd, self.sizes[name]) for name, sd in EFFECTS.items()}
        self.codes = {name: rng.permutation(size) for name, size in self.sizes.items()}
        self.of_user = self._draw(users, "country", "city", "age_band", "device")
        self.of_user["account_days"] = rng.exponential(400, users).round()
        self.of_item = self._draw(items, "author_id", "category", "language") | {
            "duration_s": rng.lognormal(3.5, 1, items).round(1),
            "price": self._hide(rng.lognormal(2, 1.2, items).round(2), 0.3),
            "quality": self._hide(rng.beta(4, 2, items).round(3), 0.1),
        }
        self.taste = rng.standard_normal((users, 4), dtype=np.float32)
        self.theme = rng.standard_normal((SIZES["category"], 4), dtype=np.float32)
        self.age_by_category = rng.normal(0, 0.3, (SIZES["age_band"], SIZES["category"]))
        self.tab_by_duration = rng.normal(0, 0.25, SIZES["tab"])

    def rows(self, times: NDArray[np.int64]) -> pl.DataFrame:
        """One impression at each of `times`."""
        rng, count = self.rng, len(times)
        user, item = zipf(rng, self.sizes[USER], count, 0.8), zipf(rng, self.sizes[ITEM], count)
        x: dict[str, NDArray[Any]] = {
            USER: user,
            ITEM: item,
            **{name: values[user] for name, values in self.of_user.items()},
            **{name: values[item] for name, values in self.of_item.items()},
            **self._draw(count, "tab", "network", "app_version"),
            "item_age_h": rng.lognormal(3, 1.5, count).round(1),
            "affinity": rng.normal(0, 1, count).round(3),
            "session_depth": rng.geometric(0.08, count),
            "battery": self._hide(rng.random(count).round(2), 0.2),
        }
        click = rng.logistic(size=count) < self._log_odds(x)
        columns = {
            TIME: times,
            **{name: self.codes[name][x[name]] for name in CATEGORICAL},
            **{name: x[name] for name in NUMERIC},
            LABEL: click.astype(np.int8),
        }
        named = (pl.format(name[0] + "{}", name).alias(name) for name in TEXT)
        return pl.DataFrame(columns, nan_to_null=True).with_columns(named)

    def _log_odds(self, x: dict[str, NDArray[Any]]) -> NDArray[np.float64]:
        duration = np.log(x["duration_s"] + 0.1) - 3.5
        quality = np.nan_to_num(np.tanh(4 * (x["quality"] - 0.65)))
        curves = (
            0.6 * np.exp(-(duration**2))
            + 0.4 * quality
            - 0.2 * np.isnan(x["quality"])
            - 0.1 * np.nan_to_num(np.log1p(x["price"]))
            - 0.15 * (np.log1p(x["item_age_h"]) - 3)
            + 0.4 * np.sin(1.5 * x["affinity"])
        )
        interactions = (
            0.2 * np.einsum("ij,ij->i", self.taste[x[USER]], self.theme[x["category"]])
            + self.age_by_category[x["age_band"], x["category"]]
            + self.tab_by_duration[x["tab"]] * duration
            + 0.4 * x["affinity"] * quality
        )
        return -1.6 + sum(self.effects[name][x[name]] for name in EFFECTS) + curves + interactions

    def _draw(self, count: int, *names: str) -> dict[str, NDArray[Any]]:
        return {name: zipf(self.rng, SIZES[name], count) for name in names}

    def _hide(self, values: NDArray[np.float64], share: float) -> NDArray[np.float64]:
        return np.where(self.rng.random(len(values)) < share, np.nan, values)


@dataclass(frozen=True)
class Log:
    """A log on disk. `train` is one CSV file or a glob of daily Parquet files."""

    train: Path
    test: Path
    train_rows: int
    test_rows: int


def generate(
    rows: int,
    *,
    users: int | None = None,
    items: int | None = None,
    days: int = 10,
    format: Literal["csv", "parquet"] = "csv",
    shuffled: bool = False,
    seed: int = 0,
    folder: Path = FOLDER,
) -> Log:
    """Write a log of `rows` rows, test file included, unless `folder` has it already.

    There is a user for every 25 rows and an item for every 100 by default. The rows of each file
    are in order of time unless `shuffled`. Memory follows the ids, not the rows.
    """
    users, items = users or max(rows // 25, 1), items or max(rows // 100, 1)
    order = "shuffled" if shuffled else "sorted"
    home = folder.resolve() / f"{rows}r-{users}u-{items}i-{days}d-{order}-{format}-seed{seed}"
    split = rows * 4 // 5
    train = "train.csv" if format == "csv" else "train-*.parquet"
    log = Log(home / train, home / f"test.{format}", split, rows - split)
    if home.exists():
        return log

    platform = Platform(users=users, items=items, seed=seed)

    def chunks(first: int, end: int) -> Iterator[pl.DataFrame]:
        for start in range(first, end, CHUNK_ROWS):
            places = np.arange(start, min(start + CHUNK_ROWS, end))
            if shuffled:
                places = platform.rng.integers(first, end, len(places))
            yield platform.rows(START_MS + places * days * DAY_MS // rows)

    midnights = [-(-day * rows // days) for day in range(days)] if format == "parquet" else [0]
    edges = sorted({row for row in midnights if row < split} | {split})
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "log")
        draft.mkdir()
        for day, (first, end) in enumerate(pairwise(edges)):
            _write(chunks(first, end), draft / train.replace("*", f"{day:05}"))
        _write(chunks(split, rows), draft / log.test.name)
        shutil.move(draft, home)
    return log


def _write(chunks: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(chunks)
    if path.suffix == ".csv":
        with path.open("wb") as file:
            first.write_csv(file)
            for chunk in chunks:
                chunk.write_csv(file, include_header=False)
        return
    from pyarrow.parquet import ParquetWriter

    head = first.to_arrow()
    with ParquetWriter(path, head.schema) as writer:
        writer.write_table(head, row_group_size=CHUNK_ROWS // 4)
        for chunk in chunks:
            writer.write_table(chunk.to_arrow(), row_group_size=CHUNK_ROWS // 4)


def config(train: str | Path, *, signals: bool = False) -> dict[str, Any]:
    """hedgerank's config for a log, all settings at their defaults.

    `signals` turns on uncertainty and one debias branch.
    """
    sections: dict[str, Any] = {
        "log": {"path": str(train), "time": TIME, "user": USER, "item": ITEM},
        "features": {"categorical": list(SIZES), "numeric": NUMERIC},
        "tasks": {LABEL: {"label": LABEL}},
    }
    return sections | SIGNALS if signals else sections


def requests(test: str | Path, count: int, *, size: int = 500) -> Iterator[dict[str, Any]]:
    """Different ``{"user", "candidates"}`` from a test file, the same ones on every call.

    A candidate is a dict of a logged row's 19 other features. Within a request the items differ,
    so a log with fewer than `size` items gives shorter requests.
    """
    scan = pl.scan_csv(test) if Path(test).suffix == ".csv" else pl.scan_parquet(test)
    pool = scan.select(*CATEGORICAL, *NUMERIC).head(200_000).collect()
    for seed in range(count):
        drawn = pool.sample(min(8 * size, pool.height), seed=seed, shuffle=True)
        drawn = drawn.unique(ITEM, keep="first", maintain_order=True).head(size)
        yield {"user": drawn[USER][0], "candidates": drawn.drop(USER).to_dicts()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that size a log and say where it is cached."""
    parser.add_argument("--rows", type=int, default=5_000_000, help="test file included")
    parser.add_argument("--users", type=int)
    parser.add_argument("--items", type=int)
    parser.add_argument("--days", type=int, default=10)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where logs are cached")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a benchmark log and print its config.")
    add_arguments(parser)
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    print(tomli_w.dumps(config(generate(**vars(parser.parse_args())).train)), end="")
