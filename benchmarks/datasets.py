"""KuaiRand and MovieTweetings, each as a config and a split by time."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

EXAMPLES = Path(__file__).parent.parent / "examples"


@dataclass(frozen=True)
class Split:
    """A config with absolute paths to its tables, and the rows to train and to test on."""

    config: dict[str, Any]
    train: pl.DataFrame
    test: pl.DataFrame


def kuairand(folder: Path) -> Split:
    """The example's config, on the first and the second of the folder's standard logs."""
    config = tomllib.loads((EXAMPLES / "kuairand" / "hedgerank.toml").read_text())
    for key in ("path", "users", "items"):
        config["log"][key] = str(folder / config["log"][key])
    logs = sorted(path for path in folder.glob("log_*") if "random" not in path.name)
    return Split(config, *(pl.read_csv(path) for path in logs[:2]))


def movietweetings(folder: Path) -> Split:
    """The example's config; the last fifth of the ratings by time is the test."""
    config = tomllib.loads((EXAMPLES / "movietweetings" / "hedgerank.toml").read_text())
    log = config["log"]
    log["items"]["path"] = str(folder / log["items"]["path"])
    lines = (folder / log["path"]).read_text().splitlines()
    rows = pl.DataFrame([line.split("::") for line in lines], schema=log["columns"], orient="row")
    rows = rows.cast({"rating": pl.Int64, "time": pl.Int64}).sort("time", maintain_order=True)
    return Split(config, rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :])
