"""Opening a model of format 1, so that nothing else needs to know that it existed.

The model scores as it did. It keeps the keys of its ids, and its first update adds the posteriors.
"""

import re
from typing import Any

import numpy as np

from hedgerank.core.saved import SavedArrays
from hedgerank.features.parsing import CREATED
from hedgerank.state.posterior_fields import PARTS

_DAY = 86_400_000
_RENAMED = {
    "encoder/history/": "encoder/history/counters/",
    "/@created": f"/{CREATED}",
    "uplift.window.chance": "uplift.window.propensity",
    ".inputs.tutor.": ".inputs.auxiliary.",
}


def from_format_1(manifest: dict[str, Any], arrays: SavedArrays) -> None:
    """Bring a manifest and its arrays to format 2, in place. Raises a ValueError for damage."""
    _check(arrays)
    for old, new in _RENAMED.items():
        for path in [path for path in arrays if old in path]:
            arrays[path.replace(old, new)] = arrays.pop(path)
    _encoder(manifest["encoder"], manifest["config"]["log"]["period"], arrays)
    manifest["tables"] = _table_records(manifest.pop("attribute_digests"))
    _feed_history(manifest["config"]["tasks"], manifest["periods"], arrays)
    if uplift := manifest["config"]["uplift"]:
        _uplift(uplift, manifest["signals"]["uplift"])
    if "network/weights/ranker.wide" in arrays:
        _ranker(manifest["config"]["tasks"], arrays)
    if manifest["config"]["uncertainty"]:
        _uncertainty(manifest, arrays)


def _check(arrays: SavedArrays) -> None:
    """Format 1 has no checksum of its arrays, so look for what no sound model has."""
    counts = arrays["encoder/vocabulary/tally"][0]
    if len(counts) and arrays["encoder/vocabulary/field"][0] != len(counts):
        raise ValueError("its vocabulary is blank")
    if np.count_nonzero(arrays["encoder/vocabulary/index"]) != counts.sum():
        raise ValueError("its vocabulary has changed")
    for path, table in arrays.under("network/tables").items():
        if not np.isfinite(table.sum(dtype=np.float64)) or (
            path == "ranker/rows" and _blank(table)
        ):
            raise ValueError("its embeddings have changed")


def _blank(table: Any) -> bool:
    return len(table) > 1 and not table.any()


def _encoder(notes: dict[str, Any], period: str, arrays: SavedArrays) -> None:
    notes |= {"exact_keys": True, "posteriors": False, "catalogue": False}
    for names in notes["described"].values():
        names[:] = [CREATED if name == "@created" else name for name in names]
    for role, names in notes["described"].items():
        for name in names:  # no value is known to have come from a request
            ids = len(arrays[f"encoder/{role}/time"])
            arrays[f"encoder/{role}/requested/{name}"] = np.zeros(ids, bool)
    counters = "encoder/history/counters"
    unbounded = np.tile([[-np.inf], [np.inf]], arrays[f"{counters}/moments"].shape[1])
    arrays.setdefault(f"{counters}/bounds", unbounded)
    arrays.pop(f"{counters}/largest", None)
    # The newest row's time was not kept. In any time zone, the day before its period is earlier.
    day = notes.get("today", 0) - (7 if period == "week" else 1) - 1
    arrays["encoder/history/clock"] = np.array([max(0, day) * _DAY])


def _table_records(read: dict[str, Any]) -> dict[str, Any]:
    return {
        role: {
            "replaced": read.get(f"{role} replaced", False),
            "digest": read.get(f"{role} file"),
            "columns": read.get(f"{role} columns", []),
        }
        for role in ("user", "item")
    }


def _feed_history(tasks: dict[str, Any], periods: list[Any], arrays: SavedArrays) -> None:
    """Each period's mean label, so that the very next update has something to be compared with."""
    for name, task in tasks.items():
        is_binary, estimates = task["kind"] == "binary", []
        for found in (period["tasks"][name] for period in periods if name in period["tasks"]):
            rows, deviation = found["rows"], found["rmse"]
            error = (1 if is_binary else deviation) / rows**0.5
            estimates.append([found["mean_label"], error, rows, 1, deviation, np.nan, np.nan])
        if estimates:
            measure = "rate" if is_binary else "level"
            arrays[f"feed/statistics/{measure}/label/{name}"] = np.array(estimates)


def _uplift(config: dict[str, Any], notes: dict[str, Any]) -> None:
    """The model keeps its rule, and its last refresh counts as one test."""
    config.setdefault("rule", "certified")
    notes["test_days"] = [notes["today"]]


def _ranker(tasks: dict[str, Any], arrays: SavedArrays) -> None:
    """A ranker of format 1 is trusted in full, as it was."""
    moments = np.zeros((3, len(tasks)))
    labelled = [index for index, task in enumerate(tasks.values()) if task["label"]]
    known = arrays["encoder/history/counters/moments"]
    moments[:, labelled] = known / np.maximum(1, known[0] / 32_768)
    shrinkage = {
        "trust": np.ones(len(tasks), np.float32),
        "evidence": np.full((2, len(tasks)), 1000.0),
        "moments": moments,
    }
    arrays |= {f"network/weights/ranker.shrinkage.{name}": a for name, a in shrinkage.items()}


def _uncertainty(manifest: dict[str, Any], arrays: SavedArrays) -> None:
    """The graph goes on giving `link_sd` from its own table of evidence. The next update reads it
    from the posteriors instead, and adds the interval."""
    notes, signal = manifest["signals"]["uncertainty"], "network/weights/signal:uncertainty."
    renamed = {
        f"task:{task}.0.heads.": f"paper.heads.{n}." for n, task in enumerate(notes["tasks"])
    }
    for path in [path for path in arrays if path.startswith(signal)]:
        name, array = path.removeprefix(signal), arrays.pop(path)
        for old, new in renamed.items():
            name = name.replace(old, new)
        if not re.fullmatch(r"task:.*\.0\.(evidence\.\w+|totals)|recent\.seen\d+", name):
            arrays[signal + name.removeprefix("baselines.")] = array
    has_link_sd = "link_sd" in manifest["config"]["uncertainty"]["estimators"]
    tasks = list(notes["tasks"]) if has_link_sd else []
    shape = len(arrays[f"{signal}recent.position"]), len(tasks), len(PARTS)
    arrays[f"{signal}recent.explained"] = np.zeros(shape, np.float32)
    notes["log_rows"], notes["variance"] = sum(each["rows"] for each in manifest["periods"]), {}
    for task, learned in notes["tasks"].items():
        curves, learned["unit"] = learned["curves"], learned["unit"] or 1.0
        if has_link_sd:  # a / (1 + bI) + c has nearly the meaning that a × u + c has
            notes["variance"][task] = {part: curves.get(part, [0, 0, 0])[::2] for part in PARTS}
    if has_link_sd:
        lines = [list(parts.values()) for parts in notes["variance"].values()]
        arrays[f"{signal}variance.coefficients"] = np.array(lines, np.float32)
        arrays[f"{signal}variance.equations"] = np.zeros((*shape[1:], 2, 3))
    endings = ["low", "high", *(["user_link_sd"] if manifest["config"]["log"]["user"] else [])]
    reason = "it was saved by an earlier release, and gains this column with its next update."
    for left_out in (notes["left_out"], manifest["graph"]["left_out"]):
        left_out |= {f"{task}.{ending}": reason for task in tasks for ending in endings}
