"""The posterior rule on the simulated trial, through the public interface or driven directly.

Reading a frame and exporting a graph take most of the time of a small `update`, and change nothing
about the rule. `DirectRun` leaves them out, so that thousands of updates take minutes.
"""

from typing import Any, Protocol

import numpy as np
import polars as pl
import torch

import hedgerank
from hedgerank.config import Config
from hedgerank.core.arrays import Columns
from hedgerank.core.keys import MISSING, mix
from hedgerank.features.layout import Layout
from hedgerank.features.scaling import Scaler
from hedgerank.signals.base import Context
from hedgerank.signals.uplift.posterior.signal import PosteriorSignal

NUMERIC = [f"x{index}" for index in range(6)]
_DAY, _FIRST_DAY, _CHUNK_ROWS = 86_400_000, 20_000, 65_536
_SLOTS_PER_FIELD = 64


def trial_config(columns: list[str], **uplift: Any) -> dict[str, Any]:
    """The config for a log from `trial` that also has a `time` and a `propensity`."""
    design = {"shown": "is_shown", "propensity": "propensity", "reward": "reward"}
    return {
        "log": {"time": "time"} | ({"item": "item"} if "item" in columns else {}),
        "features": {"numeric": NUMERIC, "categorical": ["slot"]},
        "uplift": design | ({"unit": "user_id"} if "user_id" in columns else {}) | uplift,
    }


class Run(Protocol):
    """A model that learns one day after another."""

    notes: dict[str, Any]

    def learn(self, rows: pl.DataFrame, day: int) -> None: ...

    def score(self, rows: pl.DataFrame) -> Columns: ...


class PublicRun:
    """Uses `fit`, `update` and `score`."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config, self.notes = config, dict[str, Any]()
        self.model: hedgerank.Model | None = None

    def learn(self, rows: pl.DataFrame, day: int) -> None:
        rows = rows.with_columns(time=pl.lit((_FIRST_DAY + day) * _DAY))
        if self.model:
            self.model.update(rows, threads=1)
        else:
            self.model = hedgerank.fit(self._config, rows, threads=1)
        self.notes = self.model.scorer.snapshot.manifest["signals"]["uplift"]

    def score(self, rows: pl.DataFrame) -> Columns:
        assert self.model
        scored = self.model.score(rows, threads=1).select("^uplift.*$")
        return {column.name: column.to_numpy() for column in scored}


class DirectRun:
    """Calls the product's own signal and scaler. Without `describe`, it only learns and tests."""

    def __init__(self, config: dict[str, Any], *, describe: bool = True) -> None:
        parsed = Config.read(config)
        self._layout, self._describe = Layout(parsed, {}), describe
        context = Context(
            config=parsed, layout=self._layout, ranker=None, device=torch.device("cpu")
        )
        self.signal, self._scaler = PosteriorSignal("uplift", context), Scaler(len(NUMERIC))
        for table in self.signal.tables.values():
            table.resize(1 + _SLOTS_PER_FIELD * len(self._layout.fields), np.zeros(0, np.int64))
        self.notes, self._rng = self.signal.notes, np.random.default_rng(0)

    def learn(self, rows: pl.DataFrame, day: int) -> None:
        self._scaler.fit(rows.select(NUMERIC).to_numpy().T)
        for chunk in rows.iter_slices(_CHUNK_ROWS):
            unit = np.full(len(chunk), MISSING)
            if "user_id" in chunk:
                unit = mix(chunk["user_id"].to_numpy().astype(np.uint64) + np.uint64(1))
            trial = self.encode(chunk) | {
                "shown": chunk["is_shown"].to_numpy() == 1,
                "propensity": chunk["propensity"].to_numpy(),
                "rewards": chunk["reward"].to_numpy().astype(np.float32)[:, None],
                "weight": np.ones(len(chunk), np.float32),
                "unit": unit.view(np.int64),
                "reserved": unit % 2 == 1 if "user_id" in chunk else np.arange(len(chunk)) % 2 == 1,
            }
            self.signal.take_rows(trial, _FIRST_DAY + day, self._rng)
        if self._describe:
            self.signal.refresh(self._rng)
        else:
            self.signal.test_effect()

    def score(self, rows: pl.DataFrame) -> Columns:
        return self.signal.predict(self.encode(rows))

    def encode(self, rows: pl.DataFrame) -> Columns:
        fields = self._layout.fields
        numbers = np.empty((len(rows), 2 * len(NUMERIC)), np.float32)
        self._scaler.transform(np.ascontiguousarray(rows.select(NUMERIC).to_numpy().T), numbers)
        slots = 1 + rows.select(fields).to_numpy() + _SLOTS_PER_FIELD * np.arange(len(fields))
        return {"slots": slots, "tags": np.zeros((len(rows), 0, 1), np.int64), "numbers": numbers}
