"""Prometheus metrics. Those about signals go by the names of columns, whoever adds them."""

import os
from collections import defaultdict
from collections.abc import Sequence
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
    values,
)

from hedgerank.core.keys import UNKNOWN
from hedgerank.scoring.ranking import Answer
from hedgerank.scoring.scorer import Scorer
from hedgerank.server.deployment import Deployment
from hedgerank.server.rank_call import RankCall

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
    "events": (Counter, [], "Events that were logged, retries included."),
    "follow_errors": (Counter, [], "Failures to let logged events count in the live state."),
    "redis_down": (Gauge, [], "Workers that cannot share events through Redis."),
    "log_lost": (Counter, [], "Requests, feedback and events that could not be logged."),
    "log_failing": (Gauge, [], "Workers that cannot write to the decision log."),
    "log_bytes": (Gauge, [], "The size of the decision log."),
    "log_free_bytes": (Gauge, [], "The free space on its disk."),
    "log_space_low": (Gauge, [], "1 if that space is running out."),
    "reload_refused": (Gauge, [], "Workers that have refused the latest model or policy."),
    "model": (Gauge, ["version"], "Workers that serve a version of the model."),
}
_OF_THE_DISK = ("log_bytes", "log_free_bytes", "log_space_low")  # the same in every worker
_SHARED = "PROMETHEUS_MULTIPROC_DIR"


def _options(name: str, kind: Any) -> dict[str, Any]:
    if kind is Gauge:
        return {"multiprocess_mode": "livemax" if name in _OF_THE_DISK else "livesum"}
    return {"buckets": _SECONDS} if kind is Histogram else {}


class Metrics:
    """One worker's metrics. Several workers add theirs up through files in the `shared` folder."""

    def __init__(self, shared: Path | None) -> None:
        # The library keeps values where the environment says, which another program may have set.
        for name in (_SHARED, _SHARED.lower()):
            os.environ.pop(name, None)
        os.environ.update({_SHARED: str(shared)} if shared else {})
        values.ValueClass = values.get_value_class()
        self._shared, self._registry = shared, CollectorRegistry()
        self._families = {
            name: kind(
                f"hedgerank_{name}", text, labels, registry=self._registry, **_options(name, kind)
            )
            for name, (kind, labels, text) in _METRICS.items()
        }
        self.get = cache(self._get)
        self._version: str | None = None

    def text(self) -> bytes:
        """The page that Prometheus reads."""
        if not self._shared:
            return generate_latest(self._registry)
        for path in self._shared.glob("gauge_live*.db"):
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

    def loaded(self, deployment: Deployment, refused: bool) -> None:
        """Note what serves now."""
        self.get("reload_refused").set(refused)
        self.get("model", deployment.version).set(1)
        if self._version not in (None, deployment.version):
            self.get("model", self._version).set(0)
        self._version = deployment.version

    def lost(self, records: int) -> None:
        """Note records that the log lost; 0 means that it works again."""
        self.get("log_lost").inc(records)
        self.get("log_failing").set(records > 0)

    def ranked(self, scorer: Scorer, calls: Sequence[RankCall]) -> None:
        """Note what the model and the policies made of some requests."""
        by_arm: defaultdict[str, list[Answer]] = defaultdict(list)
        for call in calls:
            if call.answer:
                by_arm[call.arm].append(call.answer)
        for arm, answers in by_arm.items():
            self._note_scores(scorer, arm, answers)
            self._note_rankings(arm, answers)

    def _note_scores(self, scorer: Scorer, arm: str, answers: Sequence[Answer]) -> None:
        get, sizes = self.get, np.array([len(answer.items) for answer in answers])
        get("rankings", arm).inc(len(sizes))
        get("candidates", arm).inc(int(sizes.sum()))
        if user := scorer.config.log.user:  # the first field
            keys = np.array([answer.scored.rows.features[user][0] for answer in answers])
            vocabulary = scorer.encoder.vocabulary
            slots = vocabulary.find(keys + vocabulary.salts[0])
            get("unknown_users", arm).inc(int(np.count_nonzero(slots == UNKNOWN)))
        for name in answers[0].scored.columns:
            if name != "item.views" and not name.endswith((".risky", ".z")):
                continue
            column = np.concatenate([answer.scored.columns[name] for answer in answers])
            if name == "item.views":
                get("unknown_items", arm).inc(int(np.count_nonzero(column == 0)))
            elif name.endswith(".risky"):
                get("risky", arm, name).inc(int(np.count_nonzero(column)))
            else:
                for metric, terms in (("z", column), ("z_squared", column**2)):
                    for mean in (np.add.reduceat(terms, np.cumsum(sizes) - sizes) / sizes).tolist():
                        get(metric, arm, name).observe(mean)

    def _note_rankings(self, arm: str, answers: Sequence[Answer]) -> None:
        rankings = [answer.ranking for answer in answers]
        for step in rankings[0].dropped:
            dropped = np.concatenate([ranking.dropped[step] for ranking in rankings])
            self.get("dropped", arm, step).inc(int(np.count_nonzero(dropped)))
        flips = [(r.withheld, r.propensity) for r in rankings if r.propensity is not None]
        if flips:
            withheld, propensity = map(np.concatenate, zip(*flips, strict=True))
            flipped = np.where(withheld, propensity > 0.5, propensity < 0.5)
            self.get("flips", arm).inc(int(np.count_nonzero(flipped)))

    def _get(self, name: str, *labels: Any) -> Any:
        return self._families[name].labels(*labels) if labels else self._families[name]
