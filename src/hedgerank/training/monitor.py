"""Prequential metrics for each period, and the check that they have not collapsed."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hedgerank.config import Config
from hedgerank.core import metrics
from hedgerank.core.arrays import Array
from hedgerank.core.batches import LabelledBatch
from hedgerank.core.errors import RefusedError
from hedgerank.core.links import Kind, from_link
from hedgerank.core.saved import SavedArrays
from hedgerank.features.layout import Layout
from hedgerank.training.schedule import Period

Record = dict[str, Any]

_RECENT = 7  # periods that define what is usual
_CYCLE = 400  # periods within which a catalogue that is replaced by design has been so before
_SIGMAS = 4
_FACTOR = 3
_LONGEST_LEAP = 366  # days
_MANY_ROWS = 200  # too many to have no label, or no known id, by chance
_FAMILIAR = 0.3  # a share of known ids that does not vanish by itself


def measure(config: Config, sample: LabelledBatch, links: Array) -> dict[str, Record]:
    """For each task with labels, how well predictions made before the period did on it."""
    measured: dict[str, Record] = {}
    for index, (name, kind) in enumerate(config.kinds.items()):
        labels, link, weight = sample.labels[:, index], links[:, index], sample.weight
        known = ~np.isnan(labels) & ~np.isnan(link) & (weight > 0)
        if known.any():
            labels, weight = labels[known].astype(np.float64), weight[known]
            predictions = from_link(kind, link[known].astype(np.float64))
            high = labels == 1 if kind == "binary" else labels > np.median(labels)
            values = {
                "auc": metrics.auc(high, link[known], weight),
                "rmse": metrics.mean((labels - predictions) ** 2, weight) ** 0.5,
                "mean_label": metrics.mean(labels, weight),
                "mean_prediction": metrics.mean(predictions, weight),
            }
            measured[name] = {"rows": len(labels), "positives": int(high.sum())}
            measured[name] |= {key: None if np.isnan(v) else v for key, v in values.items()}
    return measured


def describe(config: Config, layout: Layout, sample: LabelledBatch) -> Record:
    """What needs no label: the share of ids that have a past, and each logged score's level."""
    names = [number.name for number in layout.numbers]
    known = {
        role: float(np.mean(sample.numbers[:, names.index(f"{role}.views")] > 0))
        for role in config.log.ids
    }
    scores = {}
    for name, links in zip(config.tasks, sample.given.T, strict=True):
        if len(links := links[~np.isnan(links)]) >= _MANY_ROWS:
            low, median, high = np.quantile(links, [0.16, 0.5, 0.84]).tolist()
            scores[name] = {"median": median, "spread": (high - low) / 2}
    return {"known": known if len(sample) >= _MANY_ROWS else {}, "scores": scores}


def collapse(kinds: Mapping[str, Kind], now: Record, earlier: Sequence[Record]) -> str | None:
    """What is wrong with a period's metrics, beyond chance and ordinary drift, if anything."""
    if not now["tasks"] and now["rows"] >= _MANY_ROWS and earlier and earlier[-1]["tasks"]:
        return "no impression has a label"
    for name, measured in now["tasks"].items():
        usual = _usual(earlier, "tasks", name)
        if fault := _order_lost(measured, usual) or _level_lost(kinds[name], measured, usual):
            return f'task "{name}" {fault}'
    for role, share in now.get("known", {}).items():
        least = min(_usual(earlier, "known", role), default=0)
        lowest = min(_usual(earlier, "known", role, _CYCLE), default=0)
        if least >= _FAMILIAR and share < lowest / 10:
            return (
                f"{share:.0%} of the rows have a known {role}, where {least:.0%} or more is usual"
            )
    for name, score in now.get("scores", {}).items():
        if _score_moved(score, _usual(earlier, "scores", name)):
            return f'the logged score of task "{name}" is far from its usual level'
    return None


def refusal(cause: str) -> RefusedError:
    """The error for an update that would harm the model."""
    return RefusedError(f"The update is refused, and the model is unchanged: {cause}")


def check_dates(today: int | None, periods: Sequence[Period]) -> None:
    """Refuse a leap into the future, after which every real day would be late."""
    latest = max(today or 0, time.time() // 86_400) + _LONGEST_LEAP
    for period in periods:
        if period.days and period.days[1] > latest:
            raise refusal(
                f"{period.name} reaches more than a year into the future. Check the times. If "
                "they are right, use --force."
            )


def check_finite(arrays: SavedArrays) -> None:
    """Refuse the state of a network whose ranker would give NaN."""
    own = (a for n, a in arrays.items() if n.startswith(("weights/ranker.", "tables/ranker/")))
    if not all(np.isfinite(array).all() for array in own):
        raise RefusedError(
            "Training diverged, so nothing was kept. Lower `learning_rate` and `embedding_rate` "
            "in [training], and look for absurd row weights."
        )


def _usual(earlier: Sequence[Record], part: str, name: str, last: int = _RECENT) -> list[Any]:
    return [each[part][name] for each in earlier[-last:] if name in each.get(part, ())]


def _score_moved(now: Record, usual: list[Record]) -> bool:
    spread = max((each["spread"] for each in usual), default=0)
    distances = (abs(now["median"] - each["median"]) for each in usual)
    return spread > 0 and min(distances) > _FACTOR * spread


def _order_lost(now: Record, usual: list[Record]) -> str | None:
    if now["auc"] is None:
        return None
    expected = float(np.median([each["auc"] for each in usual if each["auc"] is not None] or [0.5]))
    error = (now["rows"] / (12 * now["positives"] * (now["rows"] - now["positives"]))) ** 0.5
    if now["auc"] + _SIGMAS * error < min(0.5 + (expected - 0.5) / _FACTOR, expected - 0.05):
        return f"has an AUC of {now['auc']:.3f}, where about {expected:.3f} is usual"
    return None


def _level_lost(kind: Kind, now: Record, usual: list[Record]) -> str | None:
    label, prediction = now["mean_label"], now["mean_prediction"]
    spread = float(np.median([each["rmse"] for each in usual or [now]]))
    if kind == "real":
        expected, far = prediction, abs(label - prediction) > _FACTOR * spread
    else:
        ratios = [each["mean_label"] / max(each["mean_prediction"], 1e-30) for each in usual]
        expected = prediction * float(np.median(ratios or [1]))
        far = not expected / _FACTOR <= label <= expected * _FACTOR
        far |= kind == "binary" and 1 - label < (1 - expected) / _FACTOR
    if far and abs(label - expected) > _SIGMAS * max(spread, now["rmse"]) / now["rows"] ** 0.5:
        return f"has a mean label of {label:.4g}, where about {expected:.4g} was expected"
    return None
