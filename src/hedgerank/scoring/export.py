"""A model as an ONNX graph, plain arrays and a description of how to feed the one from the others.

Counters and activity are worked out here for every id, so whoever scores only looks them up.
"""

import inspect
import json
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from hedgerank.core import formulas
from hedgerank.core.arrays import Array
from hedgerank.core.errors import ConfigError, RefusedError
from hedgerank.features.history_inputs import AGE_GAIN, REPEAT_GAIN
from hedgerank.features.vectors import BOUND
from hedgerank.features.vocabulary import Vocabulary
from hedgerank.scoring.scorer import Scorer
from hedgerank.state.activity import is_highly_active
from hedgerank.state.filtering import MOST_TAGS, NOWHERE
from hedgerank.state.outcomes import NO_CLOCK

DESCRIPTION = "inputs.json"

Described = dict[str, Any]


def export(scorer: Scorer, folder: Path) -> None:
    """Write a new folder, or replace an earlier export once the new one is complete."""
    if scorer.config.log.of_events:
        raise RefusedError(
            "A model of events ranks by state that every event moves, which an export would "
            "freeze. Serve it, or write its recommendations to a file with `hedgerank recommend`."
        )
    folder = folder.expanduser().resolve()
    if folder.exists() and not (folder.is_dir() and _replaceable(folder)):
        raise ConfigError(f"{folder} holds other files. Export to a new or empty folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        (draft / "arrays").mkdir(parents=True)
        description = _Describer(scorer, draft).describe()
        (draft / DESCRIPTION).write_text(json.dumps(description, indent=1), "utf-8")
        (draft / "graph.onnx").write_bytes(scorer.snapshot.graph)
        (draft / "score.py").write_text(_script(), "utf-8")
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        draft.rename(folder)


def _replaceable(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()} - {"__pycache__"}
    return names in (set(), {DESCRIPTION, "graph.onnx", "score.py", "arrays"})


class _Describer:
    """Saves each array as it describes it. docs/export.md gives the format."""

    def __init__(self, scorer: Scorer, folder: Path) -> None:
        self.scorer, self.config, self.encoder = scorer, scorer.config, scorer.encoder
        self.today = self.encoder.notes.get("today", 0)
        self._folder, self._count = folder, 0
        self._slots = np.arange(self.encoder.vocabulary.size)

    def describe(self) -> Described:
        config, graph = self.config, self.scorer.snapshot.manifest["graph"]
        layout, arrays = self.encoder.layout, self.scorer.snapshot.arrays
        facts, timed = self._calendar()
        history, views = self._history()
        posteriors, effects = self._posteriors()
        numbers = self._features() | history | timed | effects
        return {
            "format": 2,
            "model_version": self.scorer.snapshot.version,
            "today": self.today,
            "timezone": config.log.timezone,
            "max_tags": config.features.max_tags,
            "text_encoder": config.features.text_encoder if config.features.text else None,
            "text_revision": self.encoder.notes.get("text_revision"),
            "projections": {
                name: {part: self._save(part, array) for part, array in vars(projection).items()}
                | {"bound": BOUND}
                for name, projection in self.encoder.parser.projections.items()
            },
            "attributes": [self._attributes(role) for role in self.encoder.attributes],
            "fields": self._fields(),
            "matching": {
                name: self.encoder.parser.matching(name).name.lower()
                for name in (*config.categorical, *config.features.tags)
            },
            "posteriors": posteriors,
            "slots": config.categorical,
            "numbers": [{"name": n.name} | numbers[n.name] for n in layout.numbers],
            "facts": {"user.active_days": None, "item.views": views} | facts,
            "given": [
                {"task": name, "column": task.prediction, "kind": task.kind, "scale": task.scale}
                for name, task in config.tasks.items()
            ],
            "tables": {
                name: {
                    "array": self._save("table", arrays[f"network/tables/{name}/rows"]),
                    "fields": layout.fields
                    if fields is None
                    else [layout.fields[field] for field in sorted(fields)],
                }
                for name, fields in graph["tables"].items()
            },
            "columns": graph["columns"],
            "policy": config.adopt(config.policy).model_dump(mode="json"),
        }

    def _save(self, what: str, array: Array) -> str:
        self._count += 1
        name = f"arrays/{self._count:03}-{what}.npy"
        np.save(self._folder / name, np.ascontiguousarray(array))
        return name

    def _index(self, vocabulary: Vocabulary, field: int) -> Described:
        keys, slots = vocabulary.members(field)
        order = np.argsort(keys)
        return {"keys": self._save("keys", keys[order]), "slots": self._save("slots", slots[order])}

    def _fields(self) -> Described:
        vocabulary, ids = self.encoder.vocabulary, self.config.log.ids.values()
        crosses = {"×".join(key): list(key) for key in self.encoder.layout.history_keys}
        return {
            name: {
                "columns": (columns := crosses.get(name, [name])),
                "tags": name in self.config.features.tags,
                "history_needs": [c for c in columns if c in ids or len(columns) == 1],
            }
            | self._index(vocabulary, field)
            for field, name in enumerate(vocabulary.fields)
        }

    def _attributes(self, role: str) -> Described:
        attributes, parser = self.encoder.attributes[role], self.encoder.parser
        columns = {
            parser.column(name): self._save("attribute", column)
            for name, column in attributes.columns().items()
        }
        index = self._index(attributes.ids, 0)
        return {"id": attributes.id_column, **index, "columns": columns}

    def _lookup(self, field: str, values: Array) -> Described:
        return {"from": "lookup", "field": field, "array": self._save("lookup", values)}

    def _features(self) -> dict[str, Described]:
        features, numbers = self.config.features, dict[str, Described]()
        for name, scale in zip(features.numeric, self.encoder.scaler.state[..., 0].T, strict=True):
            terms = dict(zip(("origin", "per_knee", "shift", "gain"), scale.tolist(), strict=True))
            numbers[name] = {"from": "scaled", "column": name, **terms, "bound": 8}
            numbers[f"{name}.missing"] = {"from": "missing", "column": name}
        for name, dimensions in self.encoder.layout.dense.items():
            for index in range(dimensions):
                numbers[f"{name}.{index}"] = {"from": "vector", "column": name, "index": index}
        return numbers

    def _history(self) -> tuple[dict[str, Described], Described | None]:
        layout, item = self.encoder.layout, self.config.log.item
        values, views = self.encoder.history.counters.features(self._slots)
        arrays = [self._save("lookup", column) for column in values.T]  # all keys share the slots
        sources = [(array, key) for array in arrays for key in layout.history_keys]
        numbers = {
            number.name: {"from": "lookup", "field": "×".join(key), "array": array}
            for number, (array, key) in zip(
                (number for number in layout.numbers if number.history), sources, strict=False
            )
        }
        return numbers, self._lookup(item, views) if item else None

    def _calendar(self) -> tuple[dict[str, Described | None], dict[str, Described]]:
        """The facts that depend on the day, and the numbers made from them."""
        calendar, log = self.encoder.calendar, self.config.log
        facts: dict[str, Described | None] = {"item.age": None, "activity": None}
        numbers = {}
        if "item.age" in self.config.facts:
            ages = self._lookup(str(log.item), calendar.age(self._slots, self.today))
            facts["item.age"] = age = ages | {"from": "age", "created": log.item_created}
            numbers["item.age"] = age | {"log1p_times": AGE_GAIN}
        if "activity" in self.config.facts:
            active, covered = (
                calendar.active_days(self._slots, self.today),
                calendar.days_covered(self.today),
            )
            days, share, high = (
                self._lookup(str(log.user), each.astype(np.float32))
                for each in (
                    active,
                    active / covered,
                    is_highly_active(active, covered, self.config.activity),
                )
            )
            facts |= {"user.active_days": days, "activity": high}
            numbers |= {"user.active_days": share, "activity": high}
        return facts, numbers

    def _posteriors(self) -> tuple[Described | None, dict[str, Described]]:
        """The posteriors as they were saved, and the numbers that they give."""
        history, layout = self.encoder.history, self.encoder.layout
        if not (posteriors := history.posteriors):
            return None, {}
        keys, means, explained = posteriors.listed(history.clock if self.config.live else NO_CLOCK)
        used = posteriors.fields
        fields = [
            {
                "salt": int(used.salt[n]),
                "parts": ["×".join(layout.keyed[c]) for c in used.columns[n] if c != NOWHERE],
                "tags": None
                if used.tags[n] == NOWHERE
                else self.config.features.tags[used.tags[n]],
                "number": None if used.length[n] == NOWHERE else layout.lengths[used.length[n]],
                "bins": int(used.bins[n]),
                "priors": used.priors[n].tolist(),
                "effects": _outputs(used.effects[n]),
                "explained": int(used.explained[n]),
                "part_outputs": _outputs(used.parts[n]),
                "part_shares": used.part_share[n].tolist(),
            }
            for n in range(len(used.salt))
        ]
        outputs = layout.numbers[-posteriors.layout.outputs :]
        numbers = {each.name: {"from": "posterior", "output": n} for n, each in enumerate(outputs)}
        if layout.repeats is not None:
            numbers[layout.numbers[layout.repeats].name]["gain"] = REPEAT_GAIN
        return {
            "keys": self._save("keys", keys),
            "means": self._save("posterior", means),
            "explained": self._save("posterior", explained),
            "most_tags": MOST_TAGS,
            "levels": posteriors.levels.tolist(),
            "binary": [kind == "binary" for kind in posteriors.layout.kinds],
            "outputs": posteriors.layout.width,
            "first_part": len(outputs),
            "fields": fields,
        }, numbers


def _outputs(indices: Array) -> list[int | None]:
    return [None if index == NOWHERE else index for index in indices.tolist()]


def _script() -> str:
    """score.py, with the formulas that it imports written into it."""
    script = (files(__package__) / "exported" / "score.py").read_text("utf-8")
    functions = [each for _, each in inspect.getmembers(formulas, inspect.isfunction)]
    imported = f"from {formulas.__name__} import {', '.join(f.__name__ for f in functions)}\n"
    return script.replace(
        imported, "\n\n".join(["import math\n", *map(inspect.getsource, functions), ""])
    )
