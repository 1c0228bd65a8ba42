"""Vowpal Wabbit: one pass of a hashed linear model, through its native driver.

Numbers are cut into bins, which lets a linear model follow their curves. Training seconds are the
driver's pass over the text file: parsing, hashing and learning. Converting the CSV to that text
(streamed by Polars) counts towards the whole process and towards scoring, but not towards training.
"""

import tempfile
import time
from pathlib import Path
from string import ascii_letters
from typing import Any

import polars as pl
from vowpalwabbit import Workspace

from benchmarks.logs import CATEGORICAL, LABEL, NUMERIC
from benchmarks.peers import tables

BINS = 16


def fit(
    *, train: str, model: str, threads: int, options: str = "-b 22 --adaptive -l 0.12"
) -> dict[str, float]:
    """Train, and save the weights and the bins. The driver has one parser and one learner."""
    sample = tables.scan(train).head(100_000).select(pl.col(NUMERIC).arcsinh()).collect()
    ranges = {name: [sample[name].quantile(q) for q in (0.005, 0.995)] for name in NUMERIC}
    tables.save_encoding(model, ranges)
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "train.vw")
        _convert(tables.scan(train), ranges, text)
        start, cpu_start = time.perf_counter(), time.process_time()
        learn = ["--loss_function", "logistic", "-f", f"{model}/weights.vw", *options.split()]
        workspace = _drive("-d", text, *learn)
        timing = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
        workspace.finish()
    return timing


def score(*, model: str, test: str, out: str, threads: int) -> None:
    """Score a file."""

    def predict(rows: pl.DataFrame) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            text, margins = Path(scratch, "test.vw"), Path(scratch, "margins")
            _convert(rows.lazy(), tables.load_encoding(model), text)
            _drive("-d", text, "-t", "-i", Path(model, "weights.vw"), "-p", margins).finish()
            margin = pl.read_csv(margins, has_header=False, schema={"margin": pl.Float32})["margin"]
        return (1 / (1 + (-margin).exp())).to_numpy()

    tables.score_file(test, out, predict)


def _drive(*arguments: str | Path) -> Workspace:
    """Given a data file, a workspace runs the whole pass in C++ as it is made."""
    return Workspace(arg_list=["--quiet", *map(str, arguments)])


def _convert(rows: pl.LazyFrame, ranges: dict[str, Any], text: Path) -> None:
    """Write ``label |a value |b value ...``, with a namespace for each column."""
    bins = [
        ((pl.col(name).arcsinh() - low) * (BINS / (high - low))).clip(0, BINS).cast(pl.Int8)
        for name, (low, high) in ranges.items()
    ]
    fields = [pl.col(LABEL) * 2 - 1]
    for letter, value in zip(ascii_letters, [*map(pl.col, CATEGORICAL), *bins], strict=False):
        fields += [pl.lit(f"|{letter}").alias(letter), value]
    rows.select(fields).sink_csv(
        text, include_header=False, separator=" ", quote_style="never", null_value="missing"
    )
