"""Reading, encoding and writing with Polars, shared by the peers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from numpy.typing import NDArray

from benchmarks.logs import CATEGORICAL, LABEL, NUMERIC, TEXT, TIME

PREDICTION = "prediction"
SCHEMA = pl.Schema(
    {TIME: pl.Int64()}
    | {name: pl.String() if name in TEXT else pl.Int32() for name in CATEGORICAL}
    | {name: pl.Int32() if name == "session_depth" else pl.Float32() for name in NUMERIC}
    | {LABEL: pl.Int8()}
)


def scan(path: str) -> pl.LazyFrame:
    """A log, with narrow types that need no inference."""
    return pl.scan_csv(path, schema=SCHEMA)


def read_for_training(path: str) -> pl.DataFrame:
    """Features and label, streamed in with strings as categories to keep the memory low."""
    compact = (pl.col(name).cast(pl.Categorical(pl.Categories(name))) for name in TEXT)
    return scan(path).drop(TIME).with_columns(compact).collect(engine="streaming")


def frequent(values: pl.Series, min_count: int) -> pl.Series:
    """The values seen at least `min_count` times, the commonest first."""
    counts = values.value_counts().filter(pl.col("count") >= min_count)
    return counts.sort("count", values.name, descending=True)[values.name]


def coded(name: str, vocabulary: pl.Series) -> pl.Expr:
    """A value's place in `vocabulary`, from 1; rare and unseen values share 0."""
    places = pl.int_range(1, len(vocabulary) + 1, dtype=pl.Int32, eager=True)
    return pl.col(name).replace_strict(vocabulary, places, default=0, return_dtype=pl.Int32)


def score_file(test: str, out: str, predict: Callable[[pl.DataFrame], NDArray[Any]]) -> None:
    """Write the rows of `test` with their predictions."""
    rows = scan(test).collect()
    rows.with_columns(pl.Series(PREDICTION, predict(rows))).write_csv(out)


def save_encoding(model: str, encoding: dict[str, Any]) -> None:
    """Keep what scoring needs to encode rows as training did."""
    Path(model, "encoding.json").write_text(json.dumps(encoding))


def load_encoding(model: str | Path) -> dict[str, Any]:
    """What `save_encoding` kept."""
    return json.loads(Path(model, "encoding.json").read_text())
