"""Scoring with an exported torch-rechub model through ONNX Runtime, without torch."""

import os
from collections.abc import Sequence
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.logs import CATEGORICAL, ITEM, NUMERIC, USER
from benchmarks.peers import tables

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

BATCH = 1024
OF_CANDIDATE = [name for name in CATEGORICAL if name != USER]
FIELDS = itemgetter(*OF_CANDIDATE, *NUMERIC)


class Ranker:
    """A saved and exported model that ranks requests and scores frames."""

    def __init__(self, model: str | Path, *, threads: int) -> None:
        encoding = tables.load_encoding(model)
        self.vocabularies = encoding["vocabularies"]
        self.places = {
            name: {value: place for place, value in enumerate(values, 1)}
            for name, values in self.vocabularies.items()
        }
        self.means = np.array(encoding["means"], np.float32)[:, None]
        self.sds = np.array(encoding["sds"], np.float32)[:, None]
        self.nullable = [NUMERIC.index(name) for name in encoding["nullable"]]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self.session = onnxruntime.InferenceSession(Path(model, "model.onnx"), options)

    def encode(self, user: str, candidates: Sequence[dict[str, Any]]) -> dict[str, NDArray[Any]]:
        """The graph's inputs for one request. Every loop over candidates runs in C."""
        count = len(candidates)
        columns = list(zip(*map(FIELDS, candidates), strict=True))
        inputs: dict[str, NDArray[Any]] = {
            name: np.fromiter(map(self.places[name].get, column, repeat(0)), np.int64, count)
            for name, column in zip(OF_CANDIDATE, columns, strict=False)
        }
        inputs[USER] = np.full(count, self.places[USER].get(user, 0))
        inputs["numbers"] = self._numbers(np.array(columns[len(OF_CANDIDATE) :], np.float32))
        return inputs

    def rank(
        self, *, user: str, candidates: Sequence[dict[str, Any]]
    ) -> tuple[list[str], list[float]]:
        """The candidates' ids and scores, best first."""
        scores = self.session.run(None, self.encode(user, candidates))[0]
        order = np.argsort(-scores)
        return [candidates[place][ITEM] for place in order.tolist()], scores[order].tolist()

    def predict(self, rows: pl.DataFrame) -> NDArray[np.float32]:
        """The chance of a click for each row."""
        codes = rows.select(
            tables.coded(name, pl.Series(values, dtype=rows.schema[name])).cast(pl.Int64)
            for name, values in self.vocabularies.items()
        )
        ids = {name: codes[name].to_numpy() for name in CATEGORICAL}
        numbers = rows.select(pl.col(NUMERIC).cast(pl.Float32)).to_numpy().T
        scores = np.empty(rows.height, np.float32)
        for first in range(0, rows.height, BATCH):
            batch = slice(first, first + BATCH)
            inputs = {name: values[batch] for name, values in ids.items()}
            inputs["numbers"] = self._numbers(numbers[:, batch])
            scores[batch] = self.session.run(None, inputs)[0]
        return scores

    def _numbers(self, columns: NDArray[np.float32]) -> NDArray[np.float32]:
        missing = np.isnan(columns)
        scaled = (np.arcsinh(columns) - self.means) / self.sds
        scaled[missing] = 0
        return np.ascontiguousarray(np.concatenate([scaled, missing[self.nullable]]).T)


def score(*, model: str, test: str, out: str, threads: int) -> None:
    """Score a file."""
    tables.score_file(test, out, Ranker(model, threads=threads).predict)
