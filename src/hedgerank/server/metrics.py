"""Prometheus metrics. Those about signals go by the names of columns, whoever adds them."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Summary,
    generate_latest,
    multiprocess,
)

from hedgerank.core.keys import UNKNOWN
from hedgerank.server.deployment import Deployment, Served

_SECONDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 5)
_METRICS: dict[str, tuple[Any, list[str], str]] = {
    "requests": (Counter, ["path", "status"], "HTTP requests."),
    "request_seconds": (Histogram, ["path"], "From the start of a request to its answer."),
    "rankings": (Counter, ["arm"], "Requests with candidates."),
    "candidates": (Counter, ["arm"], "Candidates ranked."),
    "unknown_users": (Counter, ["arm"], "Rankings for a user whom the model has not learned."),
    "unknown_items": (Counter, ["arm"], "Candidates of which it has learned no impression."),
    "dropped": (Counter, ["arm", "step"], "Candidates that a step filtered or suppressed."),
    "flips": (Counter, ["arm"], "Decisions to withhold or to show that were reversed at random."),
    "risky": (Counter, ["arm", "column"], "Candidates flagged as risky."),
    "z": (Summary, ["arm", "column"], "Each ranking's mean z. Near 0 unless it drifts."),
    "z_squared": (Summary, ["arm", "column"], "Each ranking's mean z². Near 1 unless it drifts."),
    "feedback": (Counter, ["request"], "Feedback, by whether its request is a recent, known one."),
    "log_lost": (Counter, [], "Records that could not be written to the decision log."),
    "log_failing": (Gauge, [], "Workers that cannot write to the decision log."),
    "reload_refused": (Gauge, [], "Workers that have refused the latest model or policy."),
    "model": (Gauge, ["version"], "Workers that serve a version of the model."),
}
_OPTIONS: dict[Any, dict[str, Any]] = {
    Histogram: {"buckets": _SECONDS},
    Gauge: {"multiprocess_mode": "livesum"},
}


class Metrics:
    """One worker's metrics. Several workers add theirs up through files in a shared folder."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._families = {
            name: kind(
                f"hedgerank_{name}", text, labels, registry=self._registry, **_OPTIONS.get(kind, {})
            )
            for name, (kind, labels, text) in _METRICS.items()
        }
        self.get = cache(self._get)
        self._version: str | None = None

    def text(self) -> bytes:
        """The page that Prometheus reads."""
        if not (shared := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            return generate_latest(self._registry)
        for path in Path(shared).glob("gauge_live*.db"):
            try:
                os.kill(worker := int(path.stem.rpartition("_")[2]), 0)
            except ProcessLookupError:
                multiprocess.mark_process_dead(worker)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
        return generate_latest(registry)

    def answered(self, path: str, status: int, seconds: float) -> None:
        """Note an HTTP request."""
        self.get("requests", path, status).inc()
        self.get("request_seconds", path).observe(seconds)

    def loaded(self, live: Deployment, refused: bool) -> None:
        """Note what serves now."""
        self.get("reload_refused").set(refused)
        self.get("model", live.version).set(1)
        if self._version not in (None, live.version):
            self.get("model", self._version).set(0)
        self._version = live.version

    def lost(self, records: int) -> None:
        """Note records that the log lost; 0 means that it works again."""
        self.get("log_lost").inc(records)
        self.get("log_failing").set(records > 0)

    def ranked(self, live: Deployment, served: Served) -> None:
        """Note what the model and the policy made of a request."""
        if not (answer := served.answer):
            return
        get, arm, ranking = self.get, served.reply.arm, answer.ranking
        size, vocabulary = len(ranking.score), live.scorer.encoder.vocabulary
        get("rankings", arm).inc()
        get("candidates", arm).inc(size)
        columns = answer.scored.columns
        if user := live.scorer.config.log.user:  # the first field
            slot = vocabulary.find(answer.scored.rows.features[user][:1] + vocabulary.salts[0])[0]
            get("unknown_users", arm).inc(int(slot == UNKNOWN))
        if "item.views" in columns:
            get("unknown_items", arm).inc(size - int(np.count_nonzero(columns["item.views"])))
        for step, dropped in ranking.dropped.items():
            get("dropped", arm, step).inc(int(np.count_nonzero(dropped)))
        if ranking.propensity is not None:
            flipped = np.where(ranking.withheld, ranking.propensity > 0.5, ranking.propensity < 0.5)  # type: ignore[arg-type]
            get("flips", arm).inc(int(np.count_nonzero(flipped)))
        for name, column in columns.items():
            if name.endswith(".risky"):
                get("risky", arm, name).inc(int(np.count_nonzero(column)))
            elif name.endswith(".z"):
                get("z", arm, name).observe(float(column.sum()) / size)
                get("z_squared", arm, name).observe(float(column @ column) / size)

    def _get(self, name: str, *labels: Any) -> Any:
        return self._families[name].labels(*labels) if labels else self._families[name]
